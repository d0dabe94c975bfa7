"""Which pod holds what in the zones of a node. The object names a pod only by the end of its UID."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from topo_updater.admission.machine_state import Zones
from topo_updater.fleet.reader import FleetNode
from topo_updater.nrt.attributes import HOLDINGS, parse_holdings
from topo_updater.topology.holdings import short_uid
from topo_updater.topology.usage import Allocation, Holding, zone_name


def has_holdings(fleet_node: FleetNode) -> bool:
    """Whether its object says what each pod holds. Another exporter's does not."""
    return fleet_node.topology is not None and HOLDINGS in fleet_node.topology.attributes


def holdings_by_uid(fleet_node: FleetNode) -> dict[str, Holding]:
    """By the end of the pod's UID. It is empty if the object does not say, or cannot be read."""
    with suppress(ValueError):
        return parse_holdings(fleet_node.topology.attributes.get(HOLDINGS, "") if fleet_node.topology else "")
    return {}


def holdings_by_pod(fleet_node: FleetNode) -> dict[str, Holding]:
    """By `namespace/name`. A pod that was not read is named by the end of its UID."""
    keys = {short_uid(pod.uid): pod.key for pod in fleet_node.pods or ()}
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
