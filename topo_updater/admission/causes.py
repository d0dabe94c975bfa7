"""Says in words, and zone by zone, why kubelet's managers refuse a pod."""

from collections.abc import Iterator

from topo_updater.admission.decision import TOPOLOGY_AFFINITY_ERROR, Rejection
from topo_updater.admission.hints import Hints, splits_a_group
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.totals import InsufficientResource
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.snapshot import is_memory
from topo_updater.topology.usage import NodeUsage, zone_name


def cause_of(
    rejection: Rejection, requests: PodRequests, machine: MachineState, short: list[InsufficientResource]
) -> str:
    """The cause as a sentence, without its capital and its full stop."""
    who = f"the container {rejection.container}" if rejection.container else "the pod as a whole"
    is_unaligned = rejection.reason == TOPOLOGY_AFFINITY_ERROR
    if rejection.cause:
        return f"{who} {rejection.cause}"
    if is_unaligned and (tie := _tie(rejection, requests, machine)):
        return tie
    if not is_unaligned:
        cause = f"kubelet cannot give {who} what it asks for"
    elif machine.config.policy == "single-numa-node":
        cause = f"no single zone has all that {who} needs"
    else:
        cause = f"{who} cannot have each resource from the same zones, and from as few as on an empty node"
    if not any(map(is_memory, rejection.wanted)):
        return cause
    if grouped := [
        zone_name(zone) for zone, group in sorted(rejection.state.memory_groups.items()) if len(group) > 1
    ]:
        return f"{cause}. Memory of {', '.join(grouped)} is in use across zones, so none of them serves alone"
    only_memory = all(is_memory(one.resource) for one in short)
    if only_memory and not is_unaligned and splits_a_group(rejection.state, machine.zones):
        return f"{cause}. A zone whose memory is in use on its own cannot join others"
    return cause


def _tie(rejection: Rejection, requests: PodRequests, machine: MachineState) -> str:
    """The cause, if the container would fit but for the CPUs or devices that an init container had."""
    state = rejection.state
    tied = [name for name in sorted(rejection.wanted) if not is_memory(name) and any(state.reusable(name))]
    for name in tied:
        state = state.released(name)
    if not (tied and Hints(machine, rejection.wanted).best(state).preferred):
        return ""
    earlier = requests.containers[: [one.name for one in requests.containers].index(rejection.container)]
    inits = " and ".join(one.name for one in earlier if one.role == "init" and one.amounts.keys() & {*tied})
    zones = {zone for name in tied for place in rejection.state.reusable(name) for zone in place}
    return (
        f"the init container {inits} ties the pod to {' and '.join(map(zone_name, sorted(zones)))}, "
        "since kubelet "
        f"makes {rejection.container} use its {' and '.join(tied)} again. "
        "Give it a fractional CPU and no device, "
        "or set kubelet's topologyManagerScope to pod"
    )


def short_resources(
    rejection: Rejection, machine: MachineState, usage: NodeUsage
) -> Iterator[InsufficientResource]:
    """What each zone, or else the node, lacks for the refused container."""
    is_unaligned = rejection.reason == TOPOLOGY_AFFINITY_ERROR
    by_zone = {
        name: any(machine.pools[name].size) and (is_unaligned or is_memory(name)) for name in rejection.wanted
    }
    usable = {name: rejection.state.usable(name) for name in sorted(rejection.wanted)}
    for zone in (*machine.zones, None):
        for name, counts in usable.items():
            if by_zone[name] == (zone is None):
                continue
            free = sum([count for zones, count in counts.items() if zone is None or zone in zones])
            if free < (wanted := rejection.wanted[name]):
                holders: dict[str, int] = {}
                for held in usage.allocations:
                    if held.resource == name and (zone is None or zone in held.zones):
                        holders[held.pod] = holders.get(held.pod, 0) + held.amount
                yield InsufficientResource(name, wanted, free, holders, zone)
