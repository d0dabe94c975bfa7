"""API errors as findings. One cause gives one finding, whichever call met it."""

import re

from topo_updater.cluster.client import ApiError
from topo_updater.findings import Finding, Kind


def explain_error(error: ApiError, action: str, resource: str, consequence: str = "") -> Finding:
    """The finding for a failed call. `consequence` says what does not work because of it."""
    call = f"{action} {resource}"
    suffix = f"; {consequence}" if consequence else ""
    if error.status == 403 and _is_from_admission(error):
        fix = "No role helps here; change the policy or the webhook that refuses it"
        return Finding(Kind.API_REFUSED, call, f"cannot {call}: {error}{suffix}", fix)
    if error.status == 403:
        fix = "Grant it in the ClusterRole, as manifests/ does"
        return Finding(Kind.API_FORBIDDEN, call, f"may not {call} ({error}){suffix}", fix)
    # The status 0 stands for no answer at all.
    hits_every_call = error.status in (0, 401, 429) or error.status >= 500
    if hits_every_call:
        fix = "Check the service account's token" if error.status == 401 else "It is tried again"
        return Finding(Kind.API_UNREACHABLE, "API server", f"the API server did not serve us: {error}", fix)
    return Finding(Kind.API_REFUSED, call, f"cannot {call}: {error}{suffix}")


def _is_from_admission(error: ApiError) -> bool:
    """Every authorizer's refusal says what the user cannot do. So does the check of owner references."""
    message = str(error)
    has_reason = "is forbidden: " in message or "denied the request" in message
    return has_reason and not re.search(r'User ".*" cannot |you can.t ', message)
