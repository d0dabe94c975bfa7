"""A model of kubelet's Topology Manager.

Where kubelet is free to choose, every choice is followed, and none is guessed.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from topo_updater.admission.allocation_state import AllocationState
from topo_updater.admission.cpu_assignment import ACROSS_CORES, ACROSS_NUMA, ALIGN_BY_SOCKET, BY_UNCORE_CACHE
from topo_updater.admission.decision import (
    MAX_BRANCHES,
    TOPOLOGY_AFFINITY_ERROR,
    AdmitResult,
    Placement,
    Rejection,
    UndecidedError,
    bounded,
)
from topo_updater.admission.hints import MAX_ZONES_COMBINED, PREFER_CLOSEST, TopologyHint, best_hint
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.managers import allocate, managed
from topo_updater.admission.pod_level import admit_whole, is_allocated_whole, sharing_fault
from topo_updater.parsing.text import some
from topo_updater.topology.cpus import FULL_PCPUS_ONLY
from topo_updater.topology.requests import Amounts, ContainerRequests, PodRequests, peak
from topo_updater.topology.snapshot import STRICT_POLICIES, is_memory

_NEED_CORES = {FULL_PCPUS_ONLY, ALIGN_BY_SOCKET}
_MODELLED_OPTIONS = {
    *_NEED_CORES,
    ACROSS_CORES,
    ACROSS_NUMA,
    BY_UNCORE_CACHE,
    PREFER_CLOSEST,
    "strict-cpu-reservation",
}


@dataclass(frozen=True)
class _Branch:
    """One of the states that kubelet may be in after it has allocated for the earlier containers."""

    state: AllocationState
    pod_hint: TopologyHint | None = None
    placements: tuple[Placement, ...] = ()


def admit(requests: PodRequests, machines: Sequence[MachineState]) -> AdmitResult:
    """Predicts what kubelet's managers decide. Raises UndecidedError unless all possibilities agree."""
    outcomes = [
        outcome
        for machine in machines
        for outcome in _outcomes(requests, machine, AllocationState.of(machine))
    ]
    branches = [outcome for outcome in outcomes if isinstance(outcome, _Branch)]
    rejections = [outcome for outcome in outcomes if isinstance(outcome, Rejection)]
    reasons = {one.reason for one in rejections}
    if len(reasons) + bool(branches) > 1:
        raise UndecidedError(
            f"{'it' if branches else 'kubelet refuses it, but the reason'} depends on which devices "
            "kubelet gives "
            "the earlier containers, or on something that was not read, "
            "such as the zone of an unhealthy device"
        )
    if rejections:
        return AdmitResult(min(rejections, key=lambda one: (one.container, sorted(one.state.counts))))
    placements = {
        container.name: {branch.placements[at] for branch in branches}
        for at, container in enumerate(requests.containers)
    }
    return AdmitResult(None, placements, is_allocated_whole(requests, machines[0]))


def states_after(
    requests: PodRequests, machine: MachineState, state: AllocationState, varied: Set[str]
) -> Iterator[AllocationState | Rejection]:
    """Each state in which the next pod may find the node, as far as the `varied` resources go.

    Raises UndecidedError.
    """
    for outcome in _outcomes(requests, machine, state, varied):
        yield outcome if isinstance(outcome, Rejection) else outcome.state.for_next_pod()


