"""Finds the containers whose devices are far from their exclusive CPUs, or far from each other."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import accumulate
from typing import NamedTuple

from topo_updater.findings import Finding, Kind
from topo_updater.parsing.text import printable, some
from topo_updater.topology.allocations import PodAllocation
from topo_updater.topology.cpus import zone_of_cpus
from topo_updater.topology.devices import aligned_zones, inferred_zones
from topo_updater.topology.dra import claimed_by, dra_zone
from topo_updater.topology.idset import common
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import Container, Pod, Resources, Snapshot, count_ids
from topo_updater.topology.usage import zone_name

_FIXES = {
    "kubelet": (
        "kubelet aligns a pod only under a policy such as best-effort, and only where the zones have room. "
        "`kubectl topo plan` compares the ways to keep pods aligned"
    ),
    "inferred": "kubelet aligns only devices that have a topology, so switch that on in the plugin",
    "dra": (
        "kubelet does not align DRA devices, so pin the pod to one zone with a token, "
        "as the devices guide shows"
    ),
}


class _PlacedDevice(NamedTuple):
    """A container's device, and where it sits."""

    zones: tuple[int, ...]
    name: str
    """Its resource or its driver, for a message."""
    placed_by: str
    """A key of `_FIXES`."""


def misaligned_containers(
    snapshot: Snapshot, held: list[PodAllocation], rules: Rules, real_zones: Set[int]
) -> Iterator[Finding]:
    """A finding for each container that has a device in one zone, and its exclusive CPUs in others.

    A container also gets one if the devices that kubelet aligns have more zones than they need.

    A device in a zone without CPUs is not far, since no container could be closer to it. The devices that
    kubelet aligns do not count for a container that even the empty node would not align.
    """
    zone_of = zone_of_cpus(snapshot.machine)
    zones_with_cpus = set(zone_of.values())
    dra_zones = {device.key: dra_zone(device, real_zones) for device in snapshot.dra.devices}
    for holder in held:
        pod = holder.pod
        for container in pod.containers:
            cpus = container.resources.cpus or pod.resources.cpus
            cpu_zones = {zone_of[cpu] for cpu in cpus if cpu in zone_of}
            devices = list(_devices(snapshot, pod, container, rules, real_zones, dra_zones))
            far = [
                device
                for device in devices
                if cpu_zones and cpu_zones.isdisjoint(device.zones)
                if zones_with_cpus.intersection(device.zones)
            ]
            by_kubelet = [device for device in devices if device.placed_by == "kubelet"]
            spanned = {device.zones for device in by_kubelet if len(device.zones) == 1}
            if not far and len(spanned) <= 1:
                continue
            needed = _zones_needed(snapshot, container.resources, {device.name for device in by_kubelet})
            if needed is None:
                far = [device for device in far if device.placed_by != "kubelet"]
            if far:
                zone_names = " and ".join(map(zone_name, sorted(cpu_zones)))
                yield _finding(pod, container, f"its CPUs on {zone_names}, and ", far)
            elif needed and len(spanned) > needed:
                yield _finding(pod, container, "", by_kubelet)


def _zones_needed(snapshot: Snapshot, held: Resources, device_names: Set[str]) -> int | None:
    """The number of zones that a container has when it is aligned, or None if it never is.

    kubelet prefers a set of zones only if it is the narrowest for each resource. So it aligns no container
    whose resources need different numbers of zones, such as all GPUs of a node with a few of its CPUs.
    """
    offered = snapshot.allocatable or Resources()
    widths = set()
    if held.cpus:
        widths.add(_narrowest(len(held.cpus), (len(node.cpus) for node in snapshot.machine)))
    for block in held.memory:
        sizes = (other.size for other in offered.memory if other.resource == block.resource)
        widths.add(_narrowest(block.size, sizes))
    for name in device_names:
        by_zone = Counter[int]()
        for group in offered.devices.get(name, ()):
            by_zone.update(dict.fromkeys(group.zones, len(group.ids)))
        widths.add(_narrowest(count_ids(held.devices[name]), by_zone.values()))
    return widths.pop() if len(widths) == 1 else None


def _narrowest(amount: int, zone_sizes: Iterable[int]) -> int:
    """The fewest zones that have this amount together."""
    return 1 + sum(total < amount for total in accumulate(sorted(zone_sizes, reverse=True)))


def _finding(pod: Pod, container: Container, about_cpus: str, devices: list[_PlacedDevice]) -> Finding:
    places = some({f"{device.name} on {zone_name(device.zones[0])}" for device in devices})
    message = f"the container {container.name} of {pod.key} has {about_cpus}{places}"
    return Finding(
        kind=Kind.CONTAINER_MISALIGNED,
        subject=printable(f"{pod.key} {container.name}"),
        message=printable(message),
        fix=f"It runs slower than it could. {_FIXES[min(devices).placed_by]}",
    )


def _devices(
    snapshot: Snapshot,
    pod: Pod,
    container: Container,
    rules: Rules,
    real_zones: Set[int],
    dra_zones: Mapping[str, int | None],
) -> Iterator[_PlacedDevice]:
    """The container's devices, from plugins and from DRA drivers."""
    offered = snapshot.allocatable.devices if snapshot.allocatable else {}
    for resource, groups in container.resources.devices.items():
        if resource in rules.excluded_resources:
            continue
        for group in groups:
            if zones := aligned_zones(group, real_zones):
                yield _PlacedDevice(zones, resource, "kubelet")
            elif rules.inference.publish_of(resource) != "none":
                # Only the offered groups have a location, so the IDs are looked up there.
                for offered_group in offered.get(resource, ()):
                    if common(offered_group.ids, group.ids):
                        yield _PlacedDevice(inferred_zones(offered_group, real_zones), resource, "inferred")
    for claimed in claimed_by(pod, container):
        zone = dra_zones.get(claimed.device)
        driver = claimed.device.partition("/")[0]
        if zone is None or driver in rules.excluded_resources or claimed.has_admin_access(snapshot):
            continue
        yield _PlacedDevice((zone,), f"a device of {driver}", "dra")
