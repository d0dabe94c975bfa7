"""Which pod holds what in the zones of a node. The object names a pod only by the end of its UID."""

from collections.abc import Iterator, Mapping

from topo_updater.admission.machine_state import Zones
from topo_updater.fleet.node import FleetNode
from topo_updater.topology.usage import Allocation, Holding, zone_name


def has_holdings(fleet_node: FleetNode) -> bool:
    """Whether the node has an object that says what each pod holds."""
    return fleet_node.published is not None and fleet_node.published.has_holdings


def holdings_by_uid(fleet_node: FleetNode) -> Mapping[str, Holding]:
    """What each pod holds, by its short UID. The mapping is empty if the object does not say."""
    return fleet_node.published.holdings if fleet_node.published else {}


def holdings_by_pod(fleet_node: FleetNode) -> dict[str, Holding]:
    """By `namespace/name`. A pod that was not read is named by the end of its UID."""
    keys = {pod.short_uid: pod.key for pod in fleet_node.pods or ()}
    return {keys.get(uid, f"UID ...{uid}"): holding for uid, holding in holdings_by_uid(fleet_node).items()}


def allocations(holdings: Mapping[str, Holding]) -> Iterator[Allocation]:
    """The same holdings, as one entry for each pod, resource and place."""
    for pod, holding in holdings.items():
        for zone, cpus in holding.cpus.items():
            yield Allocation("cpu", (zone,), pod, len(cpus))
        for (resource, zones), amount in holding.amounts.items():
            yield Allocation(resource, zones, pod, amount)


def place_name(zones: Zones) -> str:
    """Such as `node-0`, or `node-0+node-1` for what sits on both. Empty for no zone."""
    return "+".join(map(zone_name, zones))
