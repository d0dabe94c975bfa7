"""Count devices per zone: distinct IDs, kubelet's topology first, and our own placement second."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Set
from itertools import islice
from operator import add

from topo_updater.findings import Finding, Kind
from topo_updater.parsing.text import printable, some
from topo_updater.topology.allocations import PodAllocation
from topo_updater.topology.idset import common
from topo_updater.topology.rules import Publish, Rules
from topo_updater.topology.snapshot import STRICT_POLICIES, DeviceGroup, Devices, Snapshot
from topo_updater.topology.usage import Allocation, ResourceInfo, ResourceUsage

_IDS_NAMED = 64
"""Findings name IDs only for groups this small. A plugin may list 100,000."""


def aligned_zones(group: DeviceGroup, real_zones: Collection[int]) -> tuple[int, ...]:
    """The zones that kubelet gives a group, as far as they exist."""
    return tuple(zone for zone in group.zones if zone in real_zones)


def inferred_zones(group: DeviceGroup, real_zones: Collection[int]) -> tuple[int, ...]:
    """The zone that we found for a group to which kubelet gives none."""
    zone = group.location.zone if group.location else None
    return (zone,) if zone is not None and zone in real_zones and not aligned_zones(group, real_zones) else ()


def holders_by_resource(held: list[PodAllocation]) -> dict[str, dict[str, PodAllocation]]:
    """The pod that holds each device, by resource and ID."""
    holders: dict[str, dict[str, PodAllocation]] = {}
    for pod in sorted(held, key=lambda pod: pod.pod.key):
        for resource, ids in pod.devices.items():
            holders.setdefault(resource, {}).update(dict.fromkeys(ids, pod))
    return holders


def count_devices(
    usage: ResourceUsage,
    snapshot: Snapshot,
    offered: Devices,
    held: list[PodAllocation],
    rules: Rules,
    real_zones: Set[int],
) -> None:
    """Adds every device resource to `usage`."""
    holders = holders_by_resource(held)
    listed: dict[str, list[DeviceGroup]] = {}
    for container in (container for pod in held for container in pod.pod.containers):
        for resource, groups in container.resources.devices.items():
            listed.setdefault(resource, []).extend(groups)
    history = snapshot.history
    for resource in {*offered, *listed, *history.zone_bound, *history.departed} - rules.excluded_resources:
        healthy = offered.get(resource, ())
        if not (healthy or resource in listed) and _has_moved_to_dra(snapshot, resource):
            continue
        unoffered = list(_unoffered(snapshot, resource, healthy, listed.get(resource, [])))
        publish = _publish(snapshot, rules, resource)
        # kubelet aligns the whole resource as soon as one device has a topology, even a senseless one.
        if any(group.zones for group in healthy) or (not healthy and resource in history.zone_bound):
            usage.counted[resource] = {}
        for group in healthy:
            free = len(group.ids) - len(common(group.ids, holders.get(resource, {})))
            amount, pools = (
                ResourceInfo(len(group.ids), len(group.ids), free),
                usage.devices.setdefault(resource, {}),
            )
            pools[group.zones] = ResourceInfo(*map(add, pools.get(group.zones, ResourceInfo()), amount))
            _add(usage, resource, group, amount, publish, real_zones)
        for group in unoffered:
            # A plugin that came back without topology has unbound its resource.
            if not healthy or resource in usage.counted or resource in usage.inferred:
                _add(usage, resource, group, ResourceInfo(len(group.ids)), publish, real_zones)
        usage.allocations += _allocations(
            resource, [*healthy, *unoffered], holders.get(resource, {}), real_zones
        )
        usage.findings += _findings(resource, healthy, rules, real_zones)


def _has_moved_to_dra(snapshot: Snapshot, resource: str) -> bool:
    """kubelet keeps a plugin's name on the Node for good, and a scheduler reads a zero as no room."""
    is_forgotten = (snapshot.node_capacity or {}).get(
        resource
    ) == 0 and resource not in snapshot.state.registered
    return resource in snapshot.dra.extended_resources or (is_forgotten and bool(snapshot.dra.devices))


def _publish(snapshot: Snapshot, rules: Rules, resource: str) -> Publish:
    publish = rules.inference.publish_of(resource)
    if publish != "auto":
        return publish
    return "attribute" if snapshot.config and snapshot.config.policy in STRICT_POLICIES else "count"


