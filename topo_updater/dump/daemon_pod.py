"""Runs a command in a node's daemon pod, which has the flags, the mounts and the permissions for it."""

import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.pods import is_owned_by_daemon_set, is_terminating
from topo_updater.dump.saved import SavedSnapshot, parse_snapshot
from topo_updater.findings import FindingError, Kind
from topo_updater.parsing.errors import BadInputError, prefixed
from topo_updater.parsing.text import printable, quoted, some

DAEMON_LABEL = "app.kubernetes.io/name=topo-updater"
_PERMISSIONS = "get and list on pods, and get and create on pods/exec"


class DaemonPod(NamedTuple):
    """The pod of topo-updater on one node."""

    namespace: str
    name: str
    kubectl_flags: Sequence[str]
    """Those that choose the cluster and the user."""

    def __str__(self) -> str:
        return printable(f"the pod {self.namespace}/{self.name}")

    def snapshot(self) -> SavedSnapshot:
        """The node as the daemon sees it now. Raises FindingError or BadInputError."""
        output = self.output_of("dump", "--save=-")
        with prefixed(f"the answer of {self}"):
            return parse_snapshot(output)

    def output_of(self, *arguments: str) -> bytes:
        """What `topo-updater` prints there, whatever its status. Raises FindingError or BadInputError."""
        command = [
            "kubectl",
            "exec",
            *self.kubectl_flags,
            f"--namespace={self.namespace}",
            f"pod/{self.name}",
        ]
        with prefixed("cannot run kubectl", "install it, since it runs the command on the node"):
            result = subprocess.run(
                [*command, "--", "topo-updater", *arguments], capture_output=True, check=False
            )
        if result.stdout:
            return result.stdout
        error = " ".join(result.stderr.decode(errors="replace").split())
        if "forbidden" in error.lower() and " cannot " in error:
            fix = f"Ask for a Role in {printable(self.namespace)} with {_PERMISSIONS}"
            raise FindingError(Kind.API_FORBIDDEN, self.name, f"you may not run a command in {self}", fix)
        message = f"the command failed in {self}: {printable(error.rstrip('.'), 600)}"
        raise FindingError(Kind.API_REFUSED, self.name, message, "`kubectl logs` of that pod may say why")


def find_daemon_pod(client: Client, node: str, namespace: str, kubectl_flags: Sequence[str]) -> DaemonPod:
    """Looks in one namespace, or without one in all. Raises FindingError or BadInputError."""
    pods = _labelled_pods(client, node, namespace)
    if not namespace:  # anybody may give a pod our label, so it must at least belong to a DaemonSet
        pods = list(filter(is_owned_by_daemon_set, pods))
    namespaces = {pod["metadata"]["namespace"] for pod in pods}
    if len(namespaces) > 1:
        raise BadInputError(f"{quoted(node)} has a topo-updater in each of {some(namespaces)}; give -n")
    if not pods:
        where = f" in the namespace {namespace}" if namespace else ""
        message = f"no node {quoted(node)} has a pod with the label {DAEMON_LABEL}{where}"
        fix = "Check the name with `kubectl topo nodes`, and the DaemonSet's nodeSelector and tolerations"
        raise FindingError(Kind.NODE_MISSING, node, message, fix)
    metadata = max(pods, key=_preference)["metadata"]
    return DaemonPod(metadata["namespace"], metadata["name"], kubectl_flags)


def _labelled_pods(client: Client, node: str, namespace: str) -> list[Json]:
    path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
    # With a version, the server answers from its cache. Without, it may scan every pod in etcd.
    query = {"labelSelector": DAEMON_LABEL, "fieldSelector": f"spec.nodeName={node}", "resourceVersion": "0"}
    try:
        return list(client.call("GET", path, query).get("items") or ())
    except ApiError as error:
        if error.status != 403:
            message = f"the API server did not list the pods: {error}"
            raise FindingError(
                Kind.API_UNREACHABLE, "pods", message, "Check --kubeconfig and --context"
            ) from None
        message = f"you may not list the pods of {namespace or 'the whole cluster'}"
        fix = f"Name the daemon's namespace with -n. There you need {_PERMISSIONS}"
        raise FindingError(Kind.API_FORBIDDEN, "pods", message, fix) from None


def _preference(pod: Json) -> tuple[bool, bool]:
    """During an update a node has two, of which one may be starting or ending."""
    is_running = (pod.get("status") or {}).get("phase") == "Running"
    return is_running, not is_terminating(pod)
