"""How many more pods of one kind a node takes: kubelet's managers and the Node's totals together."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from topo_updater.admission.budget import COUNTING_STEPS, Budget
from topo_updater.admission.causes import cause_of, short_resources
from topo_updater.admission.decision import Rejection, UndecidedError, bounded
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.node_view import NO_USAGE, NodeView
from topo_updater.admission.pod_level import is_allocated_whole
from topo_updater.admission.prediction import dra_doubt, requests_for_kubelet, served_by_dra
from topo_updater.admission.repetition import Repetition, admit_repeatedly, states_with
from topo_updater.parsing.text import printable, some
from topo_updater.topology.requests import PodRequests

_MAX_MACHINE_STATES = 32


class Headroom(NamedTuple):
    """How many more equal pods are certain to be admitted."""

    pods: int | None
    """The count is None if not even the first pod can be decided."""
    limit: str
    """What stops the next one."""


def headrooms(
    kinds: Sequence[PodRequests], node: NodeView, bound: Iterable[PodRequests] = (), most: int | None = None
) -> list[Headroom]:
    """The headroom for each kind of pod, as if no pod of the other kinds came.

    `bound` are the pods that have this node and are not in kubelet's List yet. They are admitted first.
    Counting stops at `most`.
    """
    if not kinds:
        return []
    try:
        room = _Room(kinds, node, bound)
    except UndecidedError as error:
        return [Headroom(None, str(error))] * len(kinds)
    return _count_within_budget(room, kinds, most)


def _count_within_budget(room: "_Room", kinds: Sequence[PodRequests], most: int | None) -> list[Headroom]:
    """Shares the model's limit of steps among the kinds, so that a hard kind takes nothing from the others.

    Each kind first gets an equal share. The steps that are left after that are divided among the kinds that
    ran out, and those are counted again from the start if they get more than before.
    """
    first_share = COUNTING_STEPS // len(kinds)
    counts = []
    ran_out = []
    unspent = 0
    for index, requests in enumerate(kinds):
        budget = Budget(first_share)
        counts.append(room.headroom(requests, most, budget))
        if budget.left < 0:
            ran_out.append(index)
        else:
            unspent += budget.left

    second_share = unspent // len(ran_out) if ran_out else 0
    if second_share > first_share:
        for index in ran_out:
            counts[index] = room.headroom(kinds[index], most, Budget(second_share))
    return counts


class _Room:
    """What a node has left once kubelet has decided on the bound pods. Making one raises UndecidedError."""

    def __init__(self, kinds: Sequence[PodRequests], node: NodeView, bound: Iterable[PodRequests]) -> None:
        self._node = node
        if node.unknown:
            raise UndecidedError(node.unknown)
        if node.allocatable is None or node.requested is None:
            raise UndecidedError("the Node was not read")
        waiting = [self._as_kubelet_sees(requests) for requests in bound]
        wanted = {name for requests in (*kinds, *waiting) for name in requests.total()}
        self._machines = bounded(node.machines(wanted), _MAX_MACHINE_STATES)
        budget = Budget(COUNTING_STEPS)
        self._states_by_machine = [states_with(machine, waiting, budget) for machine in self._machines]
        self._unrequested = _unrequested(node, waiting)

    def headroom(self, requests: PodRequests, most: int | None, budget: Budget) -> Headroom:
        """The lower of what the Node's totals and what the managers allow, and at most `most`."""
        try:
            requests = self._as_kubelet_sees(requests)
            by_totals, limit_of_totals = self._by_totals(requests)
        except UndecidedError as error:
            return Headroom(None, str(error))
        # One more than the totals allow, so that a zone is named wherever it is the limit too.
        tries = by_totals + 1 if most is None else min(most, by_totals + 1)
        repetition, machine = self._by_managers(requests, tries, budget)
        if isinstance(repetition.stop, Rejection):
            return Headroom(repetition.admitted, _cause(repetition.stop, requests, machine))
        if repetition.admitted >= by_totals:
            return Headroom(by_totals, limit_of_totals)
        if isinstance(repetition.stop, UndecidedError):
            return Headroom(repetition.admitted or None, str(repetition.stop))
        return Headroom(repetition.admitted, "")  # the caller wanted no more

    def _as_kubelet_sees(self, requests: PodRequests) -> PodRequests:
        return requests_for_kubelet(requests, self._node, served_by_dra(requests, self._node))

    def _by_managers(
        self, requests: PodRequests, tries: int, budget: Budget
    ) -> tuple[Repetition, MachineState]:
        """The lowest count on any of the machines that the node may be, and that machine."""
        repetitions = [
            admit_repeatedly(requests, machine, states, tries, budget)
            for machine, states in zip(self._machines, self._states_by_machine, strict=True)
        ]
        lowest = min(repetitions, key=lambda repetition: repetition.admitted)
        return lowest, self._machines[repetitions.index(lowest)]

    def _by_totals(self, requests: PodRequests) -> tuple[int, str]:
        """How many such pods the Node's allocatable takes, and what stops the next."""
        node = self._node
        wanted = {**requests.total(), "pods": 1}
        # The device manager decides on a plugin's resource, and the Node may be ten seconds behind it.
        if not is_allocated_whole(requests, self._machines[0]):
            wanted = {name: amount for name, amount in wanted.items() if name not in node.plugin_resources}
        if absent := node.absent_resources(wanted):
            if doubt := dra_doubt(absent, node):
                raise UndecidedError(doubt)
            return 0, f"the Node has no {some(absent)}"
        pods_by_resource = {
            name: max(0, self._unrequested[name]) // amount for name, amount in wanted.items()
        }
        scarcest = min(sorted(pods_by_resource), key=lambda name: pods_by_resource[name])
        limit = f"the Node's allocatable {printable(scarcest, 80)} would be exceeded"
        return pods_by_resource[scarcest], limit


def _unrequested(node: NodeView, waiting: Sequence[PodRequests]) -> Counter[str]:
    """The Node's allocatable, less the requests of its pods and of those that wait for admission."""
    unrequested = Counter(node.allocatable)
    unrequested.subtract(node.requested)
    for requests in (*(pod.requests for pod in node.pods), *(requests.total() for requests in waiting)):
        unrequested.subtract({**requests, "pods": 1})
    return unrequested


def _cause(rejection: Rejection, requests: PodRequests, machine: MachineState) -> str:
    short = list(short_resources(rejection, machine, NO_USAGE))
    cause = cause_of(rejection, requests, machine, short)
    if not short:
        return cause
    return f"{cause} (short: {some({shortage.resource for shortage in short})})"
