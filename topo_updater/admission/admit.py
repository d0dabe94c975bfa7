"""A model of kubelet's Topology Manager and its hint providers.

Where kubelet is free to choose, every choice is followed, and none is guessed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TypeVar

from topo_updater.admission.allocation_state import AllocationState, within
from topo_updater.admission.hints import (
    MAX_ZONES_COMBINED,
    TopologyHint,
    best_hint,
    hint_order,
    memory_hints,
    splits_a_group,
)
from topo_updater.admission.machine_state import MachineState, Zones
from topo_updater.parsing.text import some
from topo_updater.topology.requests import Amounts, ContainerRequests, PodRequests, peak
from topo_updater.topology.snapshot import STRICT_POLICIES, is_memory

TOPOLOGY_AFFINITY_ERROR = "TopologyAffinityError"
UNEXPECTED_ADMISSION_ERROR = "UnexpectedAdmissionError"
_T = TypeVar("_T")
_MAX_BRANCHES = 2000
_CLOSEST = "prefer-closest-numa-nodes"
_MODELLED_OPTIONS = {
    _CLOSEST,  # for as long as one zone serves
    "distribute-cpus-across-cores",
    "distribute-cpus-across-numa",
    "prefer-align-cpus-by-uncorecache",
    "strict-cpu-reservation",
}


class UndecidedError(Exception):
    """Says why kubelet's decision cannot be predicted."""


@dataclass(frozen=True)
class Rejection:
    """Why kubelet refuses a pod, and at which container."""

    reason: str
    container: str
    """Empty for the pod as a whole."""
    wanted: Amounts
    state: AllocationState
    """What was left at that point."""


@dataclass(frozen=True)
class AdmitResult:
    """kubelet's decision on a pod: a rejection, or else the zones of its containers."""

    rejection: Rejection | None = None
    zones: dict[str, set[Zones]] = field(default_factory=dict)
    """Per container, the sets of zones that it may be aligned to. The empty set stands for no alignment."""


@dataclass(frozen=True)
class _Branch:
    """One of the states that kubelet may be in after it has allocated for the earlier containers."""

    state: AllocationState
    pod_hint: TopologyHint | None = None
    zones: tuple[Zones, ...] = ()


def admit(requests: PodRequests, machines: Iterable[MachineState]) -> AdmitResult:
    """Predicts whether kubelet admits the pod. Raises UndecidedError unless all possibilities agree."""
    outcomes = [outcome for machine in _bounded(machines, 100) for outcome in _outcomes(requests, machine)]
    branches = [outcome for outcome in outcomes if isinstance(outcome, _Branch)]
    rejections = [outcome for outcome in outcomes if isinstance(outcome, Rejection)]
    if branches and rejections:
        raise UndecidedError(
            "it depends on which CPUs or devices kubelet gives the earlier containers, "
            "or on the zone of an unhealthy device"
        )
    if rejections:
        return AdmitResult(
            min(rejections, key=lambda one: (one.container, one.reason, sorted(one.state.counts)))
        )
    return AdmitResult(
        None,
        {
            container.name: {branch.zones[at] for branch in branches}
            for at, container in enumerate(requests.containers)
        },
    )


def _outcomes(requests: PodRequests, machine: MachineState) -> Iterator[_Branch | Rejection]:
    containers = [
        replace(container, amounts=_managed(container.amounts, requests, machine))
        for container in requests.containers
    ]
    _check_limits(requests, containers, machine)
    state = AllocationState.of(machine)
    branches = {_Branch(state)}
    if machine.config.scope == "pod":
        total = peak(containers)
        # Some kubelet versions overlook hugepages that only an init container or a sidecar asks for.
        in_apps = {name for container in containers if container.role == "app" for name in container.amounts}
        seen = {name: size for name, size in total.items() if name in in_apps or not is_memory(name)}
        hints = [_choose(machine, state, wanted) for wanted in (total, seen)]
        if None in hints:
            yield Rejection(TOPOLOGY_AFFINITY_ERROR, "", total, state)
        branches = {_Branch(state, hint) for hint in hints if hint}
    for index, container in enumerate(containers):
        later = {name for other in containers[index + 1 :] for name in other.amounts}
        outcomes = _bounded(
            (outcome for branch in branches for outcome in _allocate(machine, branch, container, later)),
            20 * _MAX_BRANCHES,
        )
        yield from (outcome for outcome in outcomes if isinstance(outcome, Rejection))
        branches = set(
            _bounded({outcome for outcome in outcomes if isinstance(outcome, _Branch)}, _MAX_BRANCHES)
        )
    yield from branches


