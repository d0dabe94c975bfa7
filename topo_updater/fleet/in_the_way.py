"""The one search for the pods whose end would let a waiting pod onto a node.

The scheduler evicts these pods if the waiting pod outranks them, so the choice follows the scheduler's own
`SelectVictimsOnNode`. That function takes away all pods of a lower priority. It then puts back as many as it
can: first those whose end would break a PodDisruptionBudget, and then the others, each time from the highest
priority down. So every pod has a rank, and sparing one pod of a higher rank is worth any number of pods of a
lower rank. Before that, we count the budgets that a set really breaks. Among sets that are equal to the
scheduler, the one that holds least wins.

The totals are one sum, for which putting pods back one by one is enough. With zones it is not, since the
first pod that is spared may already decide the zone. So the search goes through the ranks from the lowest.
At each rank it puts pods back starting from each zone, and then tries the sets that would be cheaper still,
as far as a limit allows. That limit covers every set of eight pods. With more pods the result may not be the
cheapest, but none of its pods can be spared.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, combinations, islice
from typing import Generic, NamedTuple, TypeVar

from topo_updater.admission.shape import Shape
from topo_updater.fleet.budgets import Coverage, violating
from topo_updater.fleet.pod import BoundPod
from topo_updater.topology.usage import Holding

_MAX_SETS_TRIED = 255
_Pod = TypeVar("_Pod", bound=BoundPod)
LetsIn = Callable[[frozenset[str]], bool]
"""Whether the waiting pod is certain to fit once the pods with these short UIDs have ended."""


class _Rank(NamedTuple):
    """The scheduler spares the pods of a higher rank first."""

    is_protected: bool
    priority: float


class _Cost(NamedTuple):
    """What the end of a set of pods costs. The fields are in the order in which they count."""

    violations: int
    ranks: list[_Rank]
    """The highest rank comes first."""
    held: float
    unlabelled: int
    """Among equals, a label stays where it is."""
    order: list[int]
    """The scheduler evicts the youngest pods. This also makes every replica choose the same."""


@dataclass(frozen=True)
class Question(Generic[_Pod]):
    """One waiting pod on one node."""

    shape: Shape
    priority: int | None
    """The priority is None for a pod that does not preempt."""
    pods: Collection[_Pod]
    """The node's unfinished pods."""
    holdings: Mapping[str, Holding]
    coverage: Coverage
    zones_admit: LetsIn
    totals_take: LetsIn
    repelled: Collection[str] = ()
    """The short UIDs of the pods that an anti-affinity makes victims in any case. Their end costs no more."""


def pods_in_the_way(question: Question[_Pod], spared: Collection[str] = ()) -> Sequence[_Pod]:
    """The cheapest pods whose end lets the pod in. There are none if it fits now, or if no pod's end helps.

    Pods that it may preempt come before all others. The result has no pod whose short UID is in `spared`, and
    no pod that stays on its node, since that would come back at once.
    """
    movable = [pod for pod in question.pods if not pod.stays_on_node and pod.short_uid not in spared]
    if question.priority is not None:
        outranked = [pod for pod in movable if pod.priority < question.priority]
        found = _Search(question, outranked).for_zones_and_totals()
        if found is not None:
            return found
    return _Search(question, movable).for_zones_and_totals() or ()


