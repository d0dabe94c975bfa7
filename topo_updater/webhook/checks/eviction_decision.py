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

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import islice
from typing import Literal, NamedTuple

from topo_updater.admission.decision import UndecidedError
from topo_updater.admission.pod_spec import CRITICAL_PRIORITY
from topo_updater.fleet.budgets import violating
from topo_updater.fleet.pod import repel_each_other
from topo_updater.runtime import timings
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.state.protection import Protection
from topo_updater.webhook.state.room import has_room
from topo_updater.webhook.steering.blockers import Uids, blocking_pods, lead_preemptor

_MAX_SUSPECTS = 32


class Opinion(Enum):
    """What an eviction would mean if one certain pod were the preemptor."""

    NEEDED = auto()
    POSSIBLE = auto()
    """The pod needs no such victim for all we know, but the scheduler has filters that we do not know."""
    TOO_EARLY = auto()
    """The scheduler has chosen without the right labels."""
    UNSEEN = auto()
    """The node's object is behind, so nothing can be said yet."""
    IN_VAIN = auto()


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


class Facts(NamedTuple):
    """All that was read for one eviction."""

    victim: WatchedPod
    reading: Reading
    waiting: Sequence[WatchedPod]
    """All pods that wait for one of our schedulers."""
    protection: Protection
    asked_at: float
    """When the review came. The scheduler had chosen by then, so later labels make its choice no better."""
    freed_nodes: Sequence[Reading]
    """The nodes that may have got room since the scheduler chose."""
    busy_nodes: Sequence[Reading]
    """The nodes on which the scheduler may have counted a pod whose binding we hold or have denied."""
    nodes_left_by: Callable[[str], Sequence[Reading]]
    """Given a waiting pod's UID, the nodes that it has claimed earlier."""
    put_off_for: Callable[[str], float]
    """Given a pod's UID, the seconds for which we have been putting off its evictions on this node."""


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
    opinions = _Opinions(state.name, [(pod, _opinion(pod, state, facts)) for pod in _suspects(state, facts)])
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
    if not needing:
        return timings.EVICTION_SETTLE
    has_tried_elsewhere = any(facts.nodes_left_by(pod.uid) for pod in needing)
    return timings.EVICTION_OTHER_TRY if has_tried_elsewhere and not state.preempted_uids() else 0


def _after_objection(opinions: _Opinions, state: NodeState, facts: Facts) -> Decision:
    """Weighs the objections against the suspects that have none. A claimant's word counts most."""
    is_claimed_by_objector = bool(opinions.of_claimants(*_OBJECTIONS))
    if needing := opinions.of_claimants(Opinion.NEEDED):
        is_labelled = any(pod.shape.digest in facts.victim.blocks for pod in needing)
        hopeless = opinions.of_any(Opinion.IN_VAIN)
        is_contested = is_claimed_by_objector or any(_may_still_try(pod, state, facts) for pod in hopeless)
        if is_labelled or not is_contested or any(map(_is_critical, needing)):
            return Decision("allowed")
        # The victim may be the other pod's, so that one's labels get time to end its tries.
        return _deny_for(timings.LABELS_TRUSTED, needing, facts) or Decision("allowed")
    if not is_claimed_by_objector and any(map(_is_critical, opinions.of_any(Opinion.NEEDED))):
        return Decision("allowed")

    # A claimant that only waits for its victims to end is not the one that we keep waiting.
    unexplained = [] if state.preempted_uids() else opinions.of_claimants(Opinion.POSSIBLE)
    if unexplained and not is_claimed_by_objector:
        patience = 0 if any(map(_is_critical, unexplained)) else timings.LABELS_TRUSTED
        return _deny_for(patience, unexplained, facts) or Decision("allowed")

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


def _may_still_try(pod: WatchedPod, state: NodeState, facts: Facts) -> bool:
    """Whether the pod has gone on from this node to claim another. Its try here may not be over."""
    left = (reading.totals for reading in facts.nodes_left_by(pod.uid))
    return bool(pod.claimed_node) and any(node and node.name == state.name for node in left)


