"""Estimates what becomes of the running pods under each way to align them.

Each node is emptied, and admits its own pods again in the order of their creation. The webhook's part comes
afterwards: a pod that it would have denied takes the first other node that is open to it and aligns it. Real
nodes are more fragmented than that, since pods also end. So the figures compare the ways, and forecast none.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from topo_updater.explain.what_if import WhatIf
from topo_updater.nodes.packing import Packer, Room, Shape
from topo_updater.plan.nodes import NodeKind, PlanNode
from topo_updater.plan.pods import ClusterPod, parse_filters
from topo_updater.topology.requests import is_extended
from topo_updater.topology.snapshot import Policy

_CLOSED_NODES_TRIED = 200_000
"""The kinds of pod share this limit. It matters where thousands of pods each select a node of their own."""


class Outcome(NamedTuple):
    """The numbers of pods that do not run aligned."""

    split: int
    not_running: int
    """These pods wait with the webhook, and kubelet refuses them without it."""


@dataclass(eq=False)
class _Node:
    """A node that is being filled."""

    planned: PlanNode
    room: Room
    aligning: Room
    """This is the bare node under a policy that admits only aligned pods."""


class Replay:
    """Replays the pods of the nodes whose objects can be used."""

    def __init__(self, nodes: Iterable[PlanNode], what_if: WhatIf) -> None:
        usable = [node for node in nodes if not node.kind.bare(what_if).view.unknown]
        # Equal nodes follow each other, so that the steps which the packer remembers serve the next one.
        kinds = {kind: at for at, kind in enumerate(dict.fromkeys(node.kind for node in usable))}
        self._nodes = sorted(usable, key=lambda node: kinds[node.kind])
        self._what_if = what_if
        self._packer = Packer({pod.shape for node in usable for pod in node.pods})
        self._bare_room = cache(self._make_bare_room)

    def alone_and_preferred(self) -> tuple[Outcome, Outcome]:
        """The outcomes of `best-effort` with no webhook, and with one that only prefers alignment."""
        nodes, split, left_out = self._fill("best-effort", holds_back_splits=False)
        # The room of a pod that moves is not given to another, so this errs towards more splits.
        still_split = self._count_unplaced(split, nodes, must_align=True)
        preferred = Outcome(still_split, self._count_unplaced(left_out, nodes, must_align=False))
        return Outcome(len(split), len(left_out)), preferred

    def required(self, policy: Policy) -> Outcome:
        """The outcome with a webhook that lets no pod be split or refused."""
        nodes, split, left_out = self._fill(policy, holds_back_splits=True)
        return Outcome(len(split), self._count_unplaced(left_out, nodes, must_align=False))

    def _make_bare_room(self, kind: NodeKind, policy: Policy) -> Room:
        return Room.of(kind.bare(replace(self._what_if, policy=policy)).view, self._packer.resources)

    def _fill(
        self, policy: Policy, *, holds_back_splits: bool
    ) -> tuple[list[_Node], list[ClusterPod], list[ClusterPod]]:
        """Returns the full nodes, the pods that run split on them, and the pods that they did not take."""
        nodes = []
        split = []
        left_out = []
        for planned in self._nodes:
            of_other_pods = Counter[str]()
            for pod in planned.pods:
                if not pod.shape.may_be_aligned:
                    of_other_pods.update(pod.shape.total)
            aligning = self._bare_room(planned.kind, "restricted" if policy == "best-effort" else policy)
            node = _Node(planned, self._bare_room(planned.kind, policy).without(of_other_pods), aligning)
            nodes.append(node)
            for pod in planned.pods:
                if not pod.shape.may_be_aligned:
                    continue
                after = self._packer.with_pod(node.room, pod.shape)
                is_split = after is not None and self._is_split(node, pod.shape)
                if after is None or (is_split and holds_back_splits and not pod.only_node):
                    left_out.append(pod)
                    continue
                node.room = after
                if is_split:
                    split.append(pod)
        return nodes, split, left_out

    def _is_aligned(self, node: _Node, shape: Shape) -> bool:
        return self._packer.with_pod(node.aligning._replace(state=node.room.state), shape) is not None

    def _is_split(self, node: _Node, shape: Shape) -> bool:
        return not self._is_aligned(node, shape) and self._packer.with_pod(node.aligning, shape) is not None

    def _count_unplaced(self, pods: Sequence[ClusterPod], nodes: Sequence[_Node], *, must_align: bool) -> int:
        """Moves each pod to a node that does not split it, and counts those for which there is none.

        Without `must_align`, a node will also do that would not align the pod even when empty.
        """
        with_room = {key: deque(nodes) for key in {pod.shape.key for pod in pods}}
        most_closed = _CLOSED_NODES_TRIED // (len({(pod.shape.key, pod.filters) for pod in pods}) or 1)
        hopeless: set[tuple[str, str]] = set()
        unplaced = 0
        for pod in pods:
            kind = (pod.shape.key, pod.filters)
            if pod.only_node:
                unplaced += 1
            elif kind in hopeless or not self._move(pod, with_room[pod.shape.key], must_align, most_closed):
                hopeless.add(kind)
                unplaced += 1
        return unplaced

    def _move(self, pod: ClusterPod, with_room: deque[_Node], must_align: bool, most_closed: int) -> bool:
        """A node only gets fuller, so one that turns the shape down leaves `with_room` for good."""
        filters = parse_filters(pod.filters)
        closed = 0
        while closed < len(with_room) and closed <= most_closed:
            node = with_room[0]
            after = self._room_after_move(node, pod.shape, must_align)
            if after is None:
                with_room.popleft()
            elif node.planned.passes(filters):
                node.room = after
                return True
            else:
                with_room.rotate(-1)
                closed += 1
        return False

    def _room_after_move(self, node: _Node, shape: Shape, must_align: bool) -> Room | None:
        published = node.planned.published
        absent = {name for name in shape.total if is_extended(name)} - published.node.allocatable.keys()
        if absent - published.cards.keys():  # the packer passes over a resource that the node lacks
            return None
        is_good = self._is_aligned(node, shape) if must_align else not self._is_split(node, shape)
        return self._packer.with_pod(node.room, shape) if is_good else None
