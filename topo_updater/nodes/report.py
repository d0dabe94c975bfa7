"""Builds the public report of `nodes`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Literal

from topo_updater.cluster.objects import ApiPod
from topo_updater.explain.candidate import candidate
from topo_updater.fleet.belief import Standing, overstated_resource
from topo_updater.fleet.holders import allocations, has_holdings, holdings_by_pod, place_name
from topo_updater.fleet.node import FleetNode
from topo_updater.fleet.reader import MAX_NODES_ASKED, FleetReader
from topo_updater.nodes.idle import idle_devices
from topo_updater.nodes.outputs import (
    AmountsV1,
    HolderV1,
    NodesV1,
    NodeV1,
    NodeWideV1,
    NodeZoneV1,
    StrandedDevicesV1,
    StrandedInZoneV1,
    StrandedV1,
)
from topo_updater.nodes.packing import Packer, Room, Shape
from topo_updater.nodes.stranded import stranded_devices
from topo_updater.nodes.waiting_pods import waiting_kinds
from topo_updater.nrt.published import PublishedTopology, PublishedZone
from topo_updater.topology.snapshot import is_memory
from topo_updater.topology.usage import Allocation, zone_name

_STATUSES: dict[Standing, Literal["ok", "missing", "stale", "unreadable"]] = {
    Standing.MISSING: "missing",
    Standing.STALE: "stale",
    Standing.UNREADABLE: "unreadable",
}
_FEW_SHAPES = "Only the shapes of the selected nodes' pods count for what is stranded. --all-pods reads all."
_NO_SHAPES = (
    "Without the pods, their shapes are not known, and only devices are counted for what is stranded. "
    f"Give --all-pods, or -l for up to {MAX_NODES_ASKED} nodes."
)


def nodes_report(reader: FleetReader, selector: str, name: str, sizes: Sequence[int]) -> NodesV1:
    """Each node's zones and stranded devices. For a node that is asked for by name, also who holds what."""
    reports = []
    notes = []
    packer = None
    waiting = waiting_kinds(reader.client)
    label_keys = [key for kind in waiting or () for key in kind.filters.label_keys()]
    fleet_nodes = []
    for fleet_node in reader.read(selector, name, label_keys):
        if waiting:
            fleet_nodes.append(fleet_node)
        report = _node_report(fleet_node, sizes)
        if reader.pods_by_node is not None and report["status"] == "ok" and not report["cordoned"]:
            packer = packer or _packer(reader.pods_by_node.values())
            report["strandedDevices"] = list(_stranded_by_shapes(fleet_node, packer))
        if name and has_holdings(fleet_node):
            _add_holders(report["zones"], list(allocations(holdings_by_pod(fleet_node))))
        elif name and report["zones"]:
            notes.append("The node's object does not say which pods hold its resources.")
        reports.append(report)
    has_shapes = reader.pods_by_node is not None
    if not reader.has_all_pods:
        notes.append(_FEW_SHAPES if has_shapes else _NO_SHAPES)
    return {
        "nodes": reports,
        "idle": None if waiting is None else idle_devices(fleet_nodes, waiting),
        "stranded": _stranded_in_cluster(reports),
        "strandedDevices": _stranded_by_cause(reports) if has_shapes else None,
        "notes": [*reader.notes, *notes],
    }


def _packer(pods_by_node: Iterable[Sequence[ApiPod]]) -> Packer:
    pods = chain.from_iterable(pods_by_node)
    return Packer(Shape(pod.by_container) for pod in pods if not pod.finished)


def _stranded_by_shapes(fleet_node: FleetNode, packer: Packer) -> Iterator[StrandedInZoneV1]:
    assert fleet_node.topology
    resources = packer.devices_to_count(fleet_node.topology.aligned_devices(), fleet_node.node.capacity)
    if not resources:
        return
    view = candidate(fleet_node).view
    if view.unknown:
        return
    room = Room.of(view, packer.resources)
    for resource in resources:
        for zones, devices, lacks in packer.stranded(room, resource):
            yield {"resource": resource, "stranded": devices, "lacks": list(lacks), "zone": place_name(zones)}


