"""Says in words, and zone by zone, why kubelet's managers refuse a pod."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from topo_updater.admission.alignment import refusing_a_split
from topo_updater.admission.allocation_state import AllocationState, within
from topo_updater.admission.decision import TOPOLOGY_AFFINITY_ERROR, Rejection
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.memory_manager import splits_a_group
from topo_updater.admission.topology_policy import HintMerger, widths_of
from topo_updater.admission.totals import InsufficientResource
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.snapshot import is_memory
from topo_updater.topology.usage import NodeUsage, zone_name


def cause_of(
    rejection: Rejection, requests: PodRequests, machine: MachineState, short: Sequence[InsufficientResource]
) -> str:
    """The cause as a sentence, without its capital and its full stop."""
    who = f"the container {rejection.container}" if rejection.container else "the pod as a whole"
    if rejection.cause:
        return f"{who} {rejection.cause}"
    if rejection.reason != TOPOLOGY_AFFINITY_ERROR:
        cause = f"kubelet cannot give {who} what it asks for"
    elif widths := unequal_widths(rejection, machine):
        needs = " and ".join(f"{width} for its {name}" for name, width in widths.items())
        return (
            f"kubelet aligns {who} only if each resource needs the same number of zones, but it needs {needs}"
        )
    elif tie := _tie_to_init_container(rejection, requests, machine):
        return tie
    elif machine.config.policy == "single-numa-node":
        cause = f"no single zone has all that {who} needs"
    else:
        cause = f"{who} cannot have each resource from the same zones, and from as few as on an empty node"
    if note := _note_on_memory_groups(rejection, machine, short):
        return f"{cause}. {note}"
    return cause


def unequal_widths(rejection: Rejection, machine: MachineState) -> dict[str, int]:
    """The zones that each resource needs, if their numbers are the cause. No pod's end can mend that."""
    if rejection.reason != TOPOLOGY_AFFINITY_ERROR or machine.config.policy == "single-numa-node":
        return {}
    widths = widths_of(machine, rejection.wanted)
    if len(set(widths.values())) < 2:
        return {}
    # With the option align-by-socket, CPUs accept more zones than they need.
    empty = refusing_a_split(machine.emptied())
    if HintMerger(empty, rejection.wanted).best(AllocationState.of(empty)).preferred:
        return {}
    return dict(sorted(widths.items(), key=lambda item: (-item[1], item[0])))


def _note_on_memory_groups(
    rejection: Rejection, machine: MachineState, short: Sequence[InsufficientResource]
) -> str:
    """Why memory that is free may be of no use to the container, or an empty string."""
    if not any(map(is_memory, rejection.wanted)):
        return ""
    groups = rejection.state.memory_groups
    grouped_zones = [zone_name(zone) for zone in sorted(groups) if len(groups[zone]) > 1]
    if grouped_zones:
        return f"Memory of {', '.join(grouped_zones)} is in use across zones, so none of them serves alone"
    only_memory_is_short = all(is_memory(shortage.resource) for shortage in short)
    memory_manager_failed = only_memory_is_short and rejection.reason != TOPOLOGY_AFFINITY_ERROR
    if memory_manager_failed and splits_a_group(rejection.state, machine.zones):
        return "A zone whose memory is in use on its own cannot join others"
    return ""


def _tie_to_init_container(rejection: Rejection, requests: PodRequests, machine: MachineState) -> str:
    """The cause, if the container would fit but for the CPUs or devices that an init container had."""
    state = rejection.state
    tied = [name for name in sorted(rejection.wanted) if not is_memory(name) and any(state.reusable(name))]
    if not tied:
        return ""
    untied_state = state
    for name in tied:
        untied_state = untied_state.released(name)
    if not HintMerger(machine, rejection.wanted).best(untied_state).preferred:
        return ""
    earlier = takewhile(lambda container: container.name != rejection.container, requests.containers)
    init_names = [
        container.name
        for container in earlier
        if container.role == "init" and not container.amounts.keys().isdisjoint(tied)
    ]
    tied_zones = {zone for name in tied for zones in state.reusable(name) for zone in zones}
    zone_names = [zone_name(zone) for zone in sorted(tied_zones)]
    return (
        f"the init container {' and '.join(init_names)} ties the pod to {' and '.join(zone_names)}, "
        f"since kubelet makes {rejection.container} use its {' and '.join(tied)} again. "
        "Give it a fractional CPU and no device, or set kubelet's topologyManagerScope to pod"
    )


def short_resources(
    rejection: Rejection, machine: MachineState, usage: NodeUsage
) -> Iterator[InsufficientResource]:
    """What each zone, and then what the node, lacks for the refused container.

    A refusal for alignment is about zones, and so is one by the memory manager. Any other means that the
    whole node has too few units.
    """
    if rejection.cause:
        return
    is_unaligned = rejection.reason == TOPOLOGY_AFFINITY_ERROR
    zone_bound = []
    node_wide = []
    for name in sorted(rejection.wanted):
        if machine.pools[name].has_topology and (is_unaligned or is_memory(name)):
            zone_bound.append(name)
        else:
            node_wide.append(name)
    usable = {name: rejection.state.usable(name) for name in zone_bound}
    for zone in machine.zones:
        for name in zone_bound:
            free = within(usable[name], (zone,))
            if free < rejection.wanted[name]:
                yield InsufficientResource(
                    name, rejection.wanted[name], free, _holders(usage, name, zone), zone
                )
    for name in node_wide:
        free = rejection.state.total(name)
        if free < rejection.wanted[name]:
            yield InsufficientResource(name, rejection.wanted[name], free, _holders(usage, name, None))


def _holders(usage: NodeUsage, resource: str, zone: int | None) -> dict[str, int]:
    """How much each pod holds in a zone, or for None on the whole node."""
    holders: dict[str, int] = {}
    for allocation in usage.allocations:
        if allocation.resource == resource and (zone is None or zone in allocation.zones):
            holders[allocation.pod] = holders.get(allocation.pod, 0) + allocation.amount
    return holders
