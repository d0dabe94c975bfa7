"""Whether a node has room for a waiting pod."""

from collections.abc import Sequence
from itertools import takewhile

from topo_updater.fleet.pod import repel_each_other
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.pod import WatchedPod


def may_have_room(reading: Reading, pod: WatchedPod) -> bool:
    """Whether the node is open to a waiting pod, and kubelet is not known to refuse it."""
    assert reading.totals
    if not reading.totals.is_open_to(pod):
        return False
    state = reading.expected_state
    return not (state and state.refuses_without(pod.shape, state.ended_holders()))


def has_room(reading: Reading, pod: WatchedPod, unseen_nominees: Sequence[WatchedPod] = ()) -> bool:
    """Whether the scheduler and kubelet would take the pod, after all pods that are on their way there."""
    assert pod.waiting
    state = reading.state
    if state is None or not state.passes(pod.waiting.filters) or state.repels(pod):
        return False
    nominees = state.nominees
    if pod.nominated_node == state.name:  # of two for which there is room only once, the first one stays
        nominees = list(takewhile(lambda nominee: nominee.uid != pod.uid, nominees))
    coming = (*(reading.arriving or ()), *nominees, *reading.former_nominees, *unseen_nominees)
    others = {other.uid: other for other in coming if other.uid != pod.uid}.values()
    others_with_room = [other for other in others if not state.refuses_when_empty(other.shape)]
    if any(repel_each_other(pod, other) for other in others_with_room):
        return False
    group = [*others_with_room, pod]
    if not state.totals_take([member for member in group if not member.node_name]):
        return False
    shapes = [member.shape for member in group]
    ended = state.ended_holders() | {member.short_uid for member in group}  # so that none counts twice
    return state.admits_in_any_order(shapes, ended) or state.is_certain_to_admit(shapes, ended)


def has_room_for_one(reading: Reading, pod: WatchedPod) -> bool:
    """`may_have_room`, on a node whose zones are known. It leaves out the pods that are on their way."""
    return reading.state is not None and may_have_room(reading, pod)