class _Search(Generic[_Pod]):
    """The search among some of a node's pods. Its methods return None if the end of all is not enough."""

    def __init__(self, question: Question[_Pod], candidates: Sequence[_Pod]) -> None:
        self._question = question
        self._zones_admit = cache(question.zones_admit)
        # This is the scheduler's `MoreImportantPod`. A pod that has not started counts as the youngest.
        self._by_importance = sorted(
            candidates, key=lambda pod: (-pod.priority, not pod.start_time, pod.start_time, pod.short_uid)
        )
        self._coverage = {
            uid: budgets for uid, budgets in question.coverage.items() if uid not in question.repelled
        }
        protected = violating(self._by_importance, self._coverage)
        ending = {pod.short_uid for pod in candidates if pod.is_preempted}.union(question.repelled)
        self._ranks = {
            pod.short_uid: _Rank(
                pod.short_uid in protected, -math.inf if pod.short_uid in ending else pod.priority
            )
            for pod in candidates
        }
        self._order = {pod.short_uid: -place for place, pod in enumerate(self._by_importance)}
        self._held = cache(self._share_held)

    def for_zones_and_totals(self) -> Sequence[_Pod] | None:
        """Only holders can help the zones, and their end is mostly enough for the totals too."""
        question = self._question
        holders = [pod for pod in self._by_importance if pod.short_uid in question.holdings]
        for_zones = self._cheapest(holders, self._zones_admit)
        if for_zones is None or question.totals_take(_uids(for_zones)):
            return for_zones

        def lets_in(ended: frozenset[str]) -> bool:
            return question.totals_take(ended) and self._zones_admit(ended.intersection(question.holdings))

        return self._cheapest(self._by_importance, lets_in)

    def _cheapest(self, candidates: Sequence[_Pod], lets_in: LetsIn) -> Sequence[_Pod] | None:
        if lets_in(frozenset()):
            return ()
        by_cost = sorted(candidates, key=lambda pod: self._cost([pod]))
        found = []
        for rank in sorted({self._ranks[pod.short_uid] for pod in candidates}):
            affordable = [pod for pod in by_cost if self._ranks[pod.short_uid] <= rank]
            if pods := self._cheapest_of(affordable, lets_in):
                found.append(pods)
                if not self._cost(pods).violations:  # or else a higher rank may keep a budget
                    break
        return min(found, key=self._cost, default=None)

    def _cheapest_of(self, by_cost: Sequence[_Pod], lets_in: LetsIn) -> Sequence[_Pod] | None:
        if lets_in(_uids(by_cost[:1])):  # mostly, the cheapest pod is enough
            return by_cost[:1]
        starts = [pods for pods in self._starts(by_cost) if lets_in(_uids(pods))]
        if not starts:
            return None
        best = min((_without_spare_pods(pods, lets_in) for pods in starts), key=self._cost)
        sets = chain.from_iterable(combinations(by_cost, size) for size in range(1, len(by_cost) + 1))
        to_beat = self._cost(best)
        cheaper = [pods for pods in islice(sets, _MAX_SETS_TRIED) if self._cost(pods) < to_beat]
        return next((pods for pods in sorted(cheaper, key=self._cost) if lets_in(_uids(pods))), best)

    def _starts(self, pods: Sequence[_Pod]) -> Iterator[Sequence[_Pod]]:
        """The pods that hold nothing in other zones, since most shapes need one zone. Then all the pods."""
        holdings = self._question.holdings
        zones = {pod.short_uid: holdings[pod.short_uid].zones() for pod in pods if pod.short_uid in holdings}
        for zone in sorted(set[int]().union(*zones.values())):
            start = [pod for pod in pods if zone in zones.get(pod.short_uid, {zone})]
            if len(start) < len(pods):
                yield start
        yield pods

    def _cost(self, pods: Sequence[_Pod]) -> _Cost:
        question = self._question
        return _Cost(
            violations=len(violating(pods, self._coverage)) if self._coverage else 0,
            ranks=sorted((self._ranks[pod.short_uid] for pod in pods), reverse=True),
            held=math.fsum(self._held(pod.short_uid) for pod in pods),
            unlabelled=sum(question.shape.digest not in pod.blocks for pod in pods),
            order=sorted(self._order[pod.short_uid] for pod in pods),
        )

    def _share_held(self, uid: str) -> float:
        """What a pod holds of the shape's resources, each as a multiple of what the shape asks for."""
        holding = self._question.holdings.get(uid)
        if holding is None:
            return 0
        wanted = self._question.shape.requests.total()
        return sum(
            holding.total(name) * (1000 if name == "cpu" else 1) / amount for name, amount in wanted.items()
        )


def _without_spare_pods(by_cost: Sequence[_Pod], lets_in: LetsIn) -> Sequence[_Pod]:
    """Puts back one pod after the other, the most costly first, as long as the rest is enough."""
    victims = by_cost
    for reprieved in reversed(by_cost):
        rest = [pod for pod in victims if pod is not reprieved]
        if lets_in(_uids(rest)):
            victims = rest
    return victims


def _uids(pods: Sequence[BoundPod]) -> frozenset[str]:
    return frozenset(pod.short_uid for pod in pods)