def _managed(amounts: Amounts, requests: PodRequests, machine: MachineState) -> dict[str, int]:
    """What kubelet's managers allocate. Only a Guaranteed pod gets whole CPUs and pinned memory."""
    managed = {
        name: amount
        for name, amount in amounts.items()
        if name in machine.pools and name != "cpu" and (requests.guaranteed or not is_memory(name))
    }
    cpus, fraction = divmod(amounts.get("cpu", 0), 1000)
    exclusive = requests.guaranteed and cpus and not fraction and "cpu" in machine.pools
    return {"cpu": cpus, **managed} if exclusive else managed


def _check_limits(requests: PodRequests, containers: list[ContainerRequests], machine: MachineState) -> None:
    wanted, config = peak(containers), machine.config
    if requests.pod_level and ("cpu" in machine.pools or "memory" in machine.pools):
        raise UndecidedError(
            "the pod sets pod-level resources, which each kubelet version treats differently"
        )
    options = config.options - _MODELLED_OPTIONS
    if "cpu" not in wanted:
        options -= {"full-pcpus-only", "align-by-socket"}
    if options and wanted:
        raise UndecidedError(f"kubelet runs with the policy option {some(options)}, which is not modelled")
    combines = config.policy in ("restricted", "best-effort") or (
        config.policy == "none" and "memory" in wanted
    )
    if wanted and combines and len(machine.zones) > MAX_ZONES_COMBINED:
        raise UndecidedError(f"combinations of more than {MAX_ZONES_COMBINED} zones are not modelled")


def _choose(machine: MachineState, state: AllocationState, wanted: Amounts) -> TopologyHint | None:
    hint = best_hint(machine, state, wanted)
    if machine.config.policy in STRICT_POLICIES and not hint.preferred:
        return None
    if _CLOSEST in machine.config.options and 1 < len(hint.zones) < len(machine.zones):
        raise UndecidedError(f"the pod spans zones, and the policy option {_CLOSEST} is not modelled")
    return hint


def _allocate(
    machine: MachineState, branch: _Branch, container: ContainerRequests, wanted_later: set[str]
) -> Iterator[_Branch | Rejection]:
    hint = branch.pod_hint or _choose(machine, branch.state, container.amounts)
    if hint is None:
        yield Rejection(TOPOLOGY_AFFINITY_ERROR, container.name, container.amounts, branch.state)
        return
    memory = {name: size for name, size in container.amounts.items() if is_memory(name)}
    units = {name: count for name, count in container.amounts.items() if name not in memory}
    memory_zones = _place_memory(machine, branch.state, memory, hint) if memory else ()
    if memory_zones is None or any(
        branch.state.usable(name).total() < count for name, count in units.items()
    ):
        yield Rejection(UNEXPECTED_ADMISSION_ERROR, container.name, container.amounts, branch.state)
        return
    init = container.role == "init"
    states = [branch.state.allocate_memory(memory, memory_zones, init=init) if memory else branch.state]
    for name, count in units.items():
        matters = name in wanted_later and not branch.pod_hint and machine.config.policy != "none"
        taken = (
            islice(state.allocate(name, count, hint.zones, init=init), None if matters else 1)
            for state in states
        )
        states = _bounded((state for options in taken for state in options), _MAX_BRANCHES)
    bound = memory or any(any(machine.pools[name].size) for name in units)
    zones = hint.zones if hint.preferred and bound else ()
    yield from (_Branch(state, branch.pod_hint, (*branch.zones, zones)) for state in states)


def _place_memory(
    machine: MachineState, state: AllocationState, wanted: Amounts, hint: TopologyHint
) -> Zones | None:
    """The memory manager widens a choice that is too small, but not from a preferred one to any other."""
    if not hint.zones or any(within(state.free(name), hint.zones) < size for name, size in wanted.items()):
        wider = (one for one in memory_hints(machine, state, wanted) if set(hint.zones) <= set(one.zones))
        best = min(wider, key=lambda one: (not one.preferred, hint_order(one.zones)), default=None)
        if best is None or (hint.preferred and not best.preferred):
            return None
        hint = best
    return None if len(hint.zones) > 1 and splits_a_group(state, hint.zones) else hint.zones


def _bounded(items: Iterable[_T], limit: int) -> list[_T]:
    listed = list(islice(items, limit + 1))
    if len(listed) > limit:
        raise UndecidedError("kubelet has too many ways to serve the earlier containers to follow them all")
    return listed