def _deny_for(
    seconds: float, timed: Sequence[WatchedPod], facts: Facts, hold: float = timings.EVICTION_HOLD
) -> Decision | None:
    """Puts the eviction off, or returns None if that has gone on so long for each of the `timed` pods."""
    uids = [pod.uid for pod in timed]
    if all(facts.put_off_for(uid) >= seconds for uid in uids):
        return None
    return Decision("put-off", hold=hold, timed_uids=uids)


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
    if not pod.has_term or _labels_age(pod, facts) < timings.LABELS_TRUSTED:
        return False
    return any(state.pods[uid].priority >= pod.priority for uid in state.labelled_uids(pod.shape.digest))


def _opinion(pod: WatchedPod, state: NodeState, facts: Facts) -> Opinion:
    """From 1.33 the scheduler may try a pod again while we hold its victim, and so have two tries under way.

    Each try has victims of its own, and only one may get them. That is the try whose node the pod claims,
    unless an earlier one has already made room.
    """
    if _has_room_elsewhere(pod, state, facts):
        return Opinion.IN_VAIN
    opinion = _opinion_on_node(pod, state, facts)
    if opinion is Opinion.POSSIBLE:
        has_had_its_victims = pod.claimed_node == state.name and _has_made_room(pod, state)
        if has_had_its_victims or _may_have_lost_to_a_binding(pod, state, facts):
            return Opinion.TOO_EARLY
    if opinion is Opinion.NEEDED and (
        _has_moved_on(pod, state)
        or _deserves_a_second_look(pod, state, facts)
        or _may_fit_a_busy_node(pod, state, facts)
        or _breaks_a_budget_at_first_try(pod, state, facts)
    ):
        return Opinion.TOO_EARLY
    return opinion


def _may_have_lost_to_a_binding(pod: WatchedPod, state: NodeState, facts: Facts) -> bool:
    """The scheduler counts a pod on its node while we still hold its binding, which we may then deny."""
    if _is_critical(pod) or facts.protection.spares(pod):
        return False
    return facts.put_off_for(pod.uid) < timings.EVICTION_HELD_BINDING and not state.preempted_uids()


def _may_fit_a_busy_node(pod: WatchedPod, state: NodeState, facts: Facts) -> bool:
    if not _may_have_lost_to_a_binding(pod, state, facts):
        return False
    others = (reading for reading in facts.busy_nodes if reading.state and reading.state.name != state.name)
    return any(has_room(reading, pod) for reading in others)


def _has_moved_on(pod: WatchedPod, state: NodeState) -> bool:
    """A scheduler that names our denial in the pod's condition makes one try at a time."""
    assert pod.waiting
    return not pod.waiting.put_off_on and pod.nominated_node not in ("", state.name)


def _deserves_a_second_look(pod: WatchedPod, state: NodeState, facts: Facts) -> bool:
    """Whether another node has just got room for the pod, which a label may still have hidden."""
    if not pod.has_term or state.preempted_uids():
        return False
    if facts.put_off_for(pod.uid) >= timings.EVICTION_SECOND_LOOK:
        return False
    for reading in facts.freed_nodes:
        other = reading.state
        if other is None or other.name == state.name or not other.is_open_to(pod):
            continue
        # Equal nominees stand in each other's way, so all of them may have left a room that one could take.
        group = [*(nominee for nominee in other.nominees if nominee.priority > pod.priority), pod]
        if other.takes_all(group):
            return True
    return False


def _has_made_room(pod: WatchedPod, node: NodeState) -> bool:
    """Whether the node has victims, and their end is enough."""
    return bool(node.preempted_uids()) and _fits_after_its_victims(pod, node)


def _fits_after_its_victims(pod: WatchedPod, node: NodeState) -> bool:
    """Whether the node takes the pod and its other nominees, once its victims have ended."""
    gone = node.preempted_uids()
    return node.takes_all([*node.nominees_ahead_of(pod), pod], gone) and not node.repels(pod, gone)


def _has_room_elsewhere(pod: WatchedPod, state: NodeState, facts: Facts) -> bool:
    """Whether the pod has left another node whose victims have made room for it."""
    for reading in facts.nodes_left_by(pod.uid):
        other = reading.expected_state
        if other is None or other.name == state.name:
            continue
        is_kept = any(former.uid == pod.uid for former in reading.former_nominees)
        if _has_made_room(pod, other) or (is_kept and _fits_after_its_victims(pod, other)):
            return True
    return False


