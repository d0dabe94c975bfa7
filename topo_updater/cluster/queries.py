"""One-off questions to the API server, most of which only `doctor` asks."""

from collections.abc import Iterator
from urllib.parse import quote

from topo_updater.cluster.client import Client, Json
from topo_updater.cluster.objects import amounts
from topo_updater.karpenter.initialization import NodeClaim


def can_i(client: Client, verb: str, resource: str) -> bool:
    """Asks like `kubectl auth can-i`. `resource` is spelt `name.group/subresource`."""
    qualified, _, subresource = resource.partition("/")
    name, _, group = qualified.partition(".")
    namespace = "default" if name == "events" else ""
    asked = {
        "verb": verb,
        "group": group,
        "resource": name,
        "subresource": subresource,
        "namespace": namespace,
    }
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return bool(client.call("POST", path, body={"spec": {"resourceAttributes": asked}})["status"]["allowed"])


def plugin_daemon_sets(client: Client) -> Iterator[tuple[str, Json]]:
    """The name and pod spec of each DaemonSet that mounts kubelet's device-plugins directory."""
    for daemon_set in client.list_all("/apis/apps/v1/daemonsets"):
        spec = daemon_set["spec"]["template"]["spec"]
        paths = ((volume.get("hostPath") or {}).get("path", "") for volume in spec.get("volumes") or ())
        if any(path.rstrip("/").endswith("/device-plugins") for path in paths):
            yield "{namespace}/{name}".format_map(daemon_set["metadata"]), spec


def read_node_claim(client: Client, name: str) -> NodeClaim:
    """Reads a Karpenter NodeClaim. Raises ApiError."""
    claim = client.call("GET", f"/apis/karpenter.sh/v1/nodeclaims/{quote(name, safe='')}")
    spec, conditions = claim.get("spec") or {}, (claim.get("status") or {}).get("conditions") or ()
    drivers = ((claim.get("metadata") or {}).get("annotations") or {}).get(
        "karpenter.sh/requested-dra-drivers", ""
    )
    return NodeClaim(
        registered=any((one["type"], one["status"]) == ("Registered", "True") for one in conditions),
        startup_taints=spec.get("startupTaints") or (),
        requests=amounts((spec.get("resources") or {}).get("requests")),
        dra_drivers=drivers.replace(",", " ").split(),
    )