def _stranded_by_cause(reports: Iterable[NodeV1]) -> list[StrandedDevicesV1]:
    counts = Counter[tuple[str, tuple[str, ...]]]()
    for report in reports:
        for entry in report["strandedDevices"]:
            counts[entry["resource"], tuple(entry["lacks"])] += entry["stranded"]
    return [
        {"resource": resource, "stranded": count, "lacks": list(lacks)}
        for (resource, lacks), count in sorted(counts.items())
    ]


def _add_holders(zones: Iterable[NodeZoneV1], held: Sequence[Allocation]) -> None:
    holders: dict[tuple[str, str], list[HolderV1]] = {}
    for allocation in sorted(held, key=lambda allocation: (-allocation.amount, allocation.pod)):
        names = list(map(zone_name, allocation.zones))
        for name in names:
            holder: HolderV1 = {"pod": allocation.pod, "amount": allocation.amount, "zones": names}
            holders.setdefault((name, allocation.resource), []).append(holder)
    for zone in zones:
        for resource in zone["resources"]:
            resource["heldBy"] = holders.get((zone["name"], resource["name"]), [])


def _stranded_in_cluster(reports: Iterable[NodeV1]) -> list[StrandedV1]:
    """The sums over the nodes, for each resource and size of pod."""
    free = Counter[tuple[str, int]]()
    stranded = Counter[tuple[str, int]]()
    for report in reports:
        for entry in report["stranded"]:
            key = (entry["resource"], entry["size"])
            free[key] += entry["free"]
            stranded[key] += entry["stranded"]
    return [
        StrandedV1(resource=resource, size=size, free=free[resource, size], stranded=stranded[resource, size])
        for resource, size in sorted(free)
    ]


def _node_report(fleet_node: FleetNode, sizes: Sequence[int]) -> NodeV1:
    standing = fleet_node.belief.standing
    topology = None if standing is Standing.UNREADABLE else fleet_node.topology
    config = topology.config if topology else None
    stranded = []
    if topology and standing in (Standing.CURRENT, Standing.FOREIGN) and not fleet_node.node.is_cordoned:
        stranded = _stranded_on_node(fleet_node, topology, sizes)
    zones = (
        topology.zones if topology and not overstated_resource(topology, fleet_node.unfinished_pods) else ()
    )
    return {
        "node": fleet_node.name,
        "status": _STATUSES.get(standing, "ok"),
        "staleBecause": fleet_node.why(Standing.STALE),
        "unreadableBecause": fleet_node.why(Standing.UNREADABLE),
        "uncertainBecause": fleet_node.why(Standing.UNCERTAIN),
        "cordoned": fleet_node.node.is_cordoned,
        "policy": config.policy if config else None,
        "scope": config.scope if config else None,
        "zones": [_zone_report(zone) for zone in zones],
        "nodeWide": list(_node_wide(fleet_node, topology)) if topology else [],
        "stranded": stranded,
        "strandedDevices": [],
    }


def _node_wide(fleet_node: FleetNode, topology: PublishedTopology) -> Iterator[NodeWideV1]:
    """Another exporter's object does not say which managers kubelet has."""
    config = topology.config
    if not (config and topology.is_ours):
        return
    requested = Counter(topology.requested if fleet_node.pods is None else {})
    for pod in fleet_node.unfinished_pods:
        requested.update(pod.requests)
    if not config.manages_cpu:
        millicpus = fleet_node.node.millicpus
        left = max(0, millicpus - requested["cpu"])
        yield {"name": "cpu", "allocatable": millicpus / 1000, "available": left / 1000}
    for name, size in sorted(fleet_node.node.allocatable.items()):
        if is_memory(name) and not config.manages_memory:
            yield {"name": name, "allocatable": size, "available": max(0, size - requested[name])}


def _stranded_on_node(
    fleet_node: FleetNode, topology: PublishedTopology, sizes: Sequence[int]
) -> list[StrandedV1]:
    machines = partial(topology.machines, fleet_node.node.capacity, fleet_node.node.kubelet_minor)
    return [
        StrandedV1(resource=resource, size=size, free=free, stranded=stranded)
        for resource, size, free, stranded in stranded_devices(machines, topology.aligned_devices(), sizes)
    ]


def _zone_report(zone: PublishedZone) -> NodeZoneV1:
    resources = [
        AmountsV1(name=name, capacity=info.capacity, allocatable=info.allocatable, available=info.available)
        for name, info in sorted(zone.resources.items())
    ]
    return {"name": zone_name(zone.id), "resources": resources}
