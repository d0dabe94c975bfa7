"""Reads a NodeResourceTopology, ours or another exporter's, back into the state of kubelet's managers.

This is the reverse of build.py, and lets the model of admission run off the node. Every exporter gives the
amounts of each zone. Only ours adds the attributes that tell which CPUs are free, and where the devices sit
that have no single zone. Anybody may have written the object, so its size is limited before it is used.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, get_args

from topo_updater.admission.cpu_topology import CpuTopology
from topo_updater.admission.machine_state import (
    MachineState,
    Pool,
    Zones,
    cpu_pool,
    possible_places,
    variants,
)
from topo_updater.nrt.attributes import (
    DEVICES_PREFIX,
    MAX_CPUS,
    parse_cores,
    parse_pools,
    parse_requested,
)
from topo_updater.nrt.schema import LEGACY_POLICY
from topo_updater.parsing.cpuset import parse_cpu_list
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.quantity import whole_quantity
from topo_updater.parsing.text import printable
from topo_updater.topology.cpus import beside_reserved, zone_of_cpus
from topo_updater.topology.snapshot import Core, KubeletConfig, NumaNode, Policy, Scope, is_memory
from topo_updater.topology.usage import ResourceInfo

MAX_ZONES = 64
"""kubelet's own limit."""
MAX_RESOURCES = 256
_POLICY_BY_LEGACY_NAME = {legacy: policy for policy, legacy in LEGACY_POLICY.items()}


class PublishedZone(NamedTuple):
    """One zone of the object."""

    id: int
    resources: Mapping[str, ResourceInfo]
    attributes: Mapping[str, str]
    costs: Mapping[int, int]


class _Cpus(NamedTuple):
    """A machine's CPUs, apart from which of them are free."""

    topology: CpuTopology
    allocatable: frozenset[int]
    beside_reserved: frozenset[int]
    pool: Pool