def _outcomes(
    requests: PodRequests,
    machine: MachineState,
    state: AllocationState,
    of_later_pods: Set[str] = frozenset(),
) -> Iterator[_Branch | Rejection]:
    # Without their gate, the CPU and memory managers pass over a pod that has pod-level resources.
    may_pin = requests.guaranteed and bool(machine.config.pod_level_managers or not requests.pod_level)
    containers = [
        ContainerRequests(
            one.name,
            one.role,
            managed(one.amounts, machine, pinned=may_pin and one.guaranteed),
            one.guaranteed,
        )
        for one in requests.containers
    ]
    wanted = {name for one in containers for name in one.amounts}
    _check_limits(requests, wanted.union(managed(requests.pod_level, machine, pinned=may_pin)), machine)
    if (
        BY_UNCORE_CACHE in machine.config.options and machine.minor < 34
    ):  # it picked in other ways while alpha
        machine = replace(
            machine, cpu_topology=machine.cpu_topology if _NEED_CORES & machine.config.options else None
        )
    if is_allocated_whole(requests, machine):
        for whole in admit_whole(requests, containers, machine, state, of_later_pods):
            yield (
                whole
                if isinstance(whole, Rejection)
                else _Branch(whole[0], None, (whole[1],) * len(containers))
            )
        return
    branches = {_Branch(state)}
    if machine.config.scope == "pod":
        hints = [_choose(machine, state, total) for total in _pod_totals(containers, machine)]
        if None in hints:
            yield Rejection(TOPOLOGY_AFFINITY_ERROR, "", peak(containers), state)
        branches = {_Branch(state, hint) for hint in hints if hint}
    for index, container in enumerate(containers):
        # Which units it gets matters only where a later container or pod has a hint of its own.
        has_own_hint = machine.config.scope != "pod" and machine.config.policy != "none"
        later = {name for other in containers[index + 1 :] if has_own_hint for name in other.amounts}
        outcomes = bounded(
            (
                outcome
                for branch in branches
                for outcome in _admit_container(machine, branch, container, later | of_later_pods, may_pin)
            ),
            20 * MAX_BRANCHES,
        )
        yield from (outcome for outcome in outcomes if isinstance(outcome, Rejection))
        branches = set(bounded({outcome for outcome in outcomes if isinstance(outcome, _Branch)}))
    yield from branches


def _pod_totals(containers: Sequence[ContainerRequests], machine: MachineState) -> list[Amounts]:
    """Up to 1.36 at least, kubelet overlooks hugepages that only an init container or a sidecar asks for."""
    total = peak(containers)
    in_apps = {name for container in containers if container.role == "app" for name in container.amounts}
    seen = {name: size for name, size in total.items() if name in in_apps or not is_memory(name)}
    return [seen] if machine.minor <= 36 else [seen, total]


def _check_limits(requests: PodRequests, wanted: set[str], machine: MachineState) -> None:
    config = machine.config
    has_new_default = requests.pod_level and machine.minor > 37 and config.pod_level_managers is None
    may_be_fixed = requests.has_lost_its_class and machine.minor > 36
    if (has_new_default or may_be_fixed) and machine.pools.keys() & {"cpu", "memory"}:
        raise UndecidedError(
            "the pod sets pod-level resources, and what this kubelet does with them is not known"
        )
    if (options := config.options - _MODELLED_OPTIONS) and wanted:
        raise UndecidedError(f"kubelet runs with the policy option {some(options)}, which is not modelled")
    if (options := config.options & _NEED_CORES) and "cpu" in wanted and not machine.cpu_topology:
        raise UndecidedError(
            f"kubelet runs with the policy option {some(options)}, and the machine's cores are not known"
        )
    combines = config.policy in ("restricted", "best-effort") or (
        config.policy == "none" and "memory" in wanted
    )
    if wanted and combines and len(machine.zones) > MAX_ZONES_COMBINED:
        raise UndecidedError(f"combinations of more than {MAX_ZONES_COMBINED} zones are not modelled")


def _choose(machine: MachineState, state: AllocationState, wanted: Amounts) -> TopologyHint | None:
    hint = best_hint(machine, state, wanted)
    if machine.config.policy in STRICT_POLICIES and not hint.preferred:
        return None
    has_distances = all(machine.distances.get(zone) for zone in machine.zones)
    if (
        PREFER_CLOSEST in machine.config.options
        and 1 < len(hint.zones) < len(machine.zones)
        and not has_distances
    ):
        raise UndecidedError(
            f"kubelet runs with the policy option {PREFER_CLOSEST}, and the distances are not known"
        )
    return hint


def _admit_container(
    machine: MachineState,
    branch: _Branch,
    container: ContainerRequests,
    varied: Set[str],
    may_pin: bool,
) -> Iterator[_Branch | Rejection]:
    hint = branch.pod_hint or _choose(machine, branch.state, container.amounts)
    if hint is None:
        yield Rejection(TOPOLOGY_AFFINITY_ERROR, container.name, container.amounts, branch.state)
        return
    if may_pin and (rejection := sharing_fault(machine, branch.state, container, hint)):
        yield rejection
        return
    for outcome in allocate(machine, branch.state, container, hint, varied):
        if isinstance(outcome, Rejection):
            yield outcome
        else:
            yield _Branch(outcome[0], branch.pod_hint, (*branch.placements, outcome[1]))
