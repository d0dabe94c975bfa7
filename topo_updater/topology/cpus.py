"""Count CPUs per zone."""

from collections import Counter
from collections.abc import Iterable

from topo_updater.findings import Finding, Kind
from topo_updater.parsing.cpuset import format_cpu_list
from topo_updater.topology.allocations import PodAllocation
from topo_updater.topology.snapshot import NumaNode
from topo_updater.topology.usage import Allocation, ResourceInfo, ResourceUsage


def zone_of_cpus(machine: Iterable[NumaNode]) -> dict[int, int]:
    """Each CPU's zone. Where bad firmware lists a CPU in several, the lowest one gets it."""
    return {cpu: node.id for node in sorted(machine, key=lambda node: -node.id) for cpu in node.cpus}


def count_cpus(
    usage: ResourceUsage, machine: tuple[NumaNode, ...], offered: frozenset[int], held: list[PodAllocation]
) -> None:
    """Adds the CPUs to `usage`."""
    zone_of = zone_of_cpus(machine)

    def per_zone(cpus: Iterable[int]) -> Counter[int]:
        return Counter(zone_of[cpu] for cpu in cpus if cpu in zone_of)

    allocatable = per_zone(offered)
    available = per_zone(offered.difference(*(pod.cpus for pod in held)))
    usage.counted["cpu"] = {
        zone: ResourceInfo(capacity, allocatable[zone], available[zone])
        for zone, capacity in per_zone(zone_of).items()
    }
    usage.allocations += [
        Allocation("cpu", (zone,), pod.pod.key, count, "cpu" in pod.unlisted)
        for pod in held
        for zone, count in per_zone(pod.cpus).items()
    ]
    if offline := offered - zone_of.keys():
        message = f"kubelet offers CPUs {format_cpu_list(offline)}, which sysfs does not show online"
        fix = "They are left out. Bring them back online, or restart kubelet"
        usage.findings.append(Finding(Kind.HARDWARE_CHANGED, "cpu", message, fix))
