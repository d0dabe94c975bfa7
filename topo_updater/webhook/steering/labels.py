"""Which pods of one node must have the label of a shape."""

from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.protection import Protection
from topo_updater.webhook.steering.blockers import Uids, blocking_pods, lead_preemptor, never_takes
from topo_updater.webhook.steering.demand import Demand


def pods_to_label(state: NodeState, demand: Demand, protection: Protection) -> Uids:
    """The pods' short UIDs."""
    return _in_the_way(state, demand, protection) | _victims_that_wake_a_nominee(state, demand)


def _victims_that_wake_a_nominee(state: NodeState, demand: Demand) -> Uids:
    """A victim keeps its label to its end, although kubelet frees what it holds a little sooner.

    The scheduler can overlook the label's removal for a pod that has just preempted. The end of a victim
    without the label then does not wake that pod either.
    """
    if not any(pod.shape == demand.shape for pod in state.nominees):
        return frozenset()
    return state.labelled_uids(demand.shape.digest) & state.preempted_uids()


def _in_the_way(state: NodeState, demand: Demand, protection: Protection) -> Uids:
    """A label can get a pod evicted, so there is none where the model is in doubt."""
    shape = demand.shape
    if not (state.has_own_hostname and state.allocatable_takes(shape.requests) and state.zones_decide(shape)):
        return frozenset()
    labelled = state.labelled_uids(shape.digest)
    preemptor = lead_preemptor(state, demand.preemptors, shape)
    if demand.is_inherited and not labelled:
        return frozenset()
    # On a node whose totals are full, the scheduler needs a label only to choose its victims.
    is_preempted_on = any(map(state.is_open_to_preemption_by, demand.preempting))
    is_needed = is_preempted_on or state.totals_take_requests(shape.requests)
    if not (is_needed or labelled):
        return frozenset()

    blockers = blocking_pods(state, shape, preemptor, protection)
    if blockers is None:
        return frozenset()
    # A closed node takes no preemptor, which may well outrank the pods that refuse our label.
    hides_victims = preemptor and any(uid in protection.unlabellable for uid in state.published.holdings)
    # cluster-autoscaler copies a node's DaemonSet pods into its template, where that label stops the group.
    if not blockers and (is_needed or preemptor) and state.refuses(shape) and not hides_victims:
        blockers = frozenset(uid for uid in _our_daemon(state, demand) if uid not in protection.unlabellable)
    # A label that is still true stays on a full node, which saves two writes each time that the node fills
    # and drains. Where a pod could preempt, the other replica may know of a need that we do not.
    return blockers if is_needed or preemptor else blockers & labelled


def _our_daemon(state: NodeState, demand: Demand) -> Uids:
    """Where no pod that we may label is in the way, our own daemon's pod closes the node.

    The pod is Unschedulable once every node is closed to it, and an autoscaler then launches a node. If that
    can never take the pod and we closed it too, there would be no end of launches. So while no node has room,
    such a node stays open if it is younger than the pod. We deny it, until the shelver takes the pod out of
    play.
    """
    is_launched = demand.launched_since is not None and state.node.created > demand.launched_since
    if is_launched and never_takes(state, demand.shape):
        return frozenset()
    # The scheduler must never evict the daemon to be rid of its label.
    return frozenset(
        uid
        for uid, pod in state.pods.items()
        if pod.is_our_daemon and pod.priority >= demand.highest_priority
    )
