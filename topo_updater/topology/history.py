"""Carries from scan to scan what kubelet stops telling: where an unhealthy or absent device sat."""

from collections.abc import Mapping
from dataclasses import replace

from topo_updater.topology.idset import id_set
from topo_updater.topology.snapshot import DeviceGroup, Devices, History, Snapshot

_MAX_DEPARTED = 2048
"""Per resource. Beyond it, unhealthy devices are missing from capacity, which no scheduler reads."""


def carry_history(
    previous: Snapshot | None, current: Snapshot, unhealthy: Mapping[str, Mapping[int, int]]
) -> History:
    """The History of the current Snapshot. `unhealthy` has each resource that the zones last listed."""
    before = _offered(previous)
    earlier = previous.history.departed if previous else {}
    departed = {}
    for resource in {*before, *earlier}:
        groups = _offered(current).get(resource, ())
        candidates = earlier.get(resource, ())
        if before.get(resource, ()) != groups:
            candidates = _without((*before.get(resource, ()), *candidates), groups)
        if previous:
            # The Node's capacity falls when a device is removed, and not when it is unhealthy.
            removed = _capacity(previous, resource) - _capacity(current, resource)
            candidates = _window(candidates, skip=max(0, removed) if current.node_capacity else 0)
        if candidates and _still_known(current, resource):
            departed[resource] = candidates
    bound = frozenset(name for name in unhealthy if "/" in name and _still_known(current, name))
    return History(bound, departed, {name: unhealthy[name] for name in bound if unhealthy[name]})


def _offered(snapshot: Snapshot | None) -> Devices:
    return snapshot.allocatable.devices if snapshot and snapshot.allocatable else {}


def _capacity(snapshot: Snapshot, resource: str) -> int:
    return (snapshot.node_capacity or {}).get(resource, 0)


def _still_known(snapshot: Snapshot, resource: str) -> bool:
    """The Node lags kubelet by up to ten seconds, so kubelet's checkpoint counts too."""
    node = snapshot.node_capacity
    return node is None or resource in node or resource in snapshot.state.registered


def _without(groups: tuple[DeviceGroup, ...], present: tuple[DeviceGroup, ...]) -> tuple[DeviceGroup, ...]:
    placed = [
        group for group in groups if group.zones or (group.location and group.location.zone is not None)
    ]
    if not placed:
        return ()
    present_ids = {device_id for group in present for device_id in group.ids}
    left = (replace(group, ids=id_set([i for i in group.ids if i not in present_ids])) for group in placed)
    return tuple(group for group in left if group.ids)


def _window(groups: tuple[DeviceGroup, ...], skip: int) -> tuple[DeviceGroup, ...]:
    kept, room = [], _MAX_DEPARTED
    for group in groups:
        ids = sorted(group.ids)[skip : skip + room]
        skip = max(0, skip - len(group.ids))
        room -= len(ids)
        if ids:
            kept.append(replace(group, ids=frozenset(ids)))
    return tuple(kept)
