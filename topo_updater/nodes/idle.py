"""The devices that are idle because of zones while pods wait.

The waiting pods are taken in the scheduler's order. First each goes where kubelet would admit it now, since
such a pod does not wait for a zone. The others are then placed by the nodes' totals alone, and the devices
that they get are the figure. So no device counts twice, and none counts that no pod waits for.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from topo_updater.admission.node_filters import NodeFilters
from topo_updater.explain.candidate import candidate
from topo_updater.fleet.node import FleetNode
from topo_updater.nodes.outputs import IdleV1
from topo_updater.nodes.packing import Packer, Room, Shape
from topo_updater.topology.requests import is_extended


class WaitingKind(NamedTuple):
    """Equal pods that wait for a node."""

    shape: Shape
    filters: NodeFilters
    pods: int


@dataclass
class _Node:
    fleet_node: FleetNode
    room: Room
    taken: Counter[str]
    """The devices of the pods that were placed by the totals."""

    def is_open_to(self, kind: WaitingKind) -> bool:
        node = self.fleet_node.node
        if not kind.filters.selects(self.fleet_node.name, node.labels):
            return False
        return all(map(kind.filters.tolerates, node.scheduling_taints))

    def totals_take(self, shape: Shape) -> bool:
        for name, amount in shape.total.items():
            if name in self.room.machine.pools and is_extended(name):
                free = self.room.state.total(name) - self.taken[name]
            else:
                free = self.fleet_node.node.allocatable.get(name, 0) if is_extended(name) else amount
            if free < amount:
                return False
        return not self.room.short_of(shape)


def idle_devices(fleet_nodes: Iterable[FleetNode], waiting: Sequence[WaitingKind]) -> list[IdleV1]:
    """One entry for each resource of which some are idle."""
    if not waiting:
        return []
    packer = Packer(kind.shape for kind in waiting)
    nodes = list(_known_nodes(fleet_nodes, packer))
    kept_out = []
    for kind in waiting:
        open_nodes = [node for node in nodes if node.totals_take(kind.shape) and node.is_open_to(kind)]
        kept_out.append((kind.shape, kind.pods - _admit(packer, kind, open_nodes), open_nodes))

    devices = Counter[str]()
    pods = Counter[str]()
    for shape, count, open_nodes in kept_out:
        for node in _place_by_totals(shape, count, open_nodes):
            asked = {name: shape.total[name] for name in _aligned_devices(node) if name in shape.total}
            devices.update(asked)
            pods.update(asked.keys())
    return [{"resource": name, "devices": devices[name], "pods": pods[name]} for name in sorted(devices)]


def _known_nodes(fleet_nodes: Iterable[FleetNode], packer: Packer) -> Iterator[_Node]:
    for fleet_node in fleet_nodes:
        topology = fleet_node.topology
        if not topology or packer.resources.isdisjoint(topology.aligned_devices()):
            continue
        view = candidate(fleet_node).view
        if not view.unknown and view.requested is not None:
            yield _Node(fleet_node, Room.of(view, packer.resources), Counter())


def _aligned_devices(node: _Node) -> list[str]:
    assert node.fleet_node.topology
    return node.fleet_node.topology.aligned_devices()


def _admit(packer: Packer, kind: WaitingKind, nodes: Iterable[_Node]) -> int:
    """Places the pods that fit now, and returns their number."""
    admitted = 0
    for node in nodes:
        while admitted < kind.pods and (room := packer.with_pod(node.room, kind.shape)):
            node.room = room
            admitted += 1
    return admitted


def _place_by_totals(shape: Shape, count: int, nodes: Iterable[_Node]) -> Iterator[_Node]:
    """Yields each pod's node."""
    for node in nodes:
        while count and node.totals_take(shape):
            node.room = node.room.without(shape.total)
            node.taken.update(shape.total)
            count -= 1
            yield node
