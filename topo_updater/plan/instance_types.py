"""The table of instance type by pod shape: how many pods an empty node takes, and what they leave."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice

from topo_updater.explain.assessment import Assessor, Candidate
from topo_updater.explain.what_if import NO_CHANGE, WhatIf
from topo_updater.mock.hami.card_room import room_on_cards
from topo_updater.nodes.packing import Shape
from topo_updater.plan.nodes import NodeKind, PlanNode, manifest_of
from topo_updater.plan.outputs import InstanceTypeV1, ShapeFitV1
from topo_updater.plan.shape_text import in_whole_units, shape_text

MAX_SHAPES = 20
"""For each instance type."""


def instance_type_rows(
    nodes: Iterable[PlanNode], shapes: Sequence[Shape], what_if: WhatIf
) -> Iterator[InstanceTypeV1]:
    """`shapes` has that of each pod. Those that run most on a type come first, and then those of others."""
    groups: dict[tuple[str, Hashable], list[PlanNode]] = defaultdict(list)
    for node in nodes:
        if not node.kind.bare(what_if).view.unknown:
            groups[node.instance_type, _layout(node.kind)].append(node)
    by_key = {shape.key: shape for shape in shapes if shape.may_be_aligned}
    in_cluster = Counter(shape.key for shape in shapes if shape.may_be_aligned)

    for (instance_type, _), group in sorted(groups.items(), key=lambda item: item[0][0]):
        # The nodes of a type differ a little in their memory and their DaemonSets.
        ((kind, _),) = Counter(node.kind for node in group).most_common(1)
        running = Counter(pod.shape.key for node in group for pod in node.pods if not pod.stays_on_node)
        keys = sorted(by_key, key=lambda key: (-running[key], -in_cluster[key], key))
        today = kind.empty(NO_CHANGE)
        open_shapes = (by_key[key] for key in keys if _has_its_resources(today, by_key[key]))
        assert kind.example.topology
        yield {
            "instanceType": instance_type,
            "zones": len(kind.example.topology.zones),
            "nodes": len(group),
            "shapes": [
                _shape_fit(kind, shape, running[shape.key], what_if)
                for shape in islice(open_shapes, MAX_SHAPES)
            ],
        }


def _layout(kind: NodeKind) -> Hashable:
    """What tells nodes apart that have the same label, or none."""
    topology = kind.example.topology
    assert topology
    capacity = kind.example.node.capacity
    devices = tuple(
        (zone.id, name, info.capacity)
        for zone in topology.zones
        for name, info in zone.resources.items()
        if "/" in name
    )
    return topology.config, len(topology.zones), capacity.get("cpu"), capacity.get("memory", 0) >> 33, devices


def _has_its_resources(node: Candidate, shape: Shape) -> bool:
    return not Assessor(manifest_of(shape)).lasting_obstacle(node)


def _shape_fit(kind: NodeKind, shape: Shape, running: int, what_if: WhatIf) -> ShapeFitV1:
    node = kind.empty(what_if)
    fit = _pods_that_fit(node, shape)
    return {
        "shape": shape_text(shape),
        "running": running,
        "fitToday": _pods_that_fit(kind.empty(NO_CHANGE), shape),
        "fit": fit,
        "leftOver": {} if fit is None else _left_over(node, shape, fit),
    }


def _pods_that_fit(node: Candidate, shape: Shape) -> int | None:
    if node.view.doubt(shape.requests, True):
        return None
    on_cards = room_on_cards(shape.requests, node.cards, others=(), unnamed={})
    return node.pods_that_fit(shape.requests, most=on_cards.pods if on_cards else None)


def _left_over(node: Candidate, shape: Shape, pods: int) -> dict[str, float]:
    view = node.view
    allocatable = view.allocatable or {}
    requested = view.requested or {}
    left_over = {}
    for name in [*sorted(view.plugin_resources), "cpu", "memory"]:
        if allocatable.get(name):
            left = allocatable[name] - requested.get(name, 0) - pods * shape.total.get(name, 0)
            left_over[name] = in_whole_units(name, max(0, left))
    return left_over
