"""What kubelet's CPU, device and memory managers have to allocate."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product

from topo_updater.topology.allocations import pod_allocations
from topo_updater.topology.devices import holders_by_resource
from topo_updater.topology.idset import common
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import KubeletConfig, Snapshot, is_memory
from topo_updater.topology.usage import NodeUsage

Zones = tuple[int, ...]
"""Sorted. Empty for a device without topology, and for no preference."""


@dataclass(frozen=True)
class Pool:
    """One resource, by the zones that its units sit on."""

    size: Mapping[Zones, int]
    """What kubelet measures the narrowest possible fit by: reserved CPUs and unhealthy devices count."""
    free: Mapping[Zones, int]


@dataclass(frozen=True)
class MachineState:
    """The zones and the free resources of a node, as kubelet's managers see them."""

    config: KubeletConfig
    zones: Zones
    pools: Mapping[str, Pool]
    """Only what a manager hands out."""
    memory_groups: Mapping[int, Zones] = field(default_factory=dict)
    """Per zone that has memory in use, the zones that it was last handed out with. It joins no others."""


def possible_machine_states(snapshot: Snapshot, usage: NodeUsage, wanted: set[str]) -> Iterator[MachineState]:
    """The states that the Snapshot allows. There are several if an unhealthy device's zone is unknown.

    `usage` must exclude nothing.
    """
    assert snapshot.config and snapshot.allocatable
    offered, held = snapshot.allocatable, pod_allocations(snapshot, Rules())
    managed = {block.resource for block in offered.memory} | ({"cpu"} if offered.cpus else set())
    pools = {name: _zone_pool(usage, name) for name in managed}
    holders = holders_by_resource(held)
    for name in wanted & {*offered.devices, *holders, *snapshot.state.registered}:
        size: Counter[Zones] = Counter()
        free: Counter[Zones] = Counter()
        for group in offered.devices.get(name, ()):
            size[group.zones] += len(group.ids)
            free[group.zones] += len(group.ids) - len(common(group.ids, holders.get(name, {})))
        pools[name] = Pool(size, free)
    zones = tuple(
        zone.id for zone in usage.zones if any(amount.capacity for amount in zone.resources.values())
    )
    groups = {
        zone: snapshot.state.memory_groups.get(zone, block.zones)
        for pod in held
        for block in pod.memory
        for zone in block.zones
    }
    # With no healthy device left, only the pods and the object still tell that a resource has a topology.
    in_use = (one.resources.devices.items() for pod in held for one in pod.pod.containers)
    bound = {name for devices in in_use for name, of_pod in devices if any(group.zones for group in of_pod)}
    bound |= snapshot.history.zone_bound
    unhealthy = {
        name: count
        for name, pool in pools.items()
        if name not in managed and (any(pool.size) or (not pool.size and name in bound))
        if (count := _capacity(snapshot, name) - sum(pool.size.values())) > 0
    }
    for places in product([(), *((zone,) for zone in zones)], repeat=len(unhealthy)):
        larger = {
            name: replace(pools[name], size=Counter(pools[name].size) + Counter({place: count}))
            for (name, count), place in zip(unhealthy.items(), places, strict=True)
        }
        yield MachineState(snapshot.config, zones, pools | larger, groups)


def _capacity(snapshot: Snapshot, name: str) -> int:
    """For ten seconds, a new resource is in kubelet's checkpoint and not yet on the Node."""
    return (snapshot.node_capacity or {}).get(name, int(bool(snapshot.state.registered.get(name))))


def _zone_pool(usage: NodeUsage, name: str) -> Pool:
    amounts = {(zone.id,): zone.resources[name] for zone in usage.zones}
    return Pool(
        {
            zones: amount.allocatable if is_memory(name) else amount.capacity
            for zones, amount in amounts.items()
        },
        {zones: amount.available for zones, amount in amounts.items()},
    )
