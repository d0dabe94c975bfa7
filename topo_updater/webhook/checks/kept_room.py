"""Whether a binding would take the room that is kept for a nominated pod."""

from collections.abc import Sequence

from topo_updater.admission.shape import Shape
from topo_updater.fleet.pod import repel_each_other
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod


def repels_a_nominee(pod: WatchedPod, reading: Reading) -> bool:
    """The scheduler overlooks a nominee's anti-affinity while no running pod has one that matches.

    A victim's replacement would then come back at once, and be evicted again.
    """
    state = reading.expected_state
    if state is None or pod.nominated_node == state.name:
        return False
    protected = (
        nominee for nominee in state.nominees if nominee.has_term and nominee.priority >= pod.priority
    )
    return any(repel_each_other(pod, nominee) for nominee in protected)


def takes_room_of_a_former_nominee(pod: WatchedPod, reading: Reading) -> bool:
    """The scheduler keeps nothing for a preemptor that has moved on, so its victims would die in vain."""
    state = reading.state
    if state is None or not reading.former_nominees:
        return False
    has_claim = pod.uid in {other.uid for other in (*state.nominees, *reading.former_nominees)}
    gone = state.preempted_uids()
    return any(
        repel_each_other(pod, former) or not state.takes_all([pod, former], gone)
        for former in reading.former_nominees
        if former.priority > pod.priority or (former.priority == pod.priority and not has_claim)
        if state.takes_all([former], gone) and not state.repels(former, gone)
    )


def takes_totals_of_a_steered_pod(pod: WatchedPod, reading: Reading) -> bool:
    """A pod that we send elsewhere for its alignment stays in flight here, so that it can come back.

    The scheduler counts every other pod in flight, and so leaves the totals for those by itself.
    """
    state = reading.state
    if state is None or state.kind.config.policy != "best-effort":
        return False
    unbound = [
        other
        for other in reading.arriving or ()
        if other.waiting and other.uid != pod.uid and other.priority >= pod.priority
    ]
    return bool(unbound) and state.totals_take([pod]) and not state.totals_take([pod, *unbound])


def protected_nominees(pod: WatchedPod, state: NodeState) -> list[WatchedPod]:
    """The nominees whose room the pod must not take. Of two equal nominees, either may go first."""
    ahead = state.nominees_ahead_of(pod)
    if pod.nominated_node == state.name:
        return [nominee for nominee in ahead if nominee.priority > pod.priority]
    return ahead


def takes_room_of_a_nominee(pod: WatchedPod, state: NodeState) -> bool:
    """Whether kubelet would admit the nominees without this pod, and may refuse one after it.

    The scheduler keeps only the totals for a nominee. The nominees come once the terminating pods and their
    victims have ended, and this pod may be admitted before or after that.
    """
    nominees = protected_nominees(pod, state)
    if not nominees:
        return False
    ending = _ending_for(nominees, state)
    # The scheduler leaves the totals for a nominee. If it has not, it placed this pod before the nomination.
    # A nominee of the same priority then evicts enough for both.
    was_placed_first = not state.totals_take([pod, *nominees], ending)
    if was_placed_first and all(nominee.priority == pod.priority for nominee in nominees):
        return False
    with_room: list[Shape] = []
    for nominee in nominees:
        if state.is_certain_to_admit([*with_room, nominee.shape], ending):
            with_room.append(nominee.shape)
    if not any(map(state.kind.may_refuse, with_room)):
        return False
    is_harmless_before_the_ends = state.is_certain_to_admit(with_room, ending, first=pod.shape)
    is_harmless_after_them = state.is_certain_to_admit([pod.shape, *with_room], ending)
    return not (is_harmless_before_the_ends and is_harmless_after_them)


def _ending_for(nominees: Sequence[WatchedPod], state: NodeState) -> list[str]:
    """The pods that are ending, and the nominees' blocking pods, which the scheduler evicts one by one."""

    def is_victim_to_be(pod: WatchedPod) -> bool:
        return any(
            nominee.shape.digest in pod.blocks and nominee.priority > pod.priority for nominee in nominees
        )

    return [
        uid for uid, pod in state.pods.items() if pod.terminating or pod.is_preempted or is_victim_to_be(pod)
    ]
