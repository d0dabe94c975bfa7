"""Counts the devices of DRA drivers per zone. kubelet does not align them, so they are no zone resource."""

from collections import Counter
from collections.abc import Iterator, Set
from operator import add
from typing import NamedTuple

from topo_updater.findings import Finding, Kind
from topo_updater.parsing.text import printable, some
from topo_updater.topology.snapshot import Container, DraDevice, Pod, Snapshot
from topo_updater.topology.usage import ResourceInfo, ResourceUsage


class ClaimedDevice(NamedTuple):
    """A device that a pod has through a claim."""

    pod: str
    claim: str
    """`namespace/name`."""
    device: str
    """`driver/pool/device`."""

    def has_admin_access(self, snapshot: Snapshot) -> bool:
        """Whether the claim only looks at the device, which stays free for others."""
        return f"{self.claim}: {self.device}" in snapshot.dra.admin_access


class DraDeviceUse(NamedTuple):
    """A device, with the pods that hold it."""

    device: DraDevice
    holders: list[str]
    is_free: bool


def claimed_by(pod: Pod, container: Container) -> Iterator[ClaimedDevice]:
    """The devices that List shows for one container."""
    for claim, _, device in (text.partition(": ") for text in container.claims):
        yield ClaimedDevice(pod.key, f"{pod.namespace}/{claim}", device)


def claimed_devices(snapshot: Snapshot) -> set[ClaimedDevice]:
    """All that List and kubelet's state show. List omits a claim that only an init container uses."""
    live = [pod for pod in snapshot.pods if not pod.finished]
    claimed = {one for pod in live for container in pod.containers for one in claimed_by(pod, container)}
    listed, names = {one.claim for one in claimed}, {pod.uid: pod.key for pod in snapshot.pods}
    for claim in snapshot.state.claims:
        unnamed = [f"the claim {claim.key}"] if claim.pod_uids and claim.key not in listed else []
        pods = [names[uid] for uid in claim.pod_uids if uid in names] or unnamed
        claimed.update(ClaimedDevice(pod, claim.key, device) for pod in pods for device in claim.devices)
    return claimed


def dra_device_uses(snapshot: Snapshot) -> Iterator[DraDeviceUse]:
    """Each device of this node. A shared one is free only while nobody has a share of it."""
    holders: dict[str, set[str]] = {}
    for claimed in claimed_devices(snapshot) if snapshot.dra.devices else ():
        if not claimed.has_admin_access(snapshot):
            holders.setdefault(claimed.device, set()).add(claimed.pod)
    left = Counter(snapshot.dra.counters)
    for device in snapshot.dra.devices:
        left.subtract(device.consumes if device.key in holders else {})
    for device in snapshot.dra.devices:
        has_room = all(left[counter] >= amount for counter, amount in device.consumes.items())
        is_free = has_room and not device.unusable and device.key not in holders
        yield DraDeviceUse(device, sorted(holders.get(device.key, ())), is_free)


def dra_zone(device: DraDevice, real_zones: Set[int]) -> int | None:
    """The zone that we found for a device, if it can be published."""
    return device.location.zone if device.location and device.location.zone in real_zones else None


def count_dra_devices(usage: ResourceUsage, snapshot: Snapshot, real_zones: Set[int]) -> None:
    """Adds each driver to `usage`. Partitions overlap, so only whole devices count."""
    unplaced: dict[str, list[DraDevice]] = {}
    for device, _, is_free in dra_device_uses(snapshot):
        if (zone := dra_zone(device, real_zones)) is None:
            unplaced.setdefault(device.driver, []).append(device)
        elif not device.is_partition:
            by_zone, amount = usage.dra.setdefault(device.driver, {}), (1, not device.unusable, is_free)
            by_zone[zone] = ResourceInfo(*map(add, by_zone.get(zone, ResourceInfo()), amount))
    for driver, devices in unplaced.items():
        # A driver whose devices name no hardware at all, as one for licences, is no fault.
        if driver in usage.dra or any(one.pci_address or one.pcie_root or one.numa_node for one in devices):
            name, reasons = printable(driver, 100), {one.location.reason for one in devices if one.location}
            message = (
                f"the DRA driver {name} has no zone for {some(one.name for one in devices)}: "
                f"{some(reasons, 2)}"
            )
            fix = "Use a release of the driver that publishes a NUMA node, or fix the firmware's NUMA tables"
            usage.findings.append(Finding(Kind.DEVICE_UNPLACED, name, message, fix))
