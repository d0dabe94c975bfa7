"""The fewest pods to move so that a waiting pod fits, such that each of them runs again.

The operator cordons the node, evicts the pods, waits for their end, and uncordons it. So their replacements
go to other nodes, where we look for aligned room for one after the other. One pod that no other node takes
may come back instead. It then competes with the waiting pod, so both must fit in either order.

Sets of one pod are tried on every node first, then sets of two, and so on. Among equals, the set that asks
for fewest devices wins.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from topo_updater.admission.alignment import Alignment
from topo_updater.admission.totals import insufficient_resources
from topo_updater.cluster.objects import ApiPod
from topo_updater.explain.assessment import Assessor, Candidate
from topo_updater.explain.movable import MovablePod
from topo_updater.explain.occupancy import with_pod, without_pods
from topo_updater.explain.wish import Wish
from topo_updater.fleet.budgets import DisruptionBudgets
from topo_updater.fleet.node import FleetNode
from topo_updater.fleet.pod import repel_each_other

MAX_PODS_MOVED = 4
_MAX_PODS_OF_A_NODE = 10
_MAX_PREDICTIONS = 30_000


class Source(NamedTuple):
    """A node on which room might be made."""

    fleet_node: FleetNode
    movable: Sequence[MovablePod]


class Moves(NamedTuple):
    """What to evict from one node."""

    node_name: str
    targets: Mapping[str, str]
    """By `namespace/name`, a node that has room for each pod's replacement."""


class MoveSearch:
    """The search for one waiting pod."""

    def __init__(
        self,
        assessor: Assessor,
        waiting: ApiPod,
        nodes: Mapping[str, Candidate],
        pods_on: Callable[[str], Sequence[ApiPod] | None],
        budgets: DisruptionBudgets,
    ) -> None:
        """`pods_on` gives the unfinished pods of a node, or None if they cannot be read."""
        self._assessor = assessor
        self._waiting = waiting
        self._nodes = nodes
        self._pods_on = pods_on
        self._budgets = budgets
        self._ruled_out: dict[str, set[str]] = {}
        """For the pods of each controller and template, the nodes that do not take one as they are now."""
        self._predictions = 0

    def fewest(self, sources: Sequence[Source]) -> Moves | None:
        """Returns None if it finds no such pods within its limits."""
        promising = [
            source for source in map(self._narrowed, sources) if self._lets_in(source, source.movable)
        ]
        for size in range(1, MAX_PODS_MOVED + 1):
            sets = [(source, pods) for source in promising for pods in combinations(source.movable, size)]
            for source, pods in sorted(sets, key=lambda entry: sum(map(_devices_of, entry[1]))):
                may_evict = self._budgets.allow_evicting([pod.stored for pod in pods])
                if may_evict and self._lets_in(source, pods) and (targets := self._place(source, pods)):
                    return Moves(source.fleet_node.name, targets)
        return None

    def _narrowed(self, source: Source) -> Source:
        """Keeps the pods that have most of what the waiting pod asks for."""

        def share_held(pod: MovablePod) -> float:
            requests = pod.stored.requests
            return sum(requests.get(name, 0) / amount for name, amount in self._waiting.requests.items())

        allowed = (pod for pod in source.movable if self._budgets.allow_evicting([pod.stored]))
        largest = sorted(allowed, key=lambda pod: (-share_held(pod), pod.stored.key))
        return source._replace(movable=largest[:_MAX_PODS_OF_A_NODE])

    def _lets_in(self, source: Source, moved: Sequence[MovablePod]) -> bool:
        uids = {pod.stored.short_uid for pod in moved}
        staying = (pod for pod in source.fleet_node.unfinished_pods if pod.short_uid not in uids)
        if not moved or any(repel_each_other(self._waiting, pod) for pod in staying):
            return False
        return self._fits(self._assessor, self._without(source, moved))

    def _without(self, source: Source, moved: Sequence[MovablePod]) -> Candidate:
        uids = {pod.stored.short_uid for pod in moved}
        return without_pods(self._nodes[source.fleet_node.name], source.fleet_node, uids)

    def _place(self, source: Source, moved: Sequence[MovablePod]) -> dict[str, str]:
        """A node for each pod, or else nothing."""
        own_name = source.fleet_node.name
        arrivals: dict[str, list[ApiPod]] = {}
        targets = {}
        for pod in sorted(moved, key=_devices_of, reverse=True):
            name = next((name for name in self._with_room(pod, arrivals) if name != own_name), own_name)
            if name == own_name and (own_name in arrivals or not self._may_come_back(pod, source, moved)):
                return {}
            arrivals.setdefault(name, []).append(pod.stored)
            targets[pod.stored.key] = name
        return targets

    def _with_room(self, pod: MovablePod, arrivals: Mapping[str, Sequence[ApiPod]]) -> Iterator[str]:
        assessor = _aligning(pod)
        ruled_out = self._ruled_out.setdefault(
            f"{pod.stored.controller_uid} {pod.stored.shape.digest}", set()
        )
        for name, node in self._nodes.items():
            if name in ruled_out:
                continue
            if not self._fits(assessor, node):
                ruled_out.add(name)
                continue
            coming = arrivals.get(name, ())
            for other in coming:
                node = with_pod(node, other)
            if coming and not self._fits(assessor, node):
                continue
            there = self._pods_on(name)
            if there is not None and not any(
                repel_each_other(pod.stored, other) for other in (*there, *coming)
            ):
                yield name

    def _may_come_back(self, pod: MovablePod, source: Source, moved: Sequence[MovablePod]) -> bool:
        if repel_each_other(pod.stored, self._waiting):
            return False
        node = self._without(source, moved)
        assessor = _aligning(pod)
        return (
            self._fits(assessor, with_pod(node, self._waiting))
            and self._fits(assessor, node)
            and self._fits(self._assessor, with_pod(node, pod.stored))
        )

    def _fits(self, assessor: Assessor, node: Candidate) -> bool:
        """The totals rule out most nodes of a full cluster, at little cost."""
        view = node.view
        if any(insufficient_resources(assessor.manifest.requests, view, view.pods, with_devices=True)):
            return False
        self._predictions += 1
        return self._predictions <= _MAX_PREDICTIONS and assessor.is_schedulable(node)


def _aligning(pod: MovablePod) -> Assessor:
    """A move must not leave a pod split."""
    return Assessor(pod.replacement, wish=Wish(Alignment.REQUIRED))


def _devices_of(pod: MovablePod) -> int:
    return sum(amount for name, amount in pod.stored.requests.items() if "/" in name)
