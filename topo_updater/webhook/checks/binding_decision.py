"""The decision on a binding, as a pure function of what was read and the time.

kubelet admits a batch of pods in the order of their creation, and not of their binding. A verdict thus holds
only if no other pod is on its way to the same node. So a binding waits until the node's object shows all
earlier changes, and is then recorded on the object as in flight. Pods need not wait for each other where the
order makes no difference: if the zones have room to spare, or if all are of one shape and the node takes all.

Under `best-effort`, a pod that requires alignment is decided as if a split were a refusal. One that prefers
it waits only briefly, and is denied only for a node that would align it.

Where the check cannot be sure, it waits up to two minutes for a daemon that is starting or is being replaced.
Then it allows the binding, and the cluster is as it would be without us.
"""

from collections.abc import Sequence
from contextlib import suppress

from topo_updater.admission.decision import UndecidedError
from topo_updater.fleet.belief import Standing
from topo_updater.fleet.in_flight import SEVERAL_SHAPES, InFlight
from topo_updater.fleet.lag import Change
from topo_updater.runtime import timings
from topo_updater.webhook import denials
from topo_updater.webhook.checks.binding_step import SKIPPED, Action, Decision, Facts, Step
from topo_updater.webhook.checks.kept_room import (
    protected_nominees,
    repels_a_nominee,
    takes_room_of_a_former_nominee,
    takes_room_of_a_nominee,
    takes_totals_of_a_steered_pod,
)
from topo_updater.webhook.sentence import why_refused
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod


def is_exempt(pod: WatchedPod) -> bool:
    """Whether the pod's binding is none of our business, on any node."""
    return bool(pod.node_name) or not pod.is_covered


def screen(facts: Facts) -> Step | None:
    """The step for a binding on which the model has nothing to say, and else None. It is quick."""
    reading = facts.reading
    if repels_a_nominee(facts.pod, reading):
        return Step(Action.ANSWER, Decision("reserved", denials.reserved(facts.node_name)))
    if reading.state:
        may_matter = reading.former_nominees or reading.state.taken_by(facts.pod.shape)
        return None if may_matter else Step(Action.ANSWER, SKIPPED)
    if _awaits_daemon(facts):
        return Step(Action.WAIT, Decision("busy", denials.stale(facts.node_name)))
    if not facts.is_at_risk:
        return Step(Action.ANSWER, SKIPPED)
    if _awaits_first_object(facts):
        return Step(Action.WAIT, Decision("busy", denials.no_object_yet(facts.node_name)))
    return Step(Action.ANSWER, Decision("unknown", reading.unknown))


