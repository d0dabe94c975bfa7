"""Checks of the startup taint, which keeps pods off a new node until its resources are there."""

from collections.abc import Iterator

from topo_updater.admission.node_filters import NodeFilters
from topo_updater.cluster.client import Client, Json
from topo_updater.doctor.context import CheckContext
from topo_updater.doctor.results import Fault, SkippedError
from topo_updater.mock.taint import waiting_finding, waits_for
from topo_updater.parsing.text import printable


def startup_taint(context: CheckContext) -> Iterator[Fault]:
    """What the startup taint still waits for."""
    config = context.config.mock.startup_taint
    if not config:
        raise SkippedError("none is configured")
    node = context.node()
    if not node.has_taint(config.key):
        return
    awaited = waits_for(config, context.desired, node.labels, node.allocatable)
    if not awaited:  # every resource is there, which leaves the last condition for removing the taint
        awaited = ["the daemon to write the NodeResourceTopology"]
    yield Fault.of(waiting_finding(config.key, awaited))


def plugin_tolerations(context: CheckContext) -> Iterator[Fault]:
    """The device plugins that the startup taint keeps off the node.

    Such a plugin waits for the taint to go, and the taint may wait for the plugin's resource.
    """
    config = context.config.mock.startup_taint
    if not config:
        raise SkippedError("no startup taint is configured")
    node = context.node()
    taints = [taint for taint in node.taints if taint.get("key") == config.key]
    if not taints:  # it is gone from this node, but the next new node will have it
        taints = [{"key": config.key, "effect": "NoSchedule"}]
    for name, pod_spec in _plugin_daemon_sets(context.api().client):
        filters = NodeFilters.read(pod_spec)
        is_meant_for_node = filters.selects(context.snapshot.node_name, node.labels)
        if is_meant_for_node and not all(filters.tolerates(taint) for taint in taints):
            yield Fault(
                f"the device plugin {printable(name)} does not tolerate {config.key}, and so waits for it",
                f"Add the toleration {{key: {config.key}, operator: Exists}} to its DaemonSet",
            )


def _plugin_daemon_sets(client: Client) -> Iterator[tuple[str, Json]]:
    """The name and pod spec of each DaemonSet that mounts kubelet's device-plugins directory."""
    for daemon_set in client.list_all("/apis/apps/v1/daemonsets"):
        metadata = daemon_set["metadata"]
        pod_spec = daemon_set["spec"]["template"]["spec"]
        volumes = pod_spec.get("volumes") or ()
        host_paths = ((volume.get("hostPath") or {}).get("path", "") for volume in volumes)
        if any(path.rstrip("/").endswith("/device-plugins") for path in host_paths):
            yield f"{metadata['namespace']}/{metadata['name']}", pod_spec
