"""What `dump` shows, as plain data. Its JSON form is public, so keys are only ever added."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from topo_updater.parsing.cpuset import format_cpu_list
from topo_updater.topology.accounting import real_zones_of
from topo_updater.topology.allocations import pod_allocations
from topo_updater.topology.devices import (
    aligned_zones,
    contradicts_sysfs,
    holders_by_resource,
    inferred_zones,
)
from topo_updater.topology.idset import common
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import DeviceGroup, Location, Snapshot
from topo_updater.topology.usage import NodeUsage, ResourceInfo, zone_name

_MOST_IDS = 256
"""Listed per card. A plugin may make a device of each MiB."""

Report = dict[str, Any]
Hardware = Mapping[str, tuple[str, str]]


def build_report(snapshot: Snapshot, usage: NodeUsage, rules: Rules, hardware: Hardware) -> Report:
    config = snapshot.config
    return {
        "node": snapshot.node_name,
        "kubelet": {
            "reached": snapshot.allocatable is not None,
            "policy": config.policy if config else None,
            "scope": config.scope if config else None,
        },
        "zones": list(_zones(snapshot, usage)),
        "nodeWideResources": list(usage.node_wide),
        "devices": list(_devices(snapshot, rules, hardware)),
        "claims": [
            {"pod": pod.key, "container": container.name, "claim": claim}
            for pod in snapshot.pods
            for container in pod.containers
            for claim in container.claims
        ],
        "pods": [pod.key for pod in snapshot.pods if not rules.excludes(pod.namespace, pod.name)],
        "findings": [{**asdict(finding), "kind": str(finding.kind)} for finding in usage.findings],
    }


def _zones(snapshot: Snapshot, usage: NodeUsage) -> Iterator[Report]:
    published = {zone.id: zone for zone in usage.zones}
    holders: dict[tuple[str, int], list[Report]] = {}
    for held in sorted(usage.allocations, key=lambda held: -held.amount):
        for zone_id in held.zones:
            holders.setdefault((held.resource, zone_id), []).append(
                {
                    "pod": held.pod,
                    "amount": held.amount,
                    "zones": [zone_name(other) for other in held.zones],
                    "includesInit": held.includes_init,
                }
            )

    def resources(amounts: Mapping[str, ResourceInfo], zone_id: int) -> list[Report]:
        return [
            {"name": name, **asdict(amount), "heldBy": holders.get((name, zone_id), [])}
            for name, amount in amounts.items()
        ]

    for node in snapshot.machine:
        zone = published.get(node.id)
        yield {
            "name": zone_name(node.id),
            "published": zone is not None,
            "cpus": format_cpu_list(node.cpus),
            "memory": node.memory_capacity(),
            "distances": {zone_name(other): cost for other, cost in node.distances.items()},
            "resources": resources(zone.resources, node.id) if zone else [],
            "inferred": resources(zone.inferred, node.id) if zone else [],
        }


def _devices(snapshot: Snapshot, rules: Rules, hardware: Hardware) -> Iterator[Report]:
    holders = holders_by_resource(pod_allocations(snapshot, rules))
    real_zones = real_zones_of(snapshot)
    for resource, groups in sorted(snapshot.allocatable.devices.items() if snapshot.allocatable else ()):
        cards = [card for group in groups for card in _cards(group)]
        for group in sorted(cards, key=lambda card: (card.card, card.zones)):
            location = group.location or Location()
            aligned, inferred = aligned_zones(group, real_zones), inferred_zones(group, real_zones)
            driver, model = hardware.get(location.pci_address, ("", ""))
            yield {
                "resource": resource,
                "device": group.card,
                "ids": sorted(group.ids)[:_MOST_IDS],
                "count": len(group.ids),
                "available": len(group.ids) - len(common(group.ids, holders.get(resource, {}))),
                "zones": [zone_name(zone) for zone in aligned or inferred],
                "source": "kubelet" if aligned else location.source if inferred else "",
                "pciAddress": location.pci_address,
                "driver": driver,
                "model": model,
                "note": _note(group, location, placed=bool(aligned or inferred)),
            }


def _cards(group: DeviceGroup) -> list[DeviceGroup]:
    """IDs that name no card each stand for themselves, while they are few."""
    if group.card or len(group.ids) > _MOST_IDS:
        return [group]
    return [DeviceGroup(frozenset([one]), group.zones, one, group.location) for one in group.ids]


def _note(group: DeviceGroup, location: Location, *, placed: bool) -> str:
    if contradicts_sysfs(group):
        return f"sysfs says node-{location.zone}, against kubelet"
    if placed:
        return ""
    if group.zones:
        return f"kubelet says NUMA node {', '.join(map(str, group.zones))}, which is no zone here"
    return location.reason or f"NUMA node {location.zone} is above the highest zone that can be published"
