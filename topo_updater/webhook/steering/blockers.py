"""Finds a shape's blocking pods on one node: the fewest pods of the lowest priority whose end lets it in.

The scheduler evicts exactly these for a pod that outranks them, so we choose as its preemption would. A low
highest priority counts first, and a small number second. The search therefore goes through the priorities
from the lowest, and stops at the first at which the end of some pods is enough.

At that priority, a quick search finds a set of which no pod can be spared. Then all smaller sets are tried,
as far as a limit allows. That limit covers every set of eight holders. With more holders the result may not
be the smallest, but it still has no pod whose end would not help.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice

from topo_updater.admission.budget import COUNTING_STEPS, Budget
from topo_updater.admission.decision import UndecidedError
from topo_updater.admission.shape import Shape
from topo_updater.webhook.state.node_state import Blockers, NodeState
from topo_updater.webhook.state.pod import WatchedPod

_MAX_SETS_TRIED = 256
_MAX_SINGLE_PODS_TRIED = 8
_Pods = Sequence[WatchedPod]


def known_blockers(state: NodeState, shape: Shape) -> _Pods | None:
    """`blocking_pods`, or None if the model cannot tell. It searches again only if the result may differ."""
    holders = (state.pods[uid] for uid in state.published.holdings if uid in state.pods)
    labelled = tuple(sorted(pod.short_uid for pod in holders if shape.digest in pod.blocks))
    known = state.answers.blockers.get(shape)
    # The search prefers labelled pods. So if just those that it has found are labelled, it finds them again.
    if known is None or labelled not in (known.labelled, known.found):
        try:
            known = Blockers(labelled, tuple(sorted(pod.short_uid for pod in blocking_pods(state, shape))))
        except UndecidedError:
            known = Blockers(labelled, None)
        state.answers.blockers[shape] = known
    return None if known.found is None else [state.pods[uid] for uid in known.found]


def never_takes(state: NodeState, shape: Shape) -> bool:
    """Whether kubelet refuses the shape, whichever pods end."""
    if not state.refuses(shape):
        return False
    blockers = known_blockers(state, shape)
    return blockers is not None and not blockers


def blocking_pods(state: NodeState, shape: Shape) -> _Pods:
    """For a node that refuses the shape. It is empty if the end of no pod helps.

    Raises UndecidedError if the model cannot tell.
    """
    search = _Search(state, shape)
    holders = [state.pods[uid] for uid in state.published.holdings if uid in state.pods]
    candidates = [pod for pod in holders if not pod.is_on_every_node]
    # Among equals, a label stays where it is, and every replica makes the same choice.
    candidates.sort(key=lambda pod: (_cost(pod), shape.digest not in pod.blocks, pod.short_uid))
    for highest_cost in sorted({_cost(pod) for pod in candidates}):
        affordable = [pod for pod in candidates if _cost(pod) <= highest_cost]
        if found := search.smallest_set(affordable):
            return found
    if search.has_met_doubt:
        raise UndecidedError("the model cannot tell which pods are in the way")
    return ()


def _cost(pod: WatchedPod) -> float:
    """The end of a pod that is terminating anyway costs nothing."""
    return -math.inf if pod.terminating else pod.priority


class _Search:
    """The questions to the model for one shape on one node. They share one budget."""

    def __init__(self, state: NodeState, shape: Shape) -> None:
        self._state = state
        self._shape = shape
        self._budget = Budget(COUNTING_STEPS)
        self._verdicts: dict[frozenset[str], bool] = {}
        self.has_met_doubt = False

    def smallest_set(self, candidates: _Pods) -> _Pods:
        """Empty if the end of these pods is not enough. Of equal sets, that of earlier candidates wins."""
        for pod in candidates[:_MAX_SINGLE_PODS_TRIED]:  # mostly, one is enough
            if self._lets_in([pod]):
                return [pod]
        enough = [self._without_spare_pods(pods) for pods in self._starts(candidates) if self._lets_in(pods)]
        if not enough:
            return ()
        best = min(enough, key=len)
        no_larger = chain.from_iterable(combinations(candidates, size) for size in range(1, len(best) + 1))
        return next(filter(self._lets_in, islice(no_larger, _MAX_SETS_TRIED)), best)

    def _starts(self, candidates: _Pods) -> Iterator[_Pods]:
        """The pods of each zone, since most shapes need only one zone, and then all of them."""
        holdings = self._state.published.holdings
        for zone in self._state.published.topology.zones:
            in_zone = [pod for pod in candidates if zone.id in holdings[pod.short_uid].zones()]
            if 0 < len(in_zone) < len(candidates):
                yield in_zone
        yield candidates

    def _without_spare_pods(self, pods: _Pods) -> _Pods:
        """Spares one pod after the other, the most costly first, as long as the rest is enough."""
        for spared in reversed(pods):
            rest = [pod for pod in pods if pod is not spared]
            if rest and self._lets_in(rest):
                pods = rest
        if self._budget.left < 0:
            raise UndecidedError("the search for blocking pods takes more work than the model's limit")
        return pods

    def _lets_in(self, pods: _Pods) -> bool:
        """Whether kubelet is certain to admit the shape once these pods have ended."""
        ended = frozenset(pod.short_uid for pod in pods)
        if ended not in self._verdicts:
            try:
                self._verdicts[ended] = not self._state.rejection(self._shape.requests, ended, self._budget)
            except UndecidedError:
                self.has_met_doubt = True
                self._verdicts[ended] = False
        return self._verdicts[ended]
