"""How many more pods of one kind a node takes: kubelet's managers and the Node's totals together."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from topo_updater.admission.causes import cause_of, short_resources
from topo_updater.admission.decision import Rejection, UndecidedError, bounded
from topo_updater.admission.machine_state import MachineState, possible_machine_states
from topo_updater.admission.pod_level import is_allocated_whole
from topo_updater.admission.prediction import requests_for_kubelet, served_by_dra, usage_for_kubelet
from topo_updater.admission.repetition import admit_repeatedly, states_with
from topo_updater.admission.totals import allocatable_of, is_plugin_resource
from topo_updater.parsing.text import printable, some
from topo_updater.topology.requests import PodRequests, is_extended
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import Pod, Snapshot
from topo_updater.topology.static_pods import identified_pods

_MAX_MACHINE_STATES = 32


class Headroom(NamedTuple):
    """How many more equal pods are certain to be admitted."""

    pods: int | None
    """None if not even the first can be decided."""
    limit: str
    """What stops the next one."""


def headrooms(
    kinds: Sequence[PodRequests], snapshot: Snapshot, bound: Iterable[PodRequests] = ()
) -> list[Headroom]:
    """One for each kind of pod, on its own. kubelet first decides on the `bound` pods, which List lacks."""
    try:
        node = _Node(kinds, snapshot, bound)
    except UndecidedError as error:
        return [Headroom(None, str(error))] * len(kinds)
    return [*map(node.headroom, kinds)]


class _Node:
    """What the counts for all kinds of pod share. Making one raises UndecidedError."""

    def __init__(
        self, kinds: Sequence[PodRequests], snapshot: Snapshot, bound: Iterable[PodRequests]
    ) -> None:
        self._snapshot = snapshot
        self._as_seen(PodRequests((), False))
        if snapshot.node_allocatable is None:
            raise UndecidedError("the Node was not read")
        waiting = [*map(self._as_seen, bound)]
        # Most pods hold nothing of their own, and count only towards the totals.
        holders = replace(
            snapshot, pods=tuple(pod for pod in identified_pods(snapshot) if _may_hold(pod, snapshot))
        )
        self._usage = replace(usage_for_kubelet(holders, Rules()), allocations=())
        wanted = {name for requests in (*kinds, *waiting) for name in requests.total()}
        machines = bounded(possible_machine_states(holders, self._usage, wanted), _MAX_MACHINE_STATES)
        self._starts = [(machine, states_with(machine, waiting)) for machine in machines]
        listed = [pod.requests for pod in identified_pods(snapshot) if not pod.finished]
        self._left = Counter(allocatable_of(snapshot))
        for amounts in (*listed, *(requests.total() for requests in waiting)):
            self._left.subtract(amounts)
        self._left["pods"] -= len(listed) + len(waiting)

    def headroom(self, requests: PodRequests) -> Headroom:
        try:
            requests = self._as_seen(requests)
            by_totals = self._by_totals(requests)
        except UndecidedError as error:
            return Headroom(None, str(error))
        # One more than the totals allow, so that a zone is named wherever it is the limit too.
        most = (by_totals.pods or 0) + 1
        counts = [(admit_repeatedly(requests, *start, most), start[0]) for start in self._starts]
        (admitted, stop), machine = min(counts, key=lambda one: one[0].admitted)
        if isinstance(stop, Rejection):
            return Headroom(admitted, self._cause(stop, requests, machine))
        return Headroom(admitted or None, str(stop)) if admitted < most - 1 else by_totals

    def _as_seen(self, requests: PodRequests) -> PodRequests:
        return requests_for_kubelet(requests, self._snapshot, served_by_dra(requests, self._snapshot))

    def _by_totals(self, requests: PodRequests) -> Headroom:
        snapshot, wanted = self._snapshot, {**requests.total(), "pods": 1}
        if not is_allocated_whole(
            requests, self._starts[0][0]
        ):  # the device manager decides, and is never late
            wanted = {name: n for name, n in wanted.items() if not is_plugin_resource(name, snapshot)}
        if lacking := {name for name in wanted if is_extended(name)} - allocatable_of(snapshot).keys():
            if not snapshot.dra.is_complete:
                raise UndecidedError(f"DRA may serve {some(lacking)}, and its objects were not read")
            return Headroom(0, f"the Node has no {some(lacking)}")
        pods, name = min((max(0, self._left[name]) // amount, name) for name, amount in wanted.items())
        return Headroom(pods, f"the Node's allocatable {printable(name, 80)} would be exceeded")

    def _cause(self, rejection: Rejection, requests: PodRequests, machine: MachineState) -> str:
        short = [] if rejection.cause else list(short_resources(rejection, machine, self._usage))
        names = some({one.resource for one in short})
        return cause_of(rejection, requests, machine, short) + (names and f" (short: {names})")


def _may_hold(pod: Pod, snapshot: Snapshot) -> bool:
    state = snapshot.state
    in_state = any(pod.uid in (held or ()) for held in (state.cpus, state.devices, state.memory))
    return in_state or any(one.cpus or one.devices or one.memory for one in pod.all_resources)
