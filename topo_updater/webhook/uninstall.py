"""Takes the webhook out of a cluster: its two configurations, and then its labels."""

from collections.abc import Iterator

from topo_updater.cluster.client import AS_METADATA, ApiError, Client
from topo_updater.cluster.problems import explain_error
from topo_updater.explain.held_back import pods_that_would_fail
from topo_updater.findings import FindingError
from topo_updater.parsing.text import printable
from topo_updater.runtime import timings
from topo_updater.webhook.steering.pod_writes import patch_labels
from topo_updater.webhook.term import our_labels
from topo_updater.webhook.tls.configurations import MUTATING, VALIDATING, collection_path

_MAX_SWEEPS = 5
_MAX_NAMED_OWNERS = 10


def forecast(client: Client) -> str:
    """Says which waiting pods will fail without the webhook. It is one line, since Helm 4 escapes breaks."""
    try:
        failing = pods_that_would_fail(client)
    except (ApiError, FindingError) as error:  # that must not stop an uninstall
        return f"It is not known how many waiting pods will fail without the webhook: {error}"
    count = failing.total()
    headline = f"{count} waiting {'pod' if count == 1 else 'pods'} will fail without the webhook"
    if not failing:
        return f"{headline}."
    owners = [f"{printable(owner, 200)} ({pods})" for owner, pods in failing.most_common(_MAX_NAMED_OWNERS)]
    if len(failing) > len(owners):
        owners.append("and others")
    return (
        f"{headline}: {', '.join(owners)}. kubelet will refuse them, and then their replacements. "
        "Scale down or suspend those workloads, or give the nodes the policy best-effort."
    )


def uninstall(client: Client, name: str) -> Iterator[str]:
    """Yields a line for each step. It may be run again at any time. Raises FindingError."""
    resource = ""
    try:
        for resource in (MUTATING, VALIDATING):
            if _delete(client, f"{collection_path(resource)}/{name}"):
                yield f"deleted {resource}/{name}"
        resource = "pods"
        yield f"removed the labels of {len(_sweep_until_clean(client))} pods"
    except ApiError as error:
        finding = explain_error(error, "change", resource)
        raise FindingError(
            finding.kind, finding.subject, finding.message, "Mend that, and run it again"
        ) from None


def _delete(client: Client, path: str) -> bool:
    try:
        client.call("DELETE", path)
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return True


def _sweep_until_clean(client: Client) -> set[str]:
    """A replica that still runs puts labels back, until it sees that its configuration is gone."""
    cleaned: set[str] = set()
    for _ in range(_MAX_SWEEPS):
        client.clock.sleep(timings.CONFIGURATION_SPREAD)
        found = _remove_labels(client)
        if not found:
            break
        cleaned |= found
    return cleaned


def _remove_labels(client: Client) -> set[str]:
    """Returns the pods that had any. A selector cannot ask for a prefix, so it reads all pods' metadata."""
    found = set()
    for page in client.pages("/api/v1/pods", accept=AS_METADATA):
        for pod in page.get("items") or ():
            metadata = pod["metadata"]
            if labels := our_labels(metadata.get("labels") or {}):
                key = f"{metadata['namespace']}/{metadata['name']}"
                patch_labels(client, key, metadata["uid"], dict.fromkeys(labels))
                found.add(key)
    return found
