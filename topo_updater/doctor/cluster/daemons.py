"""Checks of the CRD, the daemons and their objects."""

from collections.abc import Iterator, Sequence

from topo_updater.cluster.client import ApiError
from topo_updater.doctor.cluster.context import ClusterContext
from topo_updater.doctor.results import Fault, Note, SkippedError
from topo_updater.dump.daemon_pod import DAEMON_LABEL
from topo_updater.findings import FindingError
from topo_updater.fleet.belief import Standing
from topo_updater.fleet.node import FleetNode
from topo_updater.fleet.reader import FleetReader
from topo_updater.nrt.schema import NRT_PATH
from topo_updater.parsing.text import printable, some
from topo_updater.runtime import timings


def crd(context: ClusterContext) -> Iterator[Fault]:
    """Whether the API server serves NodeResourceTopology objects in our version."""
    try:
        context.client.call("GET", NRT_PATH, {"limit": "1"})
    except ApiError as error:
        if error.status != 404:
            raise
        yield Fault(
            "the cluster has no CRD for NodeResourceTopology v1alpha2",
            "Install the chart with crd.install=true, or apply manifests/crd",
        )


def daemon_sets(context: ClusterContext) -> Iterator[Fault]:
    """Whether the DaemonSet has a ready pod on each of its nodes."""
    found = context.workloads("daemonsets", DAEMON_LABEL)
    if not found:
        if any(node.topology and node.topology.is_ours for node in _read_nodes(context)):
            raise SkippedError(
                f"no DaemonSet has the label {DAEMON_LABEL}, but some daemon has written objects"
            )
        yield Fault("the cluster has no DaemonSet of topo-updater", "Install the chart, or check -n")
    for daemon_set in found:
        namespace = daemon_set["metadata"]["namespace"]
        title = printable(f"the DaemonSet {namespace}/{daemon_set['metadata']['name']}")
        status = daemon_set.get("status") or {}
        desired = status.get("desiredNumberScheduled", 0)
        if not desired:
            yield Fault(
                f"{title} selects no node", "Check the chart's nodeSelector, affinity and tolerations"
            )
        elif (ready := status.get("numberReady", 0)) < desired:
            yield Fault(
                f"{title} has a ready pod on only {ready} of {desired} nodes",
                f"`kubectl get pods -n {namespace} -o wide` shows which, and `kubectl topo doctor NODE` why",
            )
        is_held = daemon_set["spec"]["updateStrategy"]["type"] == "OnDelete"
        if is_held and (outdated := desired - status.get("updatedNumberScheduled", 0)):
            yield Fault(
                f"{title} is held back, and has an older pod on {outdated} of {desired} nodes",
                "Run `helm upgrade` again, without holdDaemons",
            )


def objects(context: ClusterContext) -> Iterator[Fault | Note]:
    """Whether each node that needs an object has one that can be believed."""
    nodes = _read_nodes(context)
    causes = _causes(nodes)
    if causes:  # an object is behind for a moment whenever a pod starts
        context.client.clock.sleep(timings.DOCTOR_CLUSTER_RECHECK)
        causes = {name: cause for name, cause in _causes(_read_nodes(context)).items() if name in causes}
    for cause in sorted(set(causes.values())):
        names = [name for name in causes if causes[name] == cause]
        yield Fault(f"on {some(names)}, {cause}", f"Run `kubectl topo doctor {printable(names[0])}`")

    by_policy: dict[str, int] = {}
    for config in (node.topology.config for node in nodes if node.topology):
        if config:
            by_policy[config.policy] = by_policy.get(config.policy, 0) + 1
    if by_policy:
        counts = ", ".join(f"{count} with {policy}" for policy, count in sorted(by_policy.items()))
        yield Note(f"The nodes by their topology policy: {counts}.")


def _read_nodes(context: ClusterContext) -> list[FleetNode]:
    try:
        return list(FleetReader(context.client, progress=lambda _: None).read())
    except FindingError as error:
        raise SkippedError(error.finding.message) from None


def _causes(nodes: Sequence[FleetNode]) -> dict[str, str]:
    """By node. One without an object counts if it has a daemon, or devices that other nodes align."""
    devices = {name for node in nodes if node.topology for name in node.topology.aligned_devices()}
    causes = {}
    for node in nodes:
        standing, cause, _ = node.belief
        has_daemon = node.daemon_is_ready is not None or any(
            pod.is_our_daemon for pod in node.unfinished_pods
        )
        has_devices = any(node.node.allocatable.get(name) for name in devices)
        if standing is Standing.STALE:
            causes[node.name] = f"the node's object is stale: {cause}"
        elif standing is Standing.FOREIGN:
            causes[node.name] = "the object does not say what each pod holds, which the webhook needs"
        elif cause and (standing is not Standing.MISSING or has_daemon or has_devices):
            causes[node.name] = cause
    return causes
