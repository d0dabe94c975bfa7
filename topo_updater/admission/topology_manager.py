"""kubelet's Topology Manager, in `cm/topologymanager`: it admits a pod container by container.

Under the scope `container`, each container gets a hint of its own, from what the earlier ones have left
(`containerScope.Admit`). Under the scope `pod`, one hint is made for the pod's peak, and serves all its
containers (`podScope.Admit`). Either way, the managers then allocate for each container in turn, and kubelet
never goes back on a choice.

Where kubelet is free to choose among equal units, the model follows every choice as a branch of its own. It
gives a verdict only if all branches end alike.
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from topo_updater.admission import pod_level, versions
from topo_updater.admission.alignment import refusing_a_split
from topo_updater.admission.allocation_state import AllocationState
from topo_updater.admission.budget import MAX_CONTAINERS, Budget, steps_to_serve
from topo_updater.admission.cpu_topology import BY_UNCORE_CACHE
from topo_updater.admission.decision import (
    MAX_BRANCHES,
    TOPOLOGY_AFFINITY_ERROR,
    UNEXPECTED_ADMISSION_ERROR,
    AdmitResult,
    Placement,
    Rejection,
    TopologyHint,
    UndecidedError,
    bounded,
)
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.managers import allocate, managed
from topo_updater.admission.topology_policy import HintMerger
from topo_updater.admission.unmodelled import OPTIONS_THAT_NEED_CORES, check_is_modelled
from topo_updater.topology.requests import Amounts, ContainerRequests, PodRequests, peak
from topo_updater.topology.snapshot import is_memory

_FRACTIONAL_MEMORY = (
    "asks for memory that is no whole number of bytes, which the memory manager cannot read. "
    "Write it without a fraction, such as 6554Mi for 6.4Gi"
)
_MAX_BRANCHES_WITH_DUPLICATES = 20 * MAX_BRANCHES


class _Branch(NamedTuple):
    """One of the states that kubelet may be in after it has allocated for the earlier containers."""

    state: AllocationState
    pod_hint: TopologyHint | None = None
    """Under the scope `pod`."""
    placements: tuple[Placement, ...] = ()
    """One for each of the earlier containers."""


def admit(requests: PodRequests, machines: Sequence[MachineState], budget: Budget) -> AdmitResult:
    """Predicts what kubelet's managers decide. `machines` are the states that the node may be in.

    Raises UndecidedError unless all possibilities agree.
    """
    outcomes: list[_Branch | Rejection] = []
    for machine in machines:
        outcomes += Admission(requests, machine, budget).outcomes(AllocationState.of(machine))
    branches = [outcome for outcome in outcomes if isinstance(outcome, _Branch)]
    rejections = [outcome for outcome in outcomes if isinstance(outcome, Rejection)]
    if branches and rejections:
        raise _depends_on_unknowns("it")
    if len({rejection.reason for rejection in rejections}) > 1:
        raise _depends_on_unknowns("kubelet refuses it, but the reason")
    if rejections:
        first = min(rejections, key=lambda rejection: (rejection.container, rejection.state.sort_key()))
        return AdmitResult(rejection=first)
    placements = {
        container.name: {branch.placements[index] for branch in branches}
        for index, container in enumerate(requests.containers)
    }
    defers_devices = pod_level.is_allocated_whole(requests, machines[0])
    return AdmitResult(placements=placements, defers_devices=defers_devices)


def _depends_on_unknowns(subject: str) -> UndecidedError:
    return UndecidedError(
        f"{subject} depends on which devices kubelet gives the earlier containers, "
        "or on something that was not read, such as the zone of an unhealthy device or of a reserved CPU"
    )


class Admission:
    """One pod on one machine, in any state. Making one and using it may raise UndecidedError.

    `varied` are the resources whose exact units matter to later pods. kubelet's choices of those are followed
    to the end. Its other choices are followed only while they matter to a later container.
    """

    def __init__(
        self, requests: PodRequests, machine: MachineState, budget: Budget, varied: Set[str] = frozenset()
    ) -> None:
        if len(requests.containers) > MAX_CONTAINERS:
            raise UndecidedError(f"the pod has more than the model's limit of {MAX_CONTAINERS} containers")
        budget.spend(len(requests.containers))
        if requests.must_be_aligned:
            machine = refusing_a_split(machine)
        self._requests = requests
        self._budget = budget
        self._varied = varied

        # Without their gate, the CPU and memory managers pass over a pod that has pod-level resources.
        is_passed_over = bool(requests.pod_level) and not machine.config.pod_level_managers
        self._may_pin = requests.guaranteed and not is_passed_over
        self._containers = [
            _managed_part(container, machine, self._may_pin) for container in requests.containers
        ]
        wanted = {name for container in self._containers for name in container.amounts}
        wanted.update(managed(requests.pod_level, machine, pinned=self._may_pin))
        check_is_modelled(requests, wanted, machine)
        self._machine = machine = _without_unknown_picks(machine)

        self._pod_mergers: list[HintMerger] = []
        self._container_mergers: list[HintMerger] = []
        if machine.config.scope == "pod":
            totals = _possible_pod_totals(self._containers, machine)
            self._pod_mergers = [HintMerger(machine, total) for total in totals]
        else:
            self._container_mergers = [
                HintMerger(machine, container.amounts) for container in self._containers
            ]
        self._varied_by_container = _varied_by_container(self._containers, machine, varied)

    def states_after(self, state: AllocationState) -> list[AllocationState | Rejection]:
        """Each state in which the next pod may find the node, and each way in which this one is refused."""
        return [
            outcome if isinstance(outcome, Rejection) else outcome.state.for_next_pod()
            for outcome in self.outcomes(state)
        ]

    def outcomes(self, state: AllocationState) -> list[_Branch | Rejection]:
        """Each way in which kubelet may serve or refuse the pod."""
        if pod_level.is_allocated_whole(self._requests, self._machine):
            return self._admit_whole(state)
        branches, rejections = self._first_branches(state)
        for index in range(len(self._containers)):
            by_branch = (self._admit_container(index, branch) for branch in branches)
            outcomes = bounded(chain.from_iterable(by_branch), _MAX_BRANCHES_WITH_DUPLICATES)
            rejections += [outcome for outcome in outcomes if isinstance(outcome, Rejection)]
            branches = [outcome for outcome in outcomes if isinstance(outcome, _Branch)]
            if len(branches) > 1:
                branches = bounded(dict.fromkeys(branches))  # different choices often end in one state
        return [*rejections, *branches]

    def _first_branches(self, state: AllocationState) -> tuple[list[_Branch], list[Rejection]]:
        """Under the scope `pod`, the hint is chosen before any container, and may refuse the pod."""
        if not self._pod_mergers:
            return [_Branch(state)], []
        hints = {merger.accepted(state) for merger in self._pod_mergers}
        branches = [_Branch(state, hint) for hint in hints if hint is not None]
        if None in hints:
            return branches, [Rejection(TOPOLOGY_AFFINITY_ERROR, "", peak(self._containers), state)]
        return branches, []

    def _admit_container(self, index: int, branch: _Branch) -> list[_Branch | Rejection]:
        machine = self._machine
        container = self._containers[index]
        state = branch.state
        hint = branch.pod_hint or self._container_mergers[index].accepted(state)
        self._budget.spend(steps_to_serve(container.amounts, hint.zones if hint else (), machine))
        if hint is None:
            return [Rejection(TOPOLOGY_AFFINITY_ERROR, container.name, container.amounts, state)]
        if self._may_pin and (rejection := pod_level.sharing_fault(machine, state, container, hint)):
            return [rejection]
        served = allocate(machine, state, container, hint, self._varied_by_container[index])
        if isinstance(served, Rejection):
            self._budget.spend(1)
            return [served]
        if container.has_fractional_memory:
            return [Rejection(UNEXPECTED_ADMISSION_ERROR, container.name, {}, state, _FRACTIONAL_MEMORY)]
        self._budget.spend(len(served.states))
        placements = (*branch.placements, served.placement)
        return [_Branch(after, branch.pod_hint, placements) for after in served.states]

    def _admit_whole(self, state: AllocationState) -> list[_Branch | Rejection]:
        machine = self._machine
        pod_amounts = managed(self._requests.pod_level, machine, pinned=True)
        self._budget.spend(steps_to_serve(pod_amounts, (), machine) + len(self._containers))
        served = pod_level.admit_whole(self._requests, self._containers, machine, state, self._varied)
        if isinstance(served, Rejection):
            self._budget.spend(1)
            return [served]
        self._budget.spend(len(served.states))
        placements = (served.placement,) * len(self._containers)
        return [_Branch(after, placements=placements) for after in served.states]


def _managed_part(container: ContainerRequests, machine: MachineState, may_pin: bool) -> ContainerRequests:
    amounts = managed(container.amounts, machine, pinned=may_pin and container.guaranteed)
    # The memory manager's `getRequestedResources` fails for such an amount. So it gives no hint, and then
    # refuses the container.
    is_unreadable = container.has_fractional_memory and "memory" in amounts
    if is_unreadable:
        amounts = {name: amount for name, amount in amounts.items() if not is_memory(name)}
    return ContainerRequests(container.name, container.role, amounts, container.guaranteed, is_unreadable)


def _without_unknown_picks(machine: MachineState) -> MachineState:
    """Where this kubelet picks CPUs in a way that we do not know, they are only counted."""
    options = machine.config.options
    if BY_UNCORE_CACHE not in options or versions.PICKS_CPUS_BY_CACHE_AS_MODELLED.holds_in(machine.minor):
        return machine
    if options & OPTIONS_THAT_NEED_CORES:  # their checks cannot go by counts, so the newer way stands in
        return machine
    return replace(machine, cpu_topology=None)


def _possible_pod_totals(containers: Sequence[ContainerRequests], machine: MachineState) -> list[Amounts]:
    """The amounts that the pod's hint is made for.

    The memory manager's `getPodRequestedResources` goes only through the kinds of memory that app containers
    ask for. So it overlooks hugepages that only an init container or a sidecar asks for. A later kubelet
    may have mended that, so both sums are tried for it.
    """
    total = peak(containers)
    in_apps = {name for container in containers if container.role == "app" for name in container.amounts}
    seen_by_kubelet = {name: size for name, size in total.items() if name in in_apps or not is_memory(name)}
    if versions.POD_HINT_OVERLOOKS_INIT_HUGEPAGES.is_certain_in(machine.minor):
        return [seen_by_kubelet]
    return [seen_by_kubelet, total]


def _varied_by_container(
    containers: Sequence[ContainerRequests], machine: MachineState, varied: Set[str]
) -> list[Set[str]]:
    """For each container, the resources of which it matters later which units it gets.

    That is so for `varied`, and for each resource for which a later container gets a hint of its own.
    """
    by_container = [varied] * len(containers)
    if machine.config.scope == "pod" or machine.config.policy == "none":
        return by_container
    for index in reversed(range(len(containers) - 1)):
        by_container[index] = by_container[index + 1] | containers[index + 1].amounts.keys()
    return by_container