def _add(
    usage: ResourceUsage,
    resource: str,
    group: DeviceGroup,
    amount: ResourceInfo,
    publish: Publish,
    real_zones: Set[int],
) -> None:
    zones, table = aligned_zones(group, real_zones), usage.counted
    if not zones and publish != "none":
        zones = inferred_zones(group, real_zones)
        table = usage.counted if publish == "count" else usage.inferred
    for zone in zones:
        by_zone = table.setdefault(resource, {})
        by_zone[zone] = ResourceInfo(*map(add, by_zone.get(zone, ResourceInfo()), amount))


def _unoffered(
    snapshot: Snapshot, resource: str, healthy: tuple[DeviceGroup, ...], listed: list[DeviceGroup]
) -> Iterator[DeviceGroup]:
    """Devices that count in capacity alone: those still in use, and as many as the Node calls unhealthy."""
    by_zones = sorted(listed, key=lambda group: group.zones)  # containers that share an ID may disagree
    in_use = {device_id: group.zones for group in by_zones for device_id in group.ids}
    for group in healthy:
        for device_id in common(group.ids, in_use):
            del in_use[device_id]
    departed = snapshot.history.departed.get(resource, ())
    on_node = (snapshot.node_capacity or {}).get(resource)
    if on_node is None:
        idle_left = sum(len(group.ids) for group in departed)
    else:
        idle_left = max(0, on_node - sum(len(group.ids) for group in healthy) - len(in_use))
    for group in departed:
        used = set(common(group.ids, in_use))
        idle = list(islice(sorted(group.ids - used), idle_left)) if idle_left else []
        idle_left -= len(idle)
        for device_id in used:
            del in_use[device_id]
        if used or idle:
            yield DeviceGroup(frozenset((*used, *idle)), group.zones, group.card, group.location)
    for zones in set(in_use.values()):
        yield DeviceGroup(frozenset(device_id for device_id in in_use if in_use[device_id] == zones), zones)


def _allocations(
    resource: str, groups: list[DeviceGroup], holders: Mapping[str, PodAllocation], real_zones: Set[int]
) -> list[Allocation]:
    counts: Counter[tuple[tuple[int, ...], str, bool]] = Counter()
    for group in groups:
        zones = aligned_zones(group, real_zones) or inferred_zones(group, real_zones)
        for device_id in common(group.ids, holders):
            holder = holders[device_id]
            counts[zones, holder.pod.key, resource in holder.unlisted] += 1
    return [Allocation(resource, zones, pod, count, init) for (zones, pod, init), count in counts.items()]


def _findings(
    resource: str, groups: tuple[DeviceGroup, ...], rules: Rules, real_zones: Set[int]
) -> Iterator[Finding]:
    name = printable(resource, 317)
    if outside := [group for group in groups if group.zones and not aligned_zones(group, real_zones)]:
        zones = some({str(zone) for group in outside for zone in group.zones})
        yield Finding(
            Kind.DEVICE_ZONE_UNKNOWN,
            name,
            f"the plugin of {name} puts {_named(outside)} on NUMA node {zones}, which is no zone here",
            "kubelet can never align them. Fix the plugin, or the firmware's NUMA tables",
        )
    unplaced = [
        group
        for group in groups
        if group.location and not group.zones and not inferred_zones(group, real_zones)
    ]
    # A resource whose IDs name no hardware at all, such as licences, is no fault.
    names_hardware = resource in rules.inference.resources or any(
        group.card or group.zones for group in groups
    )
    if unplaced and names_hardware and rules.inference.publish_of(resource) != "none":
        reasons = some({group.location.reason for group in unplaced if group.location}, 2)
        yield Finding(
            Kind.DEVICE_UNPLACED,
            name,
            f"{name} has no zone for {_named(unplaced)}: {reasons}",
            "Switch topology on in the plugin, or place them under inference.resources in the config",
        )
    if conflicts := [group for group in groups if contradicts_sysfs(group)]:
        yield Finding(
            Kind.DEVICE_ZONE_CONFLICT,
            name,
            f"kubelet's topology for {name} contradicts sysfs for {_named(conflicts)}",
            "kubelet's is published, since it decides admission. Check the device plugin",
        )


def contradicts_sysfs(group: DeviceGroup) -> bool:
    """Whether kubelet and the hardware disagree about a group's zone."""
    location = group.location
    if not location or location.zone is None or location.source == "config":
        return False
    return any(zone >= 0 for zone in group.zones) and location.zone not in group.zones


def _named(groups: list[DeviceGroup]) -> str:
    count = sum(len(group.ids) for group in groups)
    if count <= _IDS_NAMED:
        return some(device_id for group in groups for device_id in group.ids)
    cards = {group.card for group in groups if group.card}
    return f"{count} devices" + (f" of {some(cards)}" if cards else "")
