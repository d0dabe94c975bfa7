"""Which pods of one node must have the label of a shape."""

from collections.abc import Sequence

from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.blockers import known_blockers
from topo_updater.webhook.steering.demands import Demand


def pods_to_label(state: NodeState, demand: Demand) -> Sequence[WatchedPod]:
    """A label can get a pod evicted, so there is none wherever the model is in doubt."""
    shape = demand.shape
    if not state.allocatable_takes(shape.requests):
        return ()
    # On a node whose totals are full, the scheduler needs no label. One that is still true stays there all
    # the same, which saves two writes each time that the node fills and drains.
    has_label = any(shape.digest in pod.blocks for pod in state.pods.values())
    is_needed = has_label or state.totals_take(shape.requests) or _may_be_preempted_on(state, demand)
    if not is_needed or not state.refuses(shape):
        return ()
    blockers = known_blockers(state, shape)
    if blockers is None:
        return ()
    return blockers or _our_daemon(state, demand)


def _may_be_preempted_on(state: NodeState, demand: Demand) -> bool:
    if demand.preemptor is None or not state.passes(demand.preemptor):
        return False
    return any(pod.priority < demand.highest_priority for pod in state.pods.values())


def _our_daemon(state: NodeState, demand: Demand) -> Sequence[WatchedPod]:
    """On a node that can never take the shape, our own daemon's pod carries the label.

    The pod is Unschedulable once every node is closed to it, and an autoscaler then launches a node. If that
    is as useless and we closed it too, there would be no end of launches. So while no node has room, a node
    that is younger than the waiting pod stays open. We deny it, until the shelver takes the pod out of play.
    """
    if demand.launched_since is not None and state.watched.created > demand.launched_since:
        return ()
    # The scheduler must never evict the daemon to be rid of its label.
    daemons = [pod for pod in state.pods.values() if pod.is_our_daemon]
    return [daemon for daemon in daemons if daemon.priority >= demand.highest_priority]
