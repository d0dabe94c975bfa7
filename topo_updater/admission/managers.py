"""What kubelet's device, CPU and memory managers do for one container, once its hint is chosen."""

from collections.abc import Set
from itertools import chain

from topo_updater.admission.allocation_state import AllocationState, within
from topo_updater.admission.cpu_assignment import ALIGN_BY_SOCKET
from topo_updater.admission.decision import (
    SMT_ALIGNMENT_ERROR,
    UNEXPECTED_ADMISSION_ERROR,
    Placement,
    Rejection,
    bounded,
)
from topo_updater.admission.hints import MemoryHints, TopologyHint, splits_a_group
from topo_updater.admission.machine_state import MachineState, Zones
from topo_updater.topology.cpus import FULL_PCPUS_ONLY
from topo_updater.topology.requests import Amounts, ContainerRequests
from topo_updater.topology.snapshot import is_memory


def is_device(resource: str) -> bool:
    """Whether a resource that a manager hands out is the device manager's."""
    return resource != "cpu" and not is_memory(resource)


def managed(amounts: Amounts, machine: MachineState, *, pinned: bool) -> dict[str, int]:
    """What the managers allocate of some requests. CPUs and memory are among it only if `pinned`."""
    cpus, fraction = divmod(amounts.get("cpu", 0), 1000)
    return {
        name: amount
        for name, amount in {**amounts, "cpu": 0 if fraction else cpus}.items()
        if amount and name in machine.pools and (pinned or is_device(name))
    }


def allocate(
    machine: MachineState,
    state: AllocationState,
    container: ContainerRequests,
    hint: TopologyHint,
    varied: Set[str],
) -> list[tuple[AllocationState, Placement] | Rejection]:
    """Each state that may follow. kubelet's choices are followed only for the `varied` resources."""
    wanted, init = container.amounts, container.role == "init"
    memory, units = dict[str, int](), dict[str, int]()
    for name, amount in wanted.items():
        (memory if is_memory(name) else units)[name] = amount
    lacking = [name for name, count in units.items() if state.total(name) < count]
    # The managers act in the order devices, CPUs, memory, and the first that fails gives the reason.
    if not any(map(is_device, lacking)) and (cause := _smt_fault(machine, state, units.get("cpu", 0))):
        return [Rejection(SMT_ALIGNMENT_ERROR, container.name, wanted, state, cause)]
    memory_zones = _place_memory(machine, state, memory, hint) if memory else ()
    if lacking or memory_zones is None:
        return [Rejection(UNEXPECTED_ADMISSION_ERROR, container.name, wanted, state)]
    is_bound = memory or any(any(machine.pools[name].size) for name in units)
    state = state.allocate_memory(memory, memory_zones, init=init) if memory else state
    cpus, zones = frozenset[int](), set(hint.zones)
    if "cpu" in units and (topology := machine.cpu_topology):
        cpus = topology.allocate(state.free_cpus | state.reusable_cpus, units.pop("cpu"), hint.zones)
        state = state.allocate_cpus(cpus, topology, init=init)
        if ALIGN_BY_SOCKET in machine.config.options:  # it takes from the whole socket
            zones |= topology.grouped("zone", cpus).keys()
    states = [state]
    for name, count in units.items():
        ways = (one.allocate(name, count, hint.zones, init=init) for one in states)
        states = bounded(chain.from_iterable(ways)) if name in varied else [*map(next, ways)]
    placement = Placement(tuple(sorted(zones)) if hint.zones and hint.preferred and is_bound else (), cpus)
    return [(one, placement) for one in states]


def _smt_fault(machine: MachineState, state: AllocationState, cpus: int) -> str:
    if not (cpus and FULL_PCPUS_ONLY in machine.config.options and machine.cpu_topology):
        return ""
    if cpus % (threads := machine.cpu_topology.average("core")):
        return (
            f"asks for {cpus} CPUs, and {FULL_PCPUS_ONLY} allows only multiples of {threads}, "
            "the threads of a core"
        )
    if cpus > (whole := len(state.free_cpus - machine.beside_reserved)):
        init = (
            ". kubelet does not count the CPUs of the pod's init containers here"
            if state.reusable_cpus
            else ""
        )
        return (
            f"needs {cpus} CPUs under {FULL_PCPUS_ONLY}, "
            f"and the node has {whole} free in cores with no reserved CPU{init}"
        )
    return ""


def _place_memory(
    machine: MachineState, state: AllocationState, wanted: Amounts, hint: TopologyHint
) -> Zones | None:
    """The memory manager widens a choice that is too small, but not from a preferred one to any other."""
    if not hint.zones or any(within(state.free(name), hint.zones) < size for name, size in wanted.items()):
        best = MemoryHints(machine, wanted).widened(state, hint.zones)
        if best is None or (hint.preferred and not best.preferred):
            return None
        hint = best
    return None if len(hint.zones) > 1 and splits_a_group(state, hint.zones) else hint.zones