@dataclass(frozen=True, slots=True)
class PublishedTopology:
    """What the object says. One that cannot be read has no config and no zones."""

    config: KubeletConfig | None
    attributes: Mapping[str, str]
    zones: tuple[PublishedZone, ...]
    requested: Mapping[str, int] | None = None
    """The sum of the requests of the node's pods."""
    devices: Mapping[str, Mapping[Zones, ResourceInfo]] = field(default_factory=dict)
    """The plugins' resources whose devices do not each have one zone."""
    cpus: _Cpus | None = None
    unreadable: str = ""
    """Why it cannot be read."""

    @classmethod
    def of(cls, nrt: Mapping[str, Any]) -> "PublishedTopology":
        """Reads an object, and passes over the zones that are not NUMA nodes."""
        try:
            return cls._read(nrt)
        except BadInputError as error:
            cause = str(error)
        except (ValueError, LookupError):
            cause = "one of its attributes is malformed"
        return cls(
            config=None,
            attributes={},
            zones=(),
            unreadable=f"the NodeResourceTopology cannot be read: {cause}",
        )

    @classmethod
    def _read(cls, nrt: Mapping[str, Any]) -> "PublishedTopology":
        attributes = attributes_of(nrt)
        zones = _zones(nrt)
        config = _config(attributes, "".join(nrt.get("topologyPolicies") or ()), zones)
        devices = {
            name.removeprefix(DEVICES_PREFIX): parse_pools(text)
            for name, text in attributes.items()
            if name.startswith(DEVICES_PREFIX)
        }
        layout = tuple((zone.id, zone.attributes.get("cores", "")) for zone in zones)
        options = config.options if config else frozenset()
        cpus = _cpus(layout, attributes.get("reservedCpus", ""), options)
        # This is only checked here. Kept as a set, it would cost kilobytes for each node.
        parse_cpu_list(attributes.get("freeCpus", ""))
        requested = parse_requested(attributes["requested"]) if "requested" in attributes else None
        return cls(
            config=config, attributes=attributes, zones=zones, requested=requested, devices=devices, cpus=cpus
        )

    @property
    def is_ours(self) -> bool:
        """Whether it has the attributes that only this exporter writes."""
        return "cpuManagerPolicy" in self.attributes

    def listed(self, attribute: str) -> set[str]:
        """The entries of an attribute that is a list."""
        return set(filter(None, self.attributes.get(attribute, "").split(",")))

    def aligned_devices(self) -> list[str]:
        """The plugins' resources that the zones list."""
        return sorted({name for zone in self.zones for name in zone.resources if "/" in name})

    def plugin_resources(self) -> set[str]:
        """All the plugins' resources, whether or not kubelet aligns them."""
        return {*self.aligned_devices(), *self.devices}

    def unhealthy_devices(self) -> dict[str, dict[int, int]]:
        """For each resource that the zones list, its capacity less its allocatable by zone, without zeros."""
        unhealthy: dict[str, dict[int, int]] = {}
        for zone in self.zones:
            for name, info in zone.resources.items():
                by_zone = unhealthy.setdefault(name, {})
                if info.capacity > info.allocatable:
                    by_zone[zone.id] = info.capacity - info.allocatable
        return unhealthy

    def machines(
        self, capacity: Mapping[str, int], minor: int | None, wanted: Set[str]
    ) -> Iterator[MachineState]:
        """The states of kubelet's managers that the object allows, for a pod with the `wanted` resources.

        There are several if kubelet's minor version or the zone of an unhealthy device is unknown. `capacity`
        is the Node's.
        """
        assert self.config
        zones = tuple(zone.id for zone in self.zones if _has_capacity(zone))
        machine = MachineState(
            config=self.config,
            zones=zones,
            pools=self._memory_pools(wanted) if self.config.manages_memory else {},
            memory_groups=self._memory_groups(),
            distances={zone.id: zone.costs for zone in self.zones},
        )
        if self.config.manages_cpu and "cpu" in wanted:
            machine = self._with_cpus(machine)
        devices = {
            name: self._device_pools(name, capacity, zones) for name in wanted & self.plugin_resources()
        }
        return variants(machine, devices, minor)

    def _memory_pools(self, wanted: Set[str]) -> dict[str, Pool]:
        """The pools of memory, and of the hugepages that the pod asks for."""
        managed = {name for zone in self.zones for name in zone.resources if is_memory(name)}
        return {name: self._pool(name) for name in managed if name == "memory" or name in wanted}

    def _memory_groups(self) -> dict[int, Zones]:
        return {
            zone.id: tuple(map(_zone_id, zone.attributes["memoryGroup"].split(",")))
            for zone in self.zones
            if "memoryGroup" in zone.attributes
        }

    def _with_cpus(self, machine: MachineState) -> MachineState:
        """Adds the CPUs: each by its ID if the attributes match the zones' capacity, or else as counts."""
        cpus = self.cpus
        counted = self._pool("cpu")
        if not cpus or cpus.pool.size != counted.size:
            return replace(machine, pools={**machine.pools, "cpu": counted})
        free = parse_cpu_list(self.attributes.get("freeCpus", "")) & cpus.allocatable
        by_zone: dict[Zones, int] = {
            (zone,): len(free.intersection(zone_cpus))
            for zone, zone_cpus in cpus.topology.groups["zone"].items()
        }
        return replace(
            machine,
            pools={**machine.pools, "cpu": replace(cpus.pool, free=by_zone)},
            cpu_topology=cpus.topology,
            free_cpus=free,
            beside_reserved=cpus.beside_reserved,
            allocatable_cpus=cpus.allocatable,
        )

    def _pool(self, name: str) -> Pool:
        """One resource as kubelet's manager sees it.

        kubelet measures the narrowest possible fit by a pool's size. For CPUs and devices that is the
        capacity, with reserved CPUs and unhealthy devices. For memory it is only the allocatable amount.
        """
        amounts = self.devices.get(name)
        if not amounts:
            amounts = {(zone.id,): zone.resources[name] for zone in self.zones if name in zone.resources}
        allocatable = {zones: info.allocatable for zones, info in amounts.items() if info.allocatable}
        available = {zones: info.available for zones, info in amounts.items() if info.available}
        if is_memory(name):
            return Pool(size=allocatable, free=available)
        capacity = {zones: info.capacity for zones, info in amounts.items() if info.capacity}
        return Pool(size=capacity, free=available, for_pods=allocatable if name == "cpu" else None)

    def _device_pools(self, name: str, capacity: Mapping[str, int], zones: Zones) -> list[Pool]:
        """The pools that a plugin's resource may have.

        The Node's capacity may count more devices than the object does. Those are unhealthy devices whose
        zone nobody has seen. If kubelet aligns the resource, their zone can change its verdict, so there is
        a pool for each place where they may sit.
        """
        pool = self._pool(name)
        seen = sum(pool.size.values())
        unseen = capacity.get(name, 0) - seen
        if unseen <= 0:
            return [pool]
        has_topology = any(pool.size)  # the key of devices without a topology is the empty tuple
        if not has_topology and name in self.devices:
            return [replace(pool, size={(): seen + unseen})]
        places = possible_places(unseen, zones, beside_healthy=bool(pool.size))
        return [replace(pool, size=Counter(pool.size) + place) for place in places]


def _has_capacity(zone: PublishedZone) -> bool:
    """False for a zone that is listed only to fill a gap in the zones' numbers."""
    return any(info.capacity for info in zone.resources.values())


