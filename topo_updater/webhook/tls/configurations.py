"""The two webhook configurations. The chart has the same ones, with a Service in place of the URL."""

from typing import Any, NamedTuple
from urllib.parse import urlsplit

from topo_updater.webhook.state.pod import OPT_OUT_LABEL, OPT_OUT_VALUE

MUTATING = "mutatingwebhookconfigurations"
VALIDATING = "validatingwebhookconfigurations"
PODS_PATH = "/pods"
BINDINGS_PATH = "/bindings"
_NOT_OF_A_DAEMON_SET = (
    '!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "DaemonSet")'
)


class Endpoint(NamedTuple):
    """How the API server reaches the webhook."""

    name: str
    """Of the Service, the Secret and both configurations."""
    namespace: str
    url: str = ""
    """In place of the Service. The webhook then makes the configurations itself."""

    @property
    def host(self) -> str:
        """The name that the certificate must have."""
        return urlsplit(self.url).hostname or f"{self.name}.{self.namespace}.svc"


def collection_path(resource: str) -> str:
    """Where the API server keeps MUTATING or VALIDATING."""
    return f"/apis/admissionregistration.k8s.io/v1/{resource}"


def webhook_entry(resource: str, endpoint: Endpoint, ca_bundle: str) -> dict[str, Any]:
    """The one webhook of a configuration, for an endpoint with a URL."""
    not_opted_out = {"key": OPT_OUT_LABEL, "operator": "NotIn", "values": [OPT_OUT_VALUE]}
    skipped_namespaces = {
        "key": "kubernetes.io/metadata.name",
        "operator": "NotIn",
        "values": ["kube-system", endpoint.namespace],
    }
    is_mutating = resource == MUTATING
    entry: dict[str, Any] = {
        "name": "term.topo-updater.io" if is_mutating else "binding.topo-updater.io",
        "clientConfig": {
            "url": endpoint.url + (PODS_PATH if is_mutating else BINDINGS_PATH),
            "caBundle": ca_bundle,
        },
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["pods"] if is_mutating else ["pods/binding", "bindings"],
            }
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 2 if is_mutating else 5,
        "namespaceSelector": {"matchExpressions": [skipped_namespaces, not_opted_out]},
    }
    if is_mutating:
        entry["reinvocationPolicy"] = "IfNeeded"
        entry["objectSelector"] = {"matchExpressions": [not_opted_out]}
        entry["matchConditions"] = [{"name": "not-of-a-daemon-set", "expression": _NOT_OF_A_DAEMON_SET}]
    return entry
