"""From the wish for one resource, and where it stands, to what is advertised. No step may harm a pod."""

from collections.abc import Set
from dataclasses import dataclass, replace

from topo_updater.base.findings import Finding, Kind
from topo_updater.mock.config import Transport
from topo_updater.mock.listing import MAX_LIST_BYTES, Listing, Zone
from topo_updater.mock.record import Entry
from topo_updater.mock.wishes import Wish

AUTO_PLUGIN_LIMIT = 10_000
MOST_PLAIN_IDS = 123_011
_TO_STATUS = "drain the node and set transport: node-status; it then reads 0 for five minutes"


@dataclass(frozen=True)
class Standing:
    entry: Entry | None = None
    """Our record of it."""
    capacity: int | None = None
    """On the Node."""
    known_to_kubelet: bool = False
    """As a plugin's, which lasts until five minutes after the plugin has gone."""
    held_ids: Set[str] = frozenset()
    in_use: int | None = 0
    """What this node's pods ask for; None where they cannot be read."""
    rival: str = ""
    may_write_status: bool = True


@dataclass(frozen=True)
class Plan:
    entry: Entry | None = None
    """The record from now on. If it ends, the Node's key is deleted."""
    listing: Listing | None = None
    status: int | None = None
    finding: Finding | None = None
    leave_alone: bool = False


def plan(name: str, wish: Wish, standing: Standing) -> Plan:
    entry = standing.entry
    if standing.rival:
        return Plan(leave_alone=True) if wish.count == 0 else _left_alone(name, standing.rival, entry)
    ours = bool(entry and entry.count)
    count = wish.count
    if count is None:  # a plugin that we take over from has left its value with kubelet
        count = entry.count if entry else (standing.capacity or 0) * bool(standing.held_ids)
    if not count or not (wish.healthy or ours):
        return _withdrawal(standing)
    if standing.capacity and not (entry or standing.known_to_kubelet):
        return _left_alone(name, "something else has put it in the Node's status", None)
    wish = replace(wish, count=count)
    if _transport(wish, standing) == "node-status":
        return _by_status(name, wish, standing)
    return _by_plugin(name, wish, standing)


def _transport(wish: Wish, standing: Standing) -> Transport:
    """A live resource keeps its transport unless the config says otherwise, since a switch costs pods."""
    on_status = bool(standing.entry and standing.entry.transport == "node-status" and standing.capacity)
    if standing.held_ids:
        return "device-plugin"
    if wish.needs_plugin or wish.transport == "device-plugin":
        stays = on_status and (standing.in_use != 0 or not _fits(_listing(wish, standing), wish))
        return "node-status" if stays else "device-plugin"
    if on_status or wish.transport == "node-status":
        return (
            "node-status" if standing.may_write_status or not standing.known_to_kubelet else "device-plugin"
        )
    if not standing.may_write_status or (wish.count or 0) <= AUTO_PLUGIN_LIMIT:
        return "device-plugin"
    serving = standing.entry and standing.entry.transport == "device-plugin" and standing.entry.count
    taking_over = standing.known_to_kubelet and _fits(_listing(wish, standing), wish)
    return "device-plugin" if serving or taking_over else "node-status"


def _by_status(name: str, wish: Wish, standing: Standing) -> Plan:
    count, entry = wish.count or 0, Entry(transport="node-status", count=wish.count, hami=wish.from_hami)
    if standing.known_to_kubelet:
        why = "kubelet overwrites it until five minutes after its device plugin has gone"
        return Plan(entry, finding=_held_back(name, f"reads 0: {why}", "It is written once that is over"))
    floor = (standing.capacity or 0) if standing.in_use is None else standing.in_use
    finding = None
    if wish.needs_plugin or wish.transport == "device-plugin":
        fix = "It moves to the device plugin once no pod uses it, if its list fits"
        finding = _held_back(name, "stays in the Node's status, with no host devices or zones", fix)
    return Plan(entry, status=max(count, min(floor, standing.capacity or floor)), finding=finding)


def _by_plugin(name: str, wish: Wish, standing: Standing) -> Plan:
    listing, finding, count = _listing(wish, standing), None, wish.count or 0
    if not _fits(listing, wish):
        last = standing.entry.count if standing.entry else (standing.capacity or 0) * bool(standing.held_ids)
        listing = _listing(replace(wish, count=last, zones={}), standing)
        if not (last and _fits(listing, wish)):
            return replace(_withdrawal(standing), finding=_too_large(name, wish, standing, 0))
        count, finding = last, _too_large(name, wish, standing, last)
    elif wish.transport == "node-status":
        why = "pods hold its device IDs" if standing.held_ids else "we may not write the Node's status"
        finding = _held_back(name, f"stays with the device plugin: {why}", "It moves once that has changed")
    return Plan(Entry(transport="device-plugin", count=count, hami=wish.from_hami), listing, finding=finding)


def _withdrawal(standing: Standing) -> Plan:
    entry = standing.entry
    if not entry or not (standing.known_to_kubelet or standing.held_ids):
        return Plan()
    # kubelet would write the key again, so it is deleted only when kubelet has forgotten the plugin.
    leaving = Entry(transport="device-plugin", count=0, hami=entry.hami)
    return Plan(leaving, Listing.of({}, standing.held_ids) if standing.held_ids else None)


def _listing(wish: Wish, standing: Standing) -> Listing:
    counts: dict[Zone, int] = {zone: count for zone, count in wish.zones.items()} or {None: wish.count or 0}  # noqa: C416
    return Listing.of(counts, standing.held_ids, healthy=wish.healthy)


def _fits(listing: Listing, wish: Wish) -> bool:
    """A list with host devices must also fit once it says Unhealthy."""
    return listing.encoded_size(healthy=not wish.needs_plugin) <= MAX_LIST_BYTES


def _too_large(name: str, wish: Wish, standing: Standing, last: int) -> Finding:
    count = wish.count or 0
    if wish.needs_plugin:
        fix = "Lower the count: host devices and zones need the plugin"
    elif not standing.may_write_status:
        fix = "Grant patch on nodes/status"
    else:
        fix = f"To get all of it, {_TO_STATUS if last else 'set transport: node-status'}"
    if wish.memory_factor:
        factor = count * wish.memory_factor // (MOST_PLAIN_IDS + 1) + 1
        fix += f". Or set HAMi's memoryFactor to {factor} or more, which changes the unit of every pod"
    outcome = f"keeps its last value, {last}" if last else "is not advertised"
    return _held_back(name, f"{outcome}: {count} devices do not fit kubelet's 4 MiB list", fix)


def _held_back(name: str, state: str, fix: str) -> Finding:
    return Finding(Kind.MOCK_HELD_BACK, name, f"{name} {state}", fix)


def _left_alone(name: str, why: str, entry: Entry | None) -> Plan:
    fix = "Remove the other source, and we take over; or take the resource out of our config"
    return Plan(
        entry, finding=Finding(Kind.MOCK_RIVAL, name, f"{name} is left alone: {why}", fix), leave_alone=True
    )
