"""Admission of a pod with pod-level resources, under the gate PodLevelResourceManagers.

Under the scope `pod`, the pod takes its CPUs and memory at once. Guaranteed containers get a part, and the
others share the rest. Otherwise the Guaranteed containers are served one by one, as in any pod.
"""

from collections import Counter
from collections.abc import Sequence, Set

from topo_updater.admission.allocation_state import AllocationState
from topo_updater.admission.decision import (
    EMPTY_POD_SHARED_POOL_ERROR,
    TOPOLOGY_AFFINITY_ERROR,
    UNEXPECTED_ADMISSION_ERROR,
    Placement,
    Rejection,
    UndecidedError,
)
from topo_updater.admission.hints import Hints, TopologyHint, splits_a_group
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.managers import allocate, is_device, managed
from topo_updater.topology.requests import ContainerRequests, PodRequests, peak
from topo_updater.topology.snapshot import STRICT_POLICIES


def is_allocated_whole(requests: PodRequests, machine: MachineState) -> bool:
    """Whether the pod takes its CPUs and memory at once."""
    config = machine.config
    return (
        bool(requests.pod_level and config.pod_level_managers)
        and config.scope == "pod"
        and config.policy != "none"
    )


def admit_whole(
    requests: PodRequests,
    containers: Sequence[ContainerRequests],
    machine: MachineState,
    state: AllocationState,
    varied: Set[str],
) -> list[tuple[AllocationState, Placement] | Rejection]:
    """Each state that may follow. `containers` have what the managers would allocate to each."""
    pool = managed(requests.pod_level, machine, pinned=requests.guaranteed)
    devices = {name: count for name, count in peak(containers).items() if is_device(name)}
    wanted, hint = pool | devices, Hints(machine, pool | devices).best(state)
    used_up = [name for name, size in pool.items() if _leaves_nothing(containers, name, size)]
    cause = (
        used_up and f"gives all its {used_up[0]} to Guaranteed containers, which leaves none for the others"
    )
    if machine.config.policy in STRICT_POLICIES and (used_up or not hint.preferred):
        return [Rejection(TOPOLOGY_AFFINITY_ERROR, "", wanted, state, cause or "")]
    if machine.minor > 36 and any(state.total(name) < count for name, count in devices.items()):
        raise UndecidedError("a device is short, and when kubelet notices that is known only for 1.36")
    # The CPU manager is done before the memory manager looks at the pod.
    taken = {
        name: size for name, size in pool.items() if not used_up or (name == "cpu" and name not in used_up)
    }
    outcomes = allocate(machine, state, ContainerRequests("", "app", taken), hint, varied)
    served = [one for one in outcomes if not isinstance(one, Rejection)]
    if not served:
        return outcomes
    if cause:
        return [Rejection(EMPTY_POD_SHARED_POOL_ERROR, "", wanted, state, cause)]
    is_bound = hint.preferred and any(any(machine.pools[name].size) for name in devices)
    placement = Placement(served[0][1].zones or (hint.zones if is_bound else ()))
    # The devices are taken later, as the containers start, and so cannot refuse the pod here.
    there = Counter(devices) & Counter({name: state.total(name) for name in devices})
    return [
        (after[0], placement)
        for before, _ in served
        for after in allocate(machine, before, ContainerRequests("", "app", there), hint, varied)
        if not isinstance(after, Rejection)
    ]


def sharing_fault(
    machine: MachineState, state: AllocationState, container: ContainerRequests, hint: TopologyHint
) -> Rejection | None:
    """The memory manager of 1.36 also places a container that is not Guaranteed, and can fail at that."""
    if container.guaranteed or "memory" not in machine.pools:
        return None
    has_no_affinity = not hint.zones or (machine.config.policy, len(machine.zones)) == ("single-numa-node", 1)
    if not (has_no_affinity or (len(hint.zones) > 1 and splits_a_group(state, hint.zones))):
        return None
    if machine.minor > 36:
        raise UndecidedError(
            f"kubelet 1.36 would refuse the container {container.name}, and a later one may not"
        )
    cause = (
        "is not Guaranteed though its pod is, and the memory manager of kubelet 1.36 finds no zone for it. "
        "Give it equal requests and limits"
    )
    return Rejection(UNEXPECTED_ADMISSION_ERROR, container.name, container.amounts, state, cause)


def _leaves_nothing(containers: Sequence[ContainerRequests], resource: str, size: int) -> bool:
    """Whether a container that has no part of its own finds the pod's amount used up."""
    sharing = [one for one in containers if ("cpu" if resource == "cpu" else "memory") not in one.amounts]
    running = 0
    for container in containers:
        if container.role != "init":
            running += container.amounts.get(resource, 0)
        elif container in sharing and running >= size:
            return True
    return running >= size and any(one.role != "init" for one in sharing)
