"""The decision on a victim of the scheduler's preemption, as a pure function of what was read and the time.

The scheduler chooses victims by the node's totals, unless our labels name the pods that are in the way. So
an eviction is put off until the node has the right labels, and the scheduler has had time to see them. Only
this node's labels count. A node that lacks them looks cheaper than it is, so it cannot have lost against this
one for that.

The scheduler does not say for whom it evicts. So each waiting pod that could be the preemptor gives its
opinion. A pod that needs the victim is believed if it has claimed the node, by a nomination or by an earlier
try. Otherwise any objection puts the eviction off, and the true preemptor then shows by its claim. No
objection lasts for ever, unless the eviction would be in vain for each pod that claims the node.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Literal, NamedTuple

from topo_updater.runtime import timings
from topo_updater.webhook.checks.eviction_opinion import (
    Facts,
    Opinion,
    age_of_labels,
    is_critical,
    opinion_of,
)
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod

_MAX_SUSPECTS = 32


class Decision(NamedTuple):
    """The outcome of one check."""

    result: Literal["skipped", "allowed", "unknown", "put-off", "in-vain"]
    detail: str = ""
    """The short reason for `unknown`."""
    hold: float = 0
    """The decision stands once the review is so many seconds old. Until then, news may change it."""
    preemptors: Sequence[WatchedPod] = ()
    """The pods with the term for which the eviction is denied. They need labels."""
    timed_uids: Sequence[str] = ()
    """The pods for which this denial counts towards `Facts.put_off_for`."""

    @property
    def is_denial(self) -> bool:
        """Whether the victim lives."""
        return self.result in ("put-off", "in-vain")


class _Opinions(NamedTuple):
    """The suspects on one node, each with its opinion."""

    node_name: str
    by_pod: Sequence[tuple[WatchedPod, Opinion]]

    def of_any(self, *wanted: Opinion) -> list[WatchedPod]:
        """The suspects that have one of these opinions."""
        return [pod for pod, opinion in self.by_pod if opinion in wanted]

    def of_claimants(self, *wanted: Opinion) -> list[WatchedPod]:
        """Those of them that claim the node."""
        return [pod for pod in self.of_any(*wanted) if pod.claimed_node == self.node_name]


_NOT_YET = (Opinion.TOO_EARLY, Opinion.UNSEEN)
_OBJECTIONS = (*_NOT_YET, Opinion.IN_VAIN)


def screen(reading: Reading, waiting: Sequence[WatchedPod]) -> Decision | None:
    """The decision on a node whose zones are not known or decide nothing, and else None. It is quick."""
    state = reading.expected_state
    if state is None:
        return Decision("unknown", reading.unknown)
    must_be_aligned = any(pod.requests.must_be_aligned for pod in waiting)
    return None if state.kind.may_refuse_any(must_be_aligned=must_be_aligned) else Decision("skipped")


def decide(facts: Facts) -> Decision:
    """The decision on any victim."""
    if decision := screen(facts.reading, facts.waiting):
        return decision
    state = facts.reading.expected_state
    assert state
    opinions = _Opinions(
        state.name, [(pod, opinion_of(pod, state, facts)) for pod in _suspects(state, facts)]
    )
    if not opinions.by_pod:
        return _without_suspects(state, facts)
    objecting = opinions.of_any(*_OBJECTIONS)
    decision = _after_objection(opinions, state, facts) if objecting else Decision("allowed")
    if decision.is_denial:
        return decision._replace(preemptors=[pod for pod in objecting if pod.has_term])
    return decision._replace(hold=max(decision.hold, _time_to_settle(opinions, state, facts)))


def _time_to_settle(opinions: _Opinions, state: NodeState, facts: Facts) -> float:
    """For how long an eviction that looks right is held, since our watch may be about to show otherwise."""
    needing = opinions.of_claimants(Opinion.NEEDED)
    holds = [0 if needing else timings.EVICTION_SETTLE]
    if not state.preempted_uids():  # once one victim is gone, the others must follow
        # A binding that we hold wakes up for the same object, and may take the room that the victim leaves.
        holds.append(facts.reading.caught_up_at + timings.EVICTION_AFTER_OBJECT - facts.asked_at)
        holds += [_time_for_other_tries(pod, state.name, facts) for pod in needing]
    return min(max(holds), timings.EVICTION_LONGEST_HOLD)


def _time_for_other_tries(pod: WatchedPod, node_name: str, facts: Facts) -> float:
    """For how long a victim is held, so that a victim of the pod's try on another node shows first.

    The nomination may go back and forth while both tries are under way, and two replicas may judge them. If
    each waited alike, both would be allowed at once, or neither ever. So the node whose name comes first
    waits briefly, and the other waits until the pod has stayed away from that one for a while.
    """
    left_at = facts.times_of_leaving(pod.uid)
    yielding = [
        at + timings.EVICTION_YIELD - facts.asked_at for name, at in left_at.items() if name < node_name
    ]
    return max([timings.EVICTION_OTHER_TRY, *yielding]) if left_at else 0


def _after_objection(opinions: _Opinions, state: NodeState, facts: Facts) -> Decision:
    """Weighs the objections against the suspects that have none. A claimant's word counts most."""
    is_claimed_by_objector = bool(opinions.of_claimants(*_OBJECTIONS))
    if needing := opinions.of_claimants(Opinion.NEEDED):
        is_labelled = any(pod.shape.digest in facts.victim.blocks for pod in needing)
        is_contested = is_claimed_by_objector or _may_be_a_leftover(opinions, facts)
        if is_labelled or not is_contested or any(map(is_critical, needing)):
            return Decision("allowed")
        # The victim may be the other pod's, so that one's labels get time to end its tries.
        return _deny_for(timings.LABELS_TRUSTED, needing, facts) or Decision("allowed")
    if not is_claimed_by_objector and any(map(is_critical, opinions.of_any(Opinion.NEEDED))):
        return Decision("allowed")

    # A claimant that only waits for its victims to end is not the one that we keep waiting.
    unexplained = [] if state.preempted_uids() else opinions.of_claimants(Opinion.POSSIBLE)
    is_urgent = any(map(is_critical, unexplained))
    # The scheduler may have wanted the victim for the totals of a nomination that we have since cleared.
    is_outdated = not is_urgent and any(
        _has_just_left(pod, state.name, facts) for pod in opinions.of_any(*_OBJECTIONS)
    )
    if unexplained and not (is_claimed_by_objector or is_outdated):
        patience = 0 if is_urgent else timings.LABELS_TRUSTED
        # This wait has a clock of its own. A pod that has had its victims may just be about to be bound.
        return _deny_for(patience, unexplained, facts, clock="unexplained") or Decision("allowed")

    hold = _time_for_news(opinions, state, facts)
    if hopeful := [*opinions.of_claimants(*_NOT_YET), *unexplained]:
        return _deny_with_patience(hopeful, facts, hold)
    if opinions.of_any(*_NOT_YET) and not is_claimed_by_objector:
        return _deny_with_patience([*opinions.of_any(*_NOT_YET), facts.victim], facts, hold)
    return Decision("in-vain", hold=timings.EVICTION_HOLD)


