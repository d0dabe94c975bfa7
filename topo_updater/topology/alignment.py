"""Finds the containers whose exclusive CPUs and devices are in different zones."""

from collections.abc import Iterator, Mapping, Set

from topo_updater.findings import Finding, Kind
from topo_updater.parsing.text import printable, some
from topo_updater.topology.allocations import PodAllocation
from topo_updater.topology.cpus import zone_of_cpus
from topo_updater.topology.devices import aligned_zones, inferred_zones
from topo_updater.topology.dra import claimed_by, dra_zone
from topo_updater.topology.idset import common
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import Container, Pod, Snapshot
from topo_updater.topology.usage import zone_name

_FIXES = {
    "kubelet": "kubelet enforces alignment only under the policies restricted and single-numa-node",
    "inferred": "kubelet aligns only devices that have a topology, so switch that on in the plugin",
    "dra": (
        "kubelet does not align DRA devices, so pin the pod to one zone with a token, "
        "as the devices guide shows"
    ),
}


def misaligned_containers(
    snapshot: Snapshot, held: list[PodAllocation], rules: Rules, real_zones: Set[int]
) -> Iterator[Finding]:
    """A finding for each container that has a device in a zone with CPUs, and none of those CPUs."""
    zone_of = zone_of_cpus(snapshot.machine)
    with_cpus = set(zone_of.values())
    dra_zones = {device.key: dra_zone(device, real_zones) for device in snapshot.dra.devices}
    for pod in (one.pod for one in held):
        for container in pod.containers:
            own = {zone_of[cpu] for cpu in container.resources.cpus or pod.resources.cpus if cpu in zone_of}
            devices = _devices(snapshot, pod, container, rules, real_zones, dra_zones) if own else ()
            if far := sorted(
                one for one in devices if own.isdisjoint(one[0]) and with_cpus.intersection(one[0])
            ):
                places = some({f"{name} on {zone_name(zones[0])}" for zones, name, _ in far})
                subject, cpus = (
                    printable(f"{pod.key} {container.name}"),
                    " and ".join(map(zone_name, sorted(own))),
                )
                message = f"the container {container.name} of {pod.key} has its CPUs on {cpus}, and {places}"
                yield Finding(
                    Kind.CONTAINER_MISALIGNED,
                    subject,
                    printable(message),
                    f"It runs slower than it could. {_FIXES[far[0][2]]}",
                )


def _devices(
    snapshot: Snapshot,
    pod: Pod,
    container: Container,
    rules: Rules,
    real_zones: Set[int],
    dra_zones: Mapping[str, int | None],
) -> Iterator[tuple[tuple[int, ...], str, str]]:
    """The zones of each of its devices, the resource or driver, and who placed the device."""
    offered = snapshot.allocatable.devices if snapshot.allocatable else {}
    for resource, groups in container.resources.devices.items():
        for group in groups if resource not in rules.excluded_resources else ():
            if zones := aligned_zones(group, real_zones):
                yield zones, resource, "kubelet"
            elif rules.inference.publish_of(resource) != "none":
                cards = (card for card in offered.get(resource, ()) if common(card.ids, group.ids))
                yield from ((inferred_zones(card, real_zones), resource, "inferred") for card in cards)
    for claimed in claimed_by(pod, container):
        zone, driver = dra_zones.get(claimed.device), claimed.device.partition("/")[0]
        if (
            zone is not None
            and driver not in rules.excluded_resources
            and not claimed.has_admin_access(snapshot)
        ):
            yield (zone,), f"a device of {driver}", "dra"
