"""A shape's blocking pods on one node. `fleet.in_the_way` has the search, and this asks it the question."""

from collections.abc import Collection, Iterable, Sequence

from topo_updater.admission.budget import COUNTING_STEPS, Budget
from topo_updater.admission.decision import UndecidedError
from topo_updater.admission.shape import Shape
from topo_updater.fleet.in_the_way import Question, pods_in_the_way
from topo_updater.fleet.pod import repel_each_other
from topo_updater.webhook.state.answers import Blockers
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.state.protection import Protection

Uids = frozenset[str]


def lead_preemptor(state: NodeState, preemptors: Iterable[WatchedPod], shape: Shape) -> WatchedPod | None:
    """The waiting pod for which the shape's labels on this node are chosen, since all its pods share them.

    A pod that has tried to preempt here comes first. Any other may be kept away by a filter that we do not
    know. Every replica makes the same choice.
    """
    claimants = [pod for pod in state.claimants if pod.has_term and pod.shape == shape]
    others = sorted(preemptors, key=lambda pod: (-pod.priority, pod.uid))
    return next(filter(state.is_open_to_preemption_by, (*claimants, *others)), None)


def blocking_pods(
    state: NodeState, shape: Shape, preemptor: WatchedPod | None, protection: Protection
) -> Uids | None:
    """The short UIDs of the holders whose end lets the shape in, or None if the model cannot tell.

    The set is empty if kubelet admits the shape now, and if the end of no pod that we may label helps.
    """
    if not state.zones_decide(shape):
        return frozenset()
    if preemptor:
        # The scheduler makes room for the nominees too. If the zones cannot take all, it is the lead's turn.
        ahead = state.nominees_ahead_of(preemptor)
        if ahead and (victims := victims_for(state, [*ahead, preemptor], protection)):
            return victims
        if victims := victims_for(state, [preemptor], protection):
            return victims
    if not state.refuses(shape):
        return frozenset()
    return _for_zones(state, [shape], preemptor, protection)


def victims_for(state: NodeState, group: Sequence[WatchedPod], protection: Protection) -> Uids | None:
    """The holders that the group's last pod should evict, so that the zones and the totals take the group.

    The set is empty if the zones take the group now. The result is None if no such holders are known.
    """
    shapes = [pod.shape for pod in group]
    preemptor = group[-1]
    if len(group) == 1 and not state.refuses(shapes[0]):
        return frozenset() if state.is_certain_to_admit(shapes) else None
    if len(group) > 1 and state.is_certain_to_admit(shapes):
        return frozenset()

    def are_outranked(uids: Uids | None) -> bool:
        return bool(uids) and all(state.pods[uid].priority < preemptor.priority for uid in uids or ())

    for_zones = _for_zones(state, shapes, preemptor, protection)
    if for_zones is None or not are_outranked(for_zones):
        return None
    if state.totals_take(group, for_zones):
        return for_zones
    # The totals need further victims, and those may make some of these needless.
    for_both = _search(state, shapes, preemptor, protection, totals_of=group)
    if for_both is None or not are_outranked(for_both):
        return for_zones
    return for_both.intersection(state.published.holdings)


def never_takes(state: NodeState, shape: Shape) -> bool:
    """Whether kubelet refuses the shape even beside only the pods that stay on every node."""
    movable = [uid for uid, pod in state.pods.items() if not pod.stays_on_node]
    return state.refuses(shape) and state.refuses_without(shape, movable)


def _repelled(pods: Iterable[WatchedPod], preemptor: WatchedPod) -> Uids:
    """Those of the pods that the scheduler evicts because of an anti-affinity, whatever we label."""
    return frozenset(pod.short_uid for pod in pods if repel_each_other(preemptor, pod))


def _for_zones(
    state: NodeState, shapes: Sequence[Shape], preemptor: WatchedPod | None, protection: Protection
) -> Uids | None:
    """`_search` for the zones alone. It searches again only if the result may differ."""
    shape = shapes[-1]
    holders = _holders(state)
    labelled = frozenset(pod.short_uid for pod in holders if shape.digest in pod.blocks)
    inputs = (
        tuple(shapes[:-1]),
        preemptor and (preemptor.priority, _repelled(holders, preemptor)),
        protection.spared_uids(holders),
        tuple(protection.budgets.coverage(holders).items()),
    )
    known = state.answers.blockers_of(shape)
    # The search prefers labelled pods. So if just those that it has found are labelled, it finds them again.
    if known is None or known.inputs != inputs or labelled not in (known.labelled, known.found):
        known = Blockers(inputs, labelled, _search(state, shapes, preemptor, protection))
        state.answers.note_blockers(shape, known)
    return known.found


def _search(
    state: NodeState,
    shapes: Sequence[Shape],
    preemptor: WatchedPod | None,
    protection: Protection,
    totals_of: Sequence[WatchedPod] = (),
) -> Uids | None:
    """The pods in the way of the last shape, which comes after the others. None if the model cannot tell."""
    budget = Budget(COUNTING_STEPS)
    has_met_doubt = False

    def zones_admit(ended: Uids) -> bool:
        nonlocal has_met_doubt
        try:
            return state.admits_all(shapes, ended, budget)
        except UndecidedError:
            has_met_doubt = True
            return False

    pods = state.pods.values() if totals_of else _holders(state)
    question = Question(
        shape=shapes[-1],
        priority=preemptor.priority if preemptor else None,
        repelled=_repelled(pods, preemptor) if preemptor else (),
        pods=pods,
        holdings=state.published.holdings,
        coverage=protection.budgets.coverage(pods),
        zones_admit=zones_admit,
        totals_take=lambda ended: not totals_of or state.totals_take(totals_of, ended),
    )
    # We label only holders. The scheduler itself takes any other pod that the totals need, spared or not.
    found = pods_in_the_way(question, protection.spared_uids(_holders(state)))
    if budget.left < 0 or (has_met_doubt and not found):
        return None
    return frozenset(pod.short_uid for pod in found)


def _holders(state: NodeState) -> Collection[WatchedPod]:
    return [state.pods[uid] for uid in state.published.holdings if uid in state.pods]