def decide(facts: Facts) -> Step:
    """The step for any binding of a pod that is not exempt.

    A node's records are written one after the other, so in a burst each covers as many pods as it can.
    """
    step = _decide_alone(facts)
    if step.action is not Action.RECORD or step.decision.result != "fits":
        return step
    companions = [pod for pod in facts.queued if not repels_a_nominee(pod, facts.reading)]
    while companions:
        if together := _record_with_room_to_spare(facts, companions):
            return together
        companions = companions[: len(companions) // 2]
    return step


def _decide_alone(facts: Facts) -> Step:
    if step := screen(facts):
        return (step.action is Action.WAIT and _record_with_room_to_spare(facts)) or step
    pod = facts.pod
    state = facts.reading.state
    assert state
    if takes_room_of_a_former_nominee(pod, facts.reading):
        return Step(Action.ANSWER, Decision("reserved", denials.reserved(state.name)))
    if not state.taken_by(pod.shape):
        return Step(Action.ANSWER, SKIPPED)
    if takes_totals_of_a_steered_pod(pod, facts.reading):
        # While a binding is held, the scheduler counts that room as taken, and the steered pod cannot return.
        return Step(Action.ANSWER, Decision("reserved", denials.reserved(state.name)))
    # The scheduler may be trying a binding again that we have allowed before.
    earlier = [change for change in facts.reading.changes if change.short_uid != pod.short_uid]
    if _awaits_nomination(facts, state):
        return Step(Action.WAIT, busy(state.name))
    if earlier:
        step = _record_with_room_to_spare(facts) or _record_among_equals(earlier, facts, state)
        return step or _go_ahead_of(earlier, facts, state) or Step(Action.WAIT, busy(state.name))

    try:
        refusal = _why_refused(pod, state)
    except UndecidedError:
        # The pod takes from the zones all the same, so the next one has to wait for it.
        return _record(pod, state, Decision("unknown", "model"))
    if refusal and _awaits_its_victims(pod, state):
        return Step(Action.WAIT, busy(state.name))
    if refusal:
        return Step(Action.CONFIRM, _after_refusal(facts, refusal))
    if takes_room_of_a_nominee(pod, state):
        return Step(Action.CONFIRM, Decision("reserved", denials.reserved(state.name)))
    return _allow(facts, state, ())


def when_time_is_up(facts: Facts) -> Decision:
    """The decision for a binding that was held for as long as the API server allows."""
    if step := screen(facts):
        return step.decision
    return busy(facts.node_name) if _is_order_at_stake(facts) else Decision("unknown", "time")


def why_it_cannot_move(facts: Facts, tried_nodes: int) -> str:
    """Why a pod that prefers alignment must not be denied, or an empty string. Its volumes are not judged."""
    pod = facts.pod
    assert pod.waiting
    if pod.waiting.is_tied:
        return "it is in a gang, or has a claim that was set up for this node"
    if pod.waiting.was_to_be_split or tried_nodes:
        return "it has not reached the aligned room that it was sent to"
    if pod.waiting.denied_on:  # the scheduler's second back-off would make the pod over 5 s late
        return "an earlier binding of it was denied"
    if pod.nominated_node:
        return "it is nominated for a node, and may have preempted other pods there"
    return "the check has run out of time" if facts.held_for > timings.ALIGNMENT_SEARCH_LATEST else ""


def busy(node_name: str) -> Decision:
    """The decision for a binding whose time has run out behind earlier pods."""
    return Decision("busy", denials.busy(node_name))


def node_kept_after(decision: Decision, pod: WatchedPod, node_name: str) -> str:
    """The node on which the pod keeps its room, although a denial on this node clears its nomination."""
    if decision.result == "steered":
        return decision.nominated_node
    if pod.nominated_node == node_name:
        return "" if decision.result == "refused" else node_name
    # If we have nominated the other node, the scheduler has just passed over that.
    return "" if pod.steered_to else pod.nominated_node


def _awaits_daemon(facts: Facts) -> bool:
    """Whether the binding could do harm on a node that will most likely be known again soon."""
    state = facts.reading.expected_state
    if not (state and facts.reading.awaits_daemon and state.taken_by(facts.pod.shape)):
        return False
    others = (nominee for nominee in state.nominees if nominee.priority >= facts.pod.priority)
    return any(state.kind.may_refuse(pod.shape) for pod in (facts.pod, *others))


def _awaits_first_object(facts: Facts) -> bool:
    """A new node's GPUs may be there a little sooner than its daemon."""
    reading = facts.reading
    if reading.standing is not Standing.MISSING or facts.object_awaited_for >= timings.DAEMON_WAIT:
        return False
    pods = reading.totals.pods.values() if reading.totals else ()
    return any(pod.is_our_daemon and not pod.has_crashed for pod in pods)


def _awaits_nomination(facts: Facts, state: NodeState) -> bool:
    """Before 1.33 the scheduler nominates after it has evicted, and a victim's replacement may be quicker."""
    has_nominee = any(not nominee.steered_to for nominee in state.nominees)
    return not has_nominee and facts.now - facts.reading.preempted_at < timings.NOMINATION_WAIT


def _awaits_its_victims(pod: WatchedPod, state: NodeState) -> bool:
    """The scheduler may have heard of a victim's end before we have."""
    return pod.nominated_node == state.name and state.is_certain_to_admit([pod.shape], state.preempted_uids())


def _record_with_room_to_spare(facts: Facts, companions: Sequence[WatchedPod] = ()) -> Step | None:
    """Lets the pod join any pods in flight, if no order of them all and the nominees gets one refused."""
    pod = facts.pod
    reading = facts.reading
    state = reading.expected_state
    if state is None or reading.arriving is None or reading.former_nominees or state.preempted_uids():
        return None
    in_flight = list({other.uid: other for other in (*reading.arriving, pod, *companions)}.values())
    group = {member.uid: member.shape for member in (*in_flight, *state.nominees)}
    # kubelet has long freed what an ended pod held, if only the daemon's absence keeps that in the object.
    ended = set(state.ended_holders() if reading.awaits_daemon else ())
    # The object may show a part of a pod in flight. That pod counts once, and in full.
    ended.update(other.short_uid for other in in_flight)
    # A terminating pod may end first, and so open a zone to an earlier pod that spoils it for this one.
    ending = [uid for uid in (*state.terminating_holders(), *state.ended_holders()) if uid not in ended]
    if not state.admits_in_any_order(list(group.values()), ended, may_end=bool(ending)):
        return None
    digest = pod.shape.digest if all(other.shape == pod.shape for other in in_flight) else SEVERAL_SHAPES
    record = InFlight(state.published.version, digest, tuple(other.short_uid for other in in_flight))
    return Step(Action.RECORD, Decision("fits"), record, [companion.uid for companion in companions])


def _go_ahead_of(earlier: Sequence[Change], facts: Facts, state: NodeState) -> Step | None:
    """Where no order gets a pod refused, a wait can only sharpen the verdict on alignment."""
    is_worth_waiting = _may_be_split(facts, state) and facts.held_for < timings.ALIGNMENT_HOLD
    return None if is_worth_waiting or _is_order_at_stake(facts) else _allow(facts, state, earlier)


def _is_order_at_stake(facts: Facts) -> bool:
    """Whether kubelet may refuse a pod that is on its way, or split one that must be aligned."""
    reading = facts.reading
    state = reading.state
    if state is None or reading.arriving is None:
        return True
    return any(state.kind.may_refuse(pod.shape) for pod in (facts.pod, *reading.arriving, *state.nominees))


def _may_be_split(facts: Facts, state: NodeState) -> bool:
    if not facts.prefers_alignment or state.kind.config.policy != "best-effort":
        return False
    return state.kind.may_refuse(facts.pod.needing_alignment().shape)


def _allow(facts: Facts, state: NodeState, earlier: Sequence[Change]) -> Step:
    """The step for a pod that kubelet admits, aligned or not."""
    pod = facts.pod
    step = _record(pod, state, Decision("fits"), [change for change in earlier if change.digest])
    if not _may_be_split(facts, state):
        return step
    arriving = [other for other in facts.reading.arriving or () if other.uid != pod.uid]
    arriving = [other for other in arriving if not _is_sent_away(other, state)]
    ended = state.ended_holders() | {other.short_uid for other in arriving}
    requests = pod.needing_alignment().requests
    with suppress(UndecidedError):
        if rejection := state.rejection_after([other.shape for other in arriving], requests, ended):
            decision = Decision("split", why_refused(state, requests, rejection))
            return Step(Action.SEEK_ALIGNMENT, decision, step.record)
    return step


def _is_sent_away(pod: WatchedPod, state: NodeState) -> bool:
    """Such a pod is in flight here only so that it can come back."""
    return pod.waiting is not None and pod.waiting.was_to_be_split and pod.waiting.denied_on == state.name


def _record_among_equals(earlier: Sequence[Change], facts: Facts, state: NodeState) -> Step | None:
    """Lets the pod join pods of its own shape, as far as the node takes them."""
    pod = facts.pod
    if any(change.digest != pod.shape.digest for change in earlier):
        return None
    if state.terminating_holders() or protected_nominees(pod, state):
        return None
    shape = pod.needing_alignment().shape if _may_be_split(facts, state) else pod.shape
    if not state.admits_in_a_row(shape, len(earlier) + 1):
        return None
    return _record(pod, state, Decision("fits"), earlier)


def _record(pod: WatchedPod, state: NodeState, decision: Decision, earlier: Sequence[Change] = ()) -> Step:
    uids = (*(change.short_uid for change in earlier), pod.short_uid)
    digest = (
        pod.shape.digest if all(change.digest == pod.shape.digest for change in earlier) else SEVERAL_SHAPES
    )
    return Step(Action.RECORD, decision, InFlight(state.published.version, digest, uids))


def _why_refused(pod: WatchedPod, state: NodeState) -> str:
    """Why kubelet would refuse the pod, or an empty string. Raises UndecidedError."""
    if not state.allocatable_takes(pod.shape.requests):
        raise UndecidedError("the scheduler has found a resource elsewhere, as through DRA")
    if rejection := state.rejection(pod.requests):
        return why_refused(state, pod.requests, rejection)
    # More room can turn a verdict too: the first container may then go to a zone that is bad for the next.
    if any(state.rejection(pod.requests, ended) for ended in _possible_ends(state)):
        return f"kubelet on {state.name} would refuse the pod if a terminating pod ended first"
    return ""


def _possible_ends(state: NodeState) -> list[list[str]]:
    """The sets of holders that may end before kubelet decides: each terminating one alone, and all."""
    terminating = state.terminating_holders()
    alone = [[uid] for uid in terminating]
    return [*alone, terminating] if len(terminating) > 1 else alone


def _after_refusal(facts: Facts, refusal: str) -> Decision:
    """A pod without the term never turns Unschedulable, so it neither preempts nor wakes an autoscaler.

    In the end we let kubelet refuse it, as without us. Its controller then makes a pod that gets the term.
    We do so at once if it has had victims in vain, since it would evict their replacements at each try.
    A pod without a controller would be lost, so it goes on waiting. So does one under a quota, whose
    replacement would have no term either. A gang's member has none so that the gang fails, as without us.
    """
    pod = facts.pod
    if pod.has_term or pod.requests.must_be_aligned:  # a split pod would run, and never be replaced
        return Decision("refused", refusal)
    if facts.quota:
        return Decision("refused", f"{refusal}. The ResourceQuota {facts.quota} keeps the term from the pod")
    if pod.has_controller and (facts.denied_for > timings.WAIT_WITHOUT_TERM or _has_had_victims(facts)):
        return Decision("unknown", "no-term")
    return Decision("refused", refusal)


def _has_had_victims(facts: Facts) -> bool:
    """Whether the scheduler has nominated the pod for this node, on which a victim has just ended."""
    is_nominee = facts.pod.nominated_node == facts.node_name and not facts.pod.steered_to
    return is_nominee and facts.now - facts.reading.victim_seen_at < timings.MADE_ROOM_KEPT
