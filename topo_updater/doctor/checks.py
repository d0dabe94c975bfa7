"""The list of a node's checks. Their names are public."""

from collections.abc import Callable, Iterator

from topo_updater.doctor import host, karpenter, mock, publishing, taint
from topo_updater.doctor.context import CheckContext
from topo_updater.doctor.outputs import DoctorV1
from topo_updater.doctor.results import Fault, report_of
from topo_updater.dump.inspection import NodeInspection

CHECKS: dict[str, Callable[[CheckContext], Iterator[Fault]]] = {
    "kubelet-socket": host.kubelet_socket,
    "kubelet-state": host.kubelet_state,
    "kubelet-config": host.kubelet_config,
    "sysfs": host.sysfs,
    "devices": host.devices,
    "api-server": publishing.api_server,
    "crd": publishing.crd,
    "rights": publishing.permissions,
    "rival-writer": publishing.rival_writer,
    "published-object": publishing.published_object,
    "mock-resources": mock.mock_resources,
    "device-lists": mock.device_lists,
    "startup-taint": taint.startup_taint,
    "plugin-tolerations": taint.plugin_tolerations,
    "karpenter": karpenter.initialization,
}


def run_checks(inspection: NodeInspection) -> DoctorV1:
    """Runs every check against one Snapshot."""
    context = CheckContext(inspection)
    return report_of(CHECKS, context, context.snapshot.node_name)
