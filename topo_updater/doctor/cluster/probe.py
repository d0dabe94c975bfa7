"""Asks the webhook through the API server. It fails open, so nothing else shows that it is not reached."""

from typing import NamedTuple

from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.label_selector import LabelSelector
from topo_updater.doctor.results import SkippedError
from topo_updater.parsing.errors import BadInputError
from topo_updater.webhook.probe import PROBE_LABEL, ProbeAnswer

_MAX_NAMESPACES_TRIED = 5
_CALLS = 3
"""The API server may send each to another replica."""
_CONTAINER = {
    "name": "probe",
    "image": "probe",
    "resources": {"limits": {"cpu": "1m", "memory": "1Mi"}},
    "securityContext": {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}
"""It passes the strictest Pod Security Standard, and a quota that demands limits."""
_POD = {
    "metadata": {"generateName": "topo-updater-probe-", "labels": {PROBE_LABEL: "doctor"}},
    "spec": {"containers": [_CONTAINER]},
}


class ProbeResult(NamedTuple):
    """What a few dry runs have shown."""

    calls: int
    answered: int
    answer: ProbeAnswer | None
    """A replica of 0.2.0 only removes the label, and says nothing."""


def probe_webhook(client: Client, term_webhook: Json) -> ProbeResult:
    """Creates a pod in a dry run, in a namespace that the webhook covers. Raises SkippedError or ApiError."""
    selector = LabelSelector.of(term_webhook.get("namespaceSelector") or {})
    listed = (namespace["metadata"] for namespace in client.list_all("/api/v1/namespaces"))
    covered = [metadata["name"] for metadata in listed if selector.matches(metadata.get("labels") or {})]
    cause = "its namespaceSelector matches no namespace"
    for name in sorted(covered, key=lambda name: name != "default")[:_MAX_NAMESPACES_TRIED]:
        path = f"/api/v1/namespaces/{name}/pods"
        try:
            return _result([client.call("POST", path, {"dryRun": "All"}, _POD) for _ in range(_CALLS)])
        except ApiError as error:
            cause = f"no pod could be created in a dry run: {error}"
    raise SkippedError(cause)


def _result(created: list[Json]) -> ProbeResult:
    answer = None
    answered = 0
    for metadata in (pod["metadata"] for pod in created):
        answered += PROBE_LABEL not in (metadata.get("labels") or {})
        try:
            answer = answer or ProbeAnswer.in_annotations(metadata.get("annotations") or {})
        except BadInputError as error:
            raise SkippedError(f"its answer cannot be read: {error}") from None
    return ProbeResult(len(created), answered, answer)
