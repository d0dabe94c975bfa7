"""What an eviction would mean if one certain pod were the preemptor. eviction_decision.py weighs these."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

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
    times_of_leaving: Callable[[str], Mapping[str, float]]
    """Given the same UID, when the pod has last left each of those nodes."""
    put_off_for: Callable[[str], float]
    """Given a pod's UID, the seconds for which we have been putting off its evictions on this node."""


def opinion_of(pod: WatchedPod, state: NodeState, facts: Facts) -> Opinion:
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
    if is_critical(pod) or facts.protection.spares(pod):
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
    if is_critical(pod) or not pod.has_term or state.preempted_uids():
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
    labels_age = age_of_labels(pod, facts)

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
    if victim in labelled or repel_each_other(pod, facts.victim):
        return Opinion.NEEDED
    if not totals_take(labelled | _taken_before_victim(state, facts)):
        return Opinion.NEEDED
    # A scheduler that is slow to see the labels would name such a victim too.
    return Opinion.POSSIBLE if labels_age >= timings.LABELS_TRUSTED else Opinion.TOO_EARLY


def _taken_before_victim(state: NodeState, facts: Facts) -> Uids:
    """The pods that the scheduler would rather evict. If they make room, the victim is another pod's."""
    lower = [pod for pod in state.pods.values() if pod.priority < facts.victim.priority]
    protected = violating(lower, facts.protection.budgets.coverage(lower))
    return frozenset(pod.short_uid for pod in lower) - protected


def age_of_labels(pod: WatchedPod, facts: Facts) -> float:
    """For how long the node's labels of the pod's shape had been as they are, when the review came."""
    return facts.asked_at - facts.reading.relabelled_at.get(pod.shape.digest, -math.inf)


def is_critical(pod: WatchedPod) -> bool:
    """The node may depend on such a pod, so it does not have to claim the node first."""
    return pod.priority >= CRITICAL_PRIORITY
