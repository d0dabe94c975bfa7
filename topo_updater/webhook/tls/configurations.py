"""The two webhook configurations. The chart has the same ones, with a Service in place of the URL."""

from typing import Any, NamedTuple
from urllib.parse import urlsplit

from topo_updater.webhook.state.scope import OPT_OUT_LABEL, OPT_OUT_VALUE

MUTATING = "mutatingwebhookconfigurations"
VALIDATING = "validatingwebhookconfigurations"
PODS_PATH = "/pods"
BINDINGS_PATH = "/bindings"
EVICTIONS_PATH = "/evictions"
NO_PATH = "/"
"""The API server calls this for the chart's webhooks, until a replica has given them their paths."""
TERM_WEBHOOK = "term.topo-updater.io"
BINDING_WEBHOOK = "binding.topo-updater.io"
EVICTION_WEBHOOK = "eviction.topo-updater.io"
PUBLIC_PATHS = {TERM_WEBHOOK: PODS_PATH, BINDING_WEBHOOK: BINDINGS_PATH, EVICTION_WEBHOOK: EVICTIONS_PATH}
ANNOTATIONS = {"admissions.enforcer/disabled": "true"}
"""Without it, AKS takes over each webhook's `namespaceSelector`."""
_MARKS_A_VICTIM = (
    "[object, oldObject].map(pod, pod.?status.?conditions.orValue([]).exists(condition, "
    'condition.type == "DisruptionTarget" && condition.status == "True" && '
    'condition.?reason.orValue("") == "PreemptionByScheduler")) == [true, false]'
)
_NOT_OF_A_DAEMON_SET = (
    '!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "DaemonSet")'
)
_MAY_NEED_A_CHANGE = (
    "object.metadata.?labels.orValue({}).exists(key, "
    'key.startsWith("blocks.topo-updater.io/") || key == "topo-updater.io/shelved") || '
    "object.spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.hasValue() || "
    "(!has(object.spec.nodeName) && (has(object.spec.resources) || "
    "(object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container, "
    '[container.?resources.?limits.orValue({})].exists(limits, limits.exists(name, name.contains("/")) || '
    '["cpu", "memory"].all(name, name in limits && '
    "quantity(limits[name]).compareTo( "
    "quantity(container.resources.?requests[?name].orValue(limits[name]))) == 0)))))"
)
"""The pod has our labels or may have our term, or kubelet may align something of it.

One container with equal requests and limits is enough, since a LimitRange may yet fill in the others.
"""


class Endpoint(NamedTuple):
    """How the API server reaches the webhook."""

    name: str
    """The Service, the Secret and both configurations have this name."""
    namespace: str
    url: str = ""
    """A URL takes the place of the Service. The webhook then makes the configurations itself."""

    @property
    def host(self) -> str:
        """The name that the certificate must have."""
        return urlsplit(self.url).hostname or f"{self.name}.{self.namespace}.svc"


def collection_path(resource: str) -> str:
    """Where the API server keeps MUTATING or VALIDATING."""
    return f"/apis/admissionregistration.k8s.io/v1/{resource}"


def webhook_entries(resource: str, endpoint: Endpoint, ca_bundle: str) -> list[dict[str, Any]]:
    """The webhooks of a configuration, for an endpoint with a URL. Their paths have no secret yet."""
    not_opted_out = {"key": OPT_OUT_LABEL, "operator": "NotIn", "values": [OPT_OUT_VALUE]}
    skipped_namespaces = {
        "key": "kubernetes.io/metadata.name",
        "operator": "NotIn",
        "values": ["kube-system", endpoint.namespace],
    }

    def entry(name: str, operation: str, resources: list[str], timeout: int) -> dict[str, Any]:
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": resources}
        return {
            "name": name,
            "clientConfig": {"url": endpoint.url + PUBLIC_PATHS[name], "caBundle": ca_bundle},
            "rules": [rule],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "failurePolicy": "Ignore",
            "timeoutSeconds": timeout,
            "namespaceSelector": {"matchExpressions": [skipped_namespaces, not_opted_out]},
        }

    if resource == MUTATING:
        term = entry(TERM_WEBHOOK, "CREATE", ["pods"], timeout=2)
        term["reinvocationPolicy"] = "IfNeeded"
        term["objectSelector"] = {"matchExpressions": [not_opted_out]}
        term["matchConditions"] = [
            {"name": "not-of-a-daemon-set", "expression": _NOT_OF_A_DAEMON_SET},
            {"name": "may-need-a-change", "expression": _MAY_NEED_A_CHANGE},
        ]
        return [term]
    binding = entry(BINDING_WEBHOOK, "CREATE", ["pods/binding", "bindings"], timeout=5)
    eviction = entry(EVICTION_WEBHOOK, "UPDATE", ["pods/status"], timeout=3)
    eviction["objectSelector"] = {"matchExpressions": [not_opted_out]}
    eviction["matchConditions"] = [{"name": "marks-a-victim", "expression": _MARKS_A_VICTIM}]
    return [binding, eviction]