def _breaks_a_budget_at_first_try(pod: WatchedPod, state: NodeState, facts: Facts) -> bool:
    """The scheduler may have seen no better choice only because it counted a binding that we then denied."""
    if _is_critical(pod) or not pod.has_term or state.preempted_uids():
        return False
    if facts.put_off_for(pod.uid) >= timings.EVICTION_AGAINST_BUDGET:
        return False
    victims = [replace(facts.victim, is_preempted=False)]  # the review has it with the mark
    return bool(violating(victims, facts.protection.budgets.coverage(victims)))


def _opinion_on_node(pod: WatchedPod, state: NodeState, facts: Facts) -> Opinion:
    reading = facts.reading
    # The scheduler makes room for the node's other nominees too.
    group = [*state.nominees_ahead_of(pod), pod]
    is_needed = repel_each_other(pod, facts.victim) or not state.totals_take(group, state.preempted_uids())
    by_filters = Opinion.NEEDED if is_needed else Opinion.POSSIBLE
    if not (pod.is_covered and state.kind.may_refuse(pod.shape)) or facts.protection.spares(pod):
        return by_filters
    if state.refuses_when_empty(pod.shape):
        return Opinion.IN_VAIN
    may_labels_help = pod.has_term and state.has_own_hostname and state.zones_decide(pod.shape)
    if not may_labels_help:
        return by_filters
    if reading.changes or reading.awaits_daemon:
        return Opinion.UNSEEN
    try:
        return _opinion_by_zones(group, state, facts, by_filters)
    except UndecidedError:
        return by_filters


def _opinion_by_zones(
    group: Sequence[WatchedPod], state: NodeState, facts: Facts, by_filters: Opinion
) -> Opinion:
    """The opinion of the group's last pod, which has the term. Raises UndecidedError."""
    pod = group[-1]
    victim = facts.victim.short_uid
    gone = state.preempted_uids()
    labelled = state.labelled_uids(pod.shape.digest)
    labels_age = _labels_age(pod, facts)

    def zones_admit(ended: Uids) -> bool:
        return state.admits_all([member.shape for member in group], gone | ended)

    def totals_take(ended: Uids) -> bool:
        return state.totals_take(group, gone | ended.intersection(state.pods))

    if not labelled and labels_age >= timings.LABELS_SEEN:
        # The scheduler has chosen by itself. Where that choice works, it stands.
        if zones_admit(frozenset()):
            return by_filters
        if zones_admit(frozenset([victim])) and totals_take(frozenset([victim])):
            return Opinion.NEEDED

    of_shape = [other for other in facts.waiting if other.has_term and other.shape == pod.shape]
    lead = lead_preemptor(state, of_shape, pod.shape)

    def lets_it_in(victims: Uids) -> bool:
        return all(state.pods[uid].priority < pod.priority for uid in victims) and zones_admit(victims)

    blockers = blocking_pods(state, pod.shape, lead, facts.protection)
    if blockers is not None and not lets_it_in(blockers) and facts.protection.unlabellable:
        # The right victims may refuse our label. We then run out of patience, and the scheduler has its way.
        blockers = blocking_pods(state, pod.shape, lead, facts.protection._replace(unlabellable=frozenset()))
    if blockers is None:
        return by_filters
    if not lets_it_in(blockers):
        return Opinion.IN_VAIN
    # Once one labelled victim is gone, the others must follow, or it has died in vain.
    has_begun = victim in labelled and bool(labelled & gone)
    if labelled - gone != blockers - gone or (labels_age < timings.LABELS_SEEN and not has_begun):
        return Opinion.TOO_EARLY
    if victim in labelled or repel_each_other(pod, facts.victim) or not totals_take(labelled):
        return Opinion.NEEDED
    # A scheduler that is slow to see the labels would name such a victim too.
    return Opinion.POSSIBLE if labels_age >= timings.LABELS_TRUSTED else Opinion.TOO_EARLY


def _labels_age(pod: WatchedPod, facts: Facts) -> float:
    """For how long the node's labels of the pod's shape had been as they are, when the review came."""
    return facts.asked_at - facts.reading.relabelled_at.get(pod.shape.digest, -math.inf)


def _is_critical(pod: WatchedPod) -> bool:
    """The node may depend on such a pod, so it does not have to claim the node first."""
    return pod.priority >= CRITICAL_PRIORITY
