"""Checks of the mock resources, and of the lists of device plugins.

`doctor` does not ask the daemon. It takes the daemon's own steps, and changes nothing: it computes the
desired resources from the config, observes each resource, and makes the plan that the daemon would make. A
resource then has a fault in the first of these cases that applies:

1. The plan has a finding. For example, another program already advertises the resource.
2. The resource is expected on this node, but it has no count, and the Node does not show it.
3. The plan gives a count, and the Node's allocatable shows another number.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from topo_updater.admission import versions
from topo_updater.cluster.queries import can_i
from topo_updater.config.file import uses_mock
from topo_updater.doctor.context import CheckContext
from topo_updater.doctor.results import Fault, SkippedError
from topo_updater.findings import Kind
from topo_updater.kubelet.plugin_sockets import is_topo_updater, other_live_socket
from topo_updater.mock.desired import bad_input
from topo_updater.mock.desired_resource import DesiredResource
from topo_updater.mock.device_list import is_mock_id
from topo_updater.mock.observer import MockObserver
from topo_updater.mock.plan import Plan, RecordEntry, plan
from topo_updater.mock.record import RECORD_ANNOTATION, parse_record
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable

_LONG_LIST = 1000
"""A number of device IDs. With all of them held, a stall of kubelet takes about half a second."""
_NO_HAMI_ANNOTATION = (Kind.HAMI_ANNOTATION_MISSING, "")
"""The key of the finding that the Node has no annotation of HAMi, where it shows no cards either."""


def mock_resources(context: CheckContext) -> Iterator[Fault]:
    """Each mock resource that the Node lacks, and why."""
    if not uses_mock(context.settings, context.config):
        raise SkippedError("none is configured")
    context.need_kubelet()
    node = context.node()
    desired_state = context.desired

    # A node without cards rightly has no annotation of HAMi, so that finding is only a hint.
    hints = []
    for finding in desired_state.findings:
        if finding.key == _NO_HAMI_ANNOTATION:
            hints.append(finding)
        else:
            yield Fault.of(finding)
    for finding in context.slots.findings:
        yield Fault.of(finding)

    try:
        record = parse_record(node.annotations.get(RECORD_ANNOTATION))
    except BadInputError as error:
        record = {}
        yield Fault.of(bad_input(RECORD_ANNOTATION, error, "The daemon writes it anew"))

    for name, daemon_plan in _daemon_plans(context, record):
        if fault := _fault_of_resource(context, name, daemon_plan):
            yield fault
    if hints and not desired_state.resources:
        raise SkippedError(str(hints[0]).removesuffix("."))


def _daemon_plans(context: CheckContext, record: Mapping[str, RecordEntry]) -> Iterator[tuple[str, Plan]]:
    """The name of each desired resource, and the plan that the daemon would make for it."""
    plugins_dir = context.settings.plugins_dir
    node = context.node()
    pods = context.api().pods.cache.items
    observer = MockObserver(plugins_dir)
    may_write_status = can_i(context.api().client, "patch", "nodes/status")
    for name, desired in sorted(context.desired.resources.items()):
        own_socket = _daemon_socket(plugins_dir, name)
        observed = observer.observe(name, context.snapshot, node, pods, own_socket, is_slot=desired.is_slot)
        observed = replace(observed, entry=record.get(name), may_write_status=may_write_status)
        yield name, plan(name, desired, observed)


def _daemon_socket(plugins_dir: Path, resource: str) -> Path | None:
    """The socket on which the running daemon serves a resource. It must not be taken for a rival's."""
    socket = other_live_socket(plugins_dir, resource, None)
    return socket if socket and is_topo_updater(socket) else None


def _fault_of_resource(context: CheckContext, name: str, daemon_plan: Plan) -> Fault | None:
    """Goes through the three cases at the top of this file."""
    if daemon_plan.finding:
        return Fault.of(daemon_plan.finding)

    desired = context.desired.resources[name]
    on_node = context.node().allocatable.get(name)
    if desired.why and desired.expected and not on_node:
        findings = (*context.desired.findings, *context.slots.findings)
        if any(desired.why in finding.message for finding in findings):
            return None  # that finding is a fault already
        return Fault(f"{name} is not advertised: {desired.why}", "Supply it, or narrow the nodeSelector")

    planned = daemon_plan.device_list.count if daemon_plan.device_list else daemon_plan.status
    if on_node == planned or not _can_compare(desired, daemon_plan, planned, on_node):
        return None
    message = f"the Node has {on_node or 'no'} {name}, and should have {planned}"
    plugins_dir = context.settings.plugins_dir
    if daemon_plan.device_list and not _can_register_in(plugins_dir):
        fix = "Mount kubelet's device-plugins directory, writable, at --device-plugins-dir"
        return Fault(f"{message}: we cannot register in {printable(plugins_dir)}", fix)
    return Fault(message, "kubelet reports every ten seconds. If this stays, read the daemon's log")


def _can_compare(
    desired: DesiredResource, daemon_plan: Plan, planned: int | None, on_node: int | None
) -> bool:
    """Whether the Node's allocatable has to equal the planned count."""
    if desired.is_slot and planned is not None and on_node is not None:
        return False  # a slot's value changes with every pod, and so may have changed since it was read
    if not desired.healthy:
        return False  # kubelet leaves unhealthy devices out of the allocatable
    # A value in the Node's status is due even if it is 0. An empty list of a plugin is not.
    return daemon_plan.status is not None or bool(planned)


def _can_register_in(plugins_dir: Path) -> bool:
    """Whether a device plugin can put its socket there, and finds kubelet's."""
    return os.access(plugins_dir, os.W_OK) and (plugins_dir / "kubelet.sock").is_socket()


def device_lists(context: CheckContext) -> Iterator[Fault]:
    """The device plugins whose lists are long enough to stall this kubelet."""
    context.need_kubelet()
    if not versions.WRITES_DEVICE_HEALTH_INTO_PODS.holds_in(context.node().kubelet_minor or 0):
        raise SkippedError("long lists stall only kubelet 1.36 and newer")
    offered = context.snapshot.allocatable.devices if context.snapshot.allocatable else {}
    for name, groups in sorted(offered.items()):
        count = sum(len(group.ids) for group in groups)
        if count <= _LONG_LIST:
            continue
        first_id = next(iter(groups[0].ids))
        if is_mock_id(first_id):
            fix = "Drain the node and set transport: node-status"
        else:
            fix = "Make its plugin count in larger units"
        yield Fault(
            f"{printable(name)} has {count} device IDs. While pods hold many, this kubelet can stall for "
            "seconds after a restart, and it writes each held ID into the pod's status",
            f"{fix}, or switch off kubelet's feature gate ResourceHealthStatus",
        )