def _time_for_news(opinions: _Opinions, state: NodeState, facts: Facts) -> float:
    """For how long a denial is held, since news may yet turn it.

    The reviews of one try's victims come a moment apart. So a later one may find the labels just old enough.
    """
    if opinions.of_any(Opinion.UNSEEN):
        return timings.EVICTION_HOLD_FOR_OBJECT
    digests = {pod.shape.digest for pod in opinions.of_any(Opinion.TOO_EARLY)} & facts.victim.blocks.keys()
    is_one_of_several = any(len(state.labelled_uids(digest)) > 1 for digest in digests)
    return timings.EVICTION_HOLD_FOR_SIBLING if is_one_of_several else timings.EVICTION_HOLD


def _may_be_a_leftover(opinions: _Opinions, facts: Facts) -> bool:
    """Whether the victim may be that of an objector which has left the node while its try goes on.

    A denial need not end a try. If the victim has changed meanwhile, as by our label, the API server asks
    again. A hopeless pod that claims another node may also come back at any moment.
    """
    node_name = opinions.node_name
    if any(_has_just_left(pod, node_name, facts) for pod in opinions.of_any(*_OBJECTIONS)):
        return True
    hopeless = opinions.of_any(Opinion.IN_VAIN)
    return any(pod.claimed_node and node_name in facts.times_of_leaving(pod.uid) for pod in hopeless)


