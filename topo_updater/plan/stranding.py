"""Estimates the devices that today's pods would strand under each policy of the Topology Manager.

Each node that has devices is emptied, and admits its own pods again in the order of their creation. A pod
that it refuses is counted, and is not tried on another node. Of the devices that are then free, those are
stranded that no shape of today's pods could get.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import get_args

from topo_updater.explain.what_if import WhatIf
from topo_updater.nodes.packing import Packer, Room, Shape
from topo_updater.plan.nodes import NodeKind, PlanNode
from topo_updater.plan.outputs import StrandingV1
from topo_updater.topology.snapshot import Policy

_POLICIES: tuple[Policy, ...] = get_args(Policy)
_NODES_PER_PROGRESS = 100


def stranding_rows(
    nodes: Sequence[PlanNode], shapes: Iterable[Shape], what_if: WhatIf, progress: Callable[[str], object]
) -> list[StrandingV1]:
    """One row for each resource that some pod asks for, and each policy."""
    estimate = _Estimate(shapes, what_if)
    # Equal nodes follow each other, so that the steps which the packer remembers serve the next one.
    kinds = {kind: at for at, kind in enumerate(dict.fromkeys(node.kind for node in nodes))}
    for count, node in enumerate(sorted(nodes, key=lambda node: kinds[node.kind]), 1):
        if count % _NODES_PER_PROGRESS == 0:
            progress(f"Trying each policy: {count} of {len(nodes)} nodes")
        estimate.add(node)
    return sorted(estimate.rows.values(), key=lambda row: (row["resource"], _POLICIES.index(row["policy"])))


class _Estimate:
    """The sums over the nodes so far."""

    def __init__(self, shapes: Iterable[Shape], what_if: WhatIf) -> None:
        self._packer = Packer(shapes)
        self._what_if = what_if
        self._bare_room = cache(self._make_bare_room)
        self.rows: dict[tuple[str, Policy], StrandingV1] = {}

    def add(self, node: PlanNode) -> None:
        """Counts a node under each policy, if it has devices and its object can be used."""
        topology = node.kind.example.topology
        if not topology or node.kind.bare(self._what_if).view.unknown:
            return
        resources = self._packer.devices_to_count(topology.aligned_devices(), node.published.node.capacity)
        if not resources:
            return
        aligned = [pod.shape for pod in node.pods if pod.shape.may_be_aligned]
        of_other_pods = Counter[str]()
        for pod in node.pods:
            if not pod.shape.may_be_aligned:
                of_other_pods.update(pod.shape.total)
        for policy in _POLICIES:
            bare = self._bare_room(node.kind, policy)
            room, refused = self._admit_again(bare.without(of_other_pods), aligned)
            for resource in resources:
                row = self._row(resource, policy)
                row["devices"] += bare.state.total(resource)
                row["refusedPods"] += len([shape for shape in refused if resource in shape.total])
                row["free"] += room.state.total(resource)
                row["stranded"] += self._packer.fullest(room, resource).state.total(resource)

    def _make_bare_room(self, kind: NodeKind, policy: Policy) -> Room:
        return Room.of(kind.bare(replace(self._what_if, policy=policy)).view, self._packer.resources)

    def _admit_again(self, room: Room, shapes: Iterable[Shape]) -> tuple[Room, list[Shape]]:
        refused = []
        for shape in shapes:
            if after := self._packer.with_pod(room, shape):
                room = after
            else:
                refused.append(shape)
        return room, refused

    def _row(self, resource: str, policy: Policy) -> StrandingV1:
        if (resource, policy) not in self.rows:
            self.rows[resource, policy] = StrandingV1(
                policy=policy, resource=resource, devices=0, refusedPods=0, free=0, stranded=0
            )
        return self.rows[resource, policy]