@lru_cache(maxsize=64)
def _cpus(layout: tuple[tuple[int, str], ...], reserved: str, options: frozenset[str]) -> _Cpus:
    """Reads each zone's `cores` attribute. Nodes of the same type share the result."""
    machine = []
    cores: list[Core] = []
    cores_by_zone: dict[int, list[Core]] = {}
    cpus_left = MAX_CPUS
    for zone, text in layout:
        cores_by_zone[zone] = list(parse_cores(text, cpus_left))
        cpus_left -= sum(len(core.cpus) for core in cores_by_zone[zone])
    for zone, zone_cores in cores_by_zone.items():
        machine.append(NumaNode(zone, frozenset[int]().union(*(core.cpus for core in zone_cores))))
        cores += zone_cores
    zone_of = zone_of_cpus(machine)
    offered = frozenset(zone_of) - parse_cpu_list(reserved)
    return _Cpus(
        topology=CpuTopology.of(zone_of, tuple(cores), options),
        allocatable=offered,
        beside_reserved=beside_reserved(cores, offered),
        pool=cpu_pool(zone_of, offered, offered),
    )


def _config(
    attributes: Mapping[str, str], legacy: str, zones: tuple[PublishedZone, ...]
) -> KubeletConfig | None:
    """kubelet's configuration, or None if the object names no known policy.

    The attributes win over `legacy`, the older field topologyPolicies, which has the policy and the scope in
    one word such as SingleNUMANodePodLevel. Other exporters do not name the policies of the CPU and memory
    managers, so a manager counts as switched on if some zone offers its resource.
    """
    policy = _policy(attributes, legacy)
    if not policy:
        return None
    node_wide = attributes.get("nodeWideResources", "").split(",")

    def manages(name: str) -> bool:
        is_offered = any(zone.resources[name].allocatable for zone in zones if name in zone.resources)
        return is_offered and name not in node_wide

    cpu_options = attributes.get("cpuManagerPolicyOptions", "").split(",")
    topology_options = attributes.get("topologyManagerPolicyOptions", "").split(",")
    return KubeletConfig(
        policy=policy,
        scope=_scope(attributes, legacy),
        manages_cpu=manages("cpu"),
        manages_memory=manages("memory"),
        options=frozenset(filter(None, cpu_options + topology_options)),
        pod_level_managers=True if attributes.get("podLevelResourceManagers") == "true" else None,
    )


def _policy(attributes: Mapping[str, str], legacy: str) -> Policy | None:
    name = attributes.get("topologyManagerPolicy")
    if not name:
        name = _POLICY_BY_LEGACY_NAME.get(re.sub("(Container|Pod)Level$", "", legacy))
    return next((policy for policy in get_args(Policy) if policy == name), None)


def _scope(attributes: Mapping[str, str], legacy: str) -> Scope:
    if "topologyManagerScope" in attributes:
        is_pod_scope = attributes["topologyManagerScope"] == "pod"
    else:
        is_pod_scope = legacy.endswith("PodLevel")
    return "pod" if is_pod_scope else "container"


def _zones(nrt: Mapping[str, Any]) -> tuple[PublishedZone, ...]:
    """The zones that are NUMA nodes, in the order of their numbers."""
    zones = []
    for entry in nrt.get("zones") or ():
        if entry["type"] != "Node":
            continue
        zone_id = _zone_id(entry["name"])
        if zone_id >= 0:
            zones.append(_zone(zone_id, entry))
    if len(zones) > MAX_ZONES:
        raise BadInputError(f"it has more than the limit of {MAX_ZONES} zones")
    if len({name for zone in zones for name in zone.resources}) > MAX_RESOURCES:
        raise BadInputError(f"it has more than the limit of {MAX_RESOURCES} resources")
    return tuple(sorted(zones, key=lambda zone: zone.id))


def _zone(zone_id: int, zone: Mapping[str, Any]) -> PublishedZone:
    resources = {}
    for resource in zone.get("resources") or ():
        name = sys.intern(resource["name"])
        resources[name] = ResourceInfo(
            capacity=whole_quantity(resource["capacity"]),
            allocatable=whole_quantity(resource["allocatable"]),
            available=whole_quantity(resource["available"]),
        )
    for name, info in resources.items():
        if max(info) >= 2**63:
            raise BadInputError(f"its amount of {printable(name, 80)} is beyond any real one")
    costs = {_zone_id(cost["name"]): cost["value"] for cost in zone.get("costs") or ()}
    return PublishedZone(id=zone_id, resources=resources, attributes=attributes_of(zone), costs=costs)


@lru_cache(maxsize=128)
def _zone_id(name: str) -> int:
    """The number in a name such as `node-1`, or -1 for any other name."""
    match = re.fullmatch("node-([0-9]{1,4})", name)
    return int(match[1]) if match else -1


def attributes_of(holder: Mapping[str, Any]) -> dict[str, str]:
    """The attributes of the object or of a zone. They are interned, since thousands of nodes repeat them."""
    attributes = holder.get("attributes") or ()
    return {sys.intern(attribute["name"]): sys.intern(attribute["value"]) for attribute in attributes}