def _has_just_left(pod: WatchedPod, node_name: str, facts: Facts) -> bool:
    left_at = facts.times_of_leaving(pod.uid).get(node_name)
    return left_at is not None and facts.asked_at - left_at < timings.EVICTION_TRY_LINGERS


def _deny_for(
    seconds: float,
    timed: Sequence[WatchedPod],
    facts: Facts,
    hold: float = timings.EVICTION_HOLD,
    clock: str = "",
) -> Decision | None:
    """Puts the eviction off, or returns None if that has gone on so long for each of the `timed` pods."""
    uids = [pod.uid for pod in timed]
    keys = [uid + clock for uid in uids]
    if all(facts.put_off_for(key) >= seconds for key in keys):
        return None
    return Decision("put-off", hold=hold, timed_uids=list({*uids, *keys}))


def _deny_with_patience(timed: Sequence[WatchedPod], facts: Facts, hold: float) -> Decision:
    """Puts the eviction off, and in the end allows it without a verdict."""
    patience = timings.DAEMON_WAIT if facts.reading.awaits_daemon else timings.EVICTION_PATIENCE
    giving_up = Decision("unknown", "out-of-patience", hold=timings.EVICTION_HOLD)
    return _deny_for(patience, timed, facts, hold) or giving_up


def _without_suspects(state: NodeState, facts: Facts) -> Decision:
    """Our watch has yet to bring the preemptor, or that has meanwhile been bound or deleted."""
    outranking = [pod for pod in state.claimants if pod.priority > facts.victim.priority]
    if any(not state.allocatable_takes(pod.requests) for pod in outranking):  # DRA may serve it
        return Decision("unknown", "model")
    return _deny_with_patience(outranking or [facts.victim], facts, timings.POD_WATCH_WAIT)


def _suspects(state: NodeState, facts: Facts) -> list[WatchedPod]:
    """The pods that could be the preemptor: the node's claimants, and one other pod of each kind."""
    claimants = {pod.uid for pod in state.claimants}
    others = [
        pod for pod in facts.waiting if pod.priority > facts.victim.priority and pod.uid not in claimants
    ]
    # A pod that has the term differs from an equal one that lacks it.
    by_kind = {
        (pod.waiting_kind(), pod.has_term): pod
        for pod in sorted(others, key=lambda pod: pod.uid, reverse=True)
    }
    # The scheduler tries the highest priority first.
    in_turn = (*state.claimants, *sorted(by_kind.values(), key=lambda pod: (-pod.priority, pod.uid)))
    suspects = (
        pod
        for pod in in_turn
        if pod.priority > facts.victim.priority and state.is_open_to_preemption_by(pod)
        if not _is_closed_to(pod, state, facts)
    )
    return list(islice(suspects, _MAX_SUSPECTS))


def _is_closed_to(pod: WatchedPod, state: NodeState, facts: Facts) -> bool:
    """Whether the scheduler has long known of a label here on a pod that this one cannot evict."""
    if not pod.has_term or age_of_labels(pod, facts) < timings.LABELS_TRUSTED:
        return False
    return any(state.pods[uid].priority >= pod.priority for uid in state.labelled_uids(pod.shape.digest))
