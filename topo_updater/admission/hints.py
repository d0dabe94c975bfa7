"""Topology hints: the sets of zones that could serve a request, and kubelet's choice among them."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from topo_updater.admission.allocation_state import AllocationState, within
from topo_updater.admission.cpu_assignment import ALIGN_BY_SOCKET
from topo_updater.admission.machine_state import MachineState, Zones
from topo_updater.topology.requests import Amounts
from topo_updater.topology.snapshot import STRICT_POLICIES, is_memory

PREFER_CLOSEST = "prefer-closest-numa-nodes"
MAX_ZONES_COMBINED = 8
"""kubelet's own default limit. Beyond it, only single zones are tried."""


class TopologyHint(NamedTuple):
    """A set of zones that could serve a request, as in kubelet's Topology Manager."""

    zones: Zones
    preferred: bool
    """As narrow as the request could be on an empty machine."""


class _HintProvider(NamedTuple):
    """The hints of one resource. Room is checked last, since the first preferred hint usually decides."""

    masks: Mapping[Zones, bool]
    """The sets of zones that are large enough, the narrowest first, and whether each is preferred."""
    has_room: Callable[[Zones], bool]

    def hints(self) -> Iterator[TopologyHint]:
        return (
            TopologyHint(mask, preferred) for mask, preferred in self.masks.items() if self.has_room(mask)
        )


def best_hint(machine: MachineState, state: AllocationState, wanted: Amounts) -> TopologyHint:
    """The hint that kubelet merges from those of all resources. Strict policies need a preferred one."""
    policy = machine.config.policy
    if policy == "none":
        return TopologyHint((), False)
    memory = {name: size for name, size in wanted.items() if is_memory(name)}
    providers = [
        _unit_provider(machine, state, name, count)
        for name, count in wanted.items()
        if name not in memory and any(machine.pools[name].size)
    ]
    # Memory that fits nowhere states no preference, and fails later, when it is handed out.
    if memory and any((of_memory := _memory_provider(machine, state, memory)).hints()):
        providers += [of_memory] * len(memory)
    if not providers:
        return TopologyHint(() if policy == "single-numa-node" else machine.zones, True)
    preferred = (mask for mask, is_preferred in providers[0].masks.items() if is_preferred)
    agreed = (
        mask for mask in preferred if all(one.masks.get(mask) and one.has_room(mask) for one in providers)
    )
    best: Zones | None
    if policy == "single-numa-node":
        best = next((mask for mask in agreed if len(mask) == 1), None)
    else:
        best = min(agreed, key=lambda zones: _merged_order(machine, zones), default=None)
    if best or policy in STRICT_POLICIES:
        return TopologyHint(best or (), bool(best))
    offers = [[*filter(one.has_room, one.masks)] for one in providers]
    return TopologyHint(_merge_unpreferred(machine, offers), False)


def memory_hints(machine: MachineState, state: AllocationState, wanted: Amounts) -> Iterator[TopologyHint]:
    """The Memory Manager's hints, the best first. Memory and hugepages come from the same zones."""
    return _memory_provider(machine, state, wanted).hints()


def splits_a_group(state: AllocationState, mask: Zones) -> bool:
    """Whether the mask has a zone whose memory is in use together with another set of zones."""
    return any(zone in mask and group != mask for zone, group in state.memory_groups)


def _merged_order(machine: MachineState, zones: Zones) -> tuple[int, int, int]:
    """The rank of a merged hint. A policy option prefers the zones that lie closer together."""
    by_distance = PREFER_CLOSEST in machine.config.options and machine.config.policy != "single-numa-node"
    distances = (machine.distances.get(one, {}).get(other, 0) for one in zones for other in zones)
    return len(zones), sum(distances) if by_distance else 0, _bitmask(zones)


def _memory_provider(machine: MachineState, state: AllocationState, wanted: Amounts) -> _HintProvider:
    def has_room(mask: Zones) -> bool:
        return not splits_a_group(state, mask) and all(
            within(state.free(name), mask) + state.reusable(name).get(mask, 0) >= size
            for name, size in wanted.items()
        )

    return _HintProvider(_large_enough(machine, machine.zones, wanted), has_room)


def _unit_provider(
    machine: MachineState, state: AllocationState, resource: str, wanted: int
) -> _HintProvider:
    usable, tied = state.usable(resource), [zones for zones in state.reusable(resource) if zones]
    # From 1.36, the device manager too names only the zones that have the resource.
    own = machine.pools[resource].zones.intersection(machine.zones)
    zones = tuple(sorted(own)) if own and (resource == "cpu" or machine.minor >= 36) else machine.zones
    masks = _large_enough(machine, zones, {resource: wanted})
    if masks and resource == "cpu" and ALIGN_BY_SOCKET in machine.config.options:
        fewest = min(map(len, masks))
        masks = {mask: masks[mask] or _is_on_fewest_sockets(machine, mask, fewest) for mask in masks}
    return _HintProvider(
        masks, lambda mask: within(usable, mask) >= wanted and not any(map(set(mask).isdisjoint, tied))
    )


def _large_enough(machine: MachineState, zones: Zones, wanted: Amounts) -> Mapping[Zones, bool]:
    """The sets of zones that could serve a request on an empty machine, and whether each is a narrowest."""
    sizes = tuple((tuple(machine.pools[name].size.items()), amount) for name, amount in wanted.items())
    return _masks_for(zones, sizes)


@lru_cache(maxsize=128)
def _masks_for(
    zones: Zones, sizes: tuple[tuple[tuple[tuple[Zones, int], ...], int], ...]
) -> Mapping[Zones, bool]:
    pools = [(dict(size), amount) for size, amount in sizes]
    masks = [mask for mask in _masks(zones) if all(within(size, mask) >= amount for size, amount in pools)]
    return {mask: len(mask) == len(masks[0]) for mask in masks}


def _is_on_fewest_sockets(machine: MachineState, mask: Zones, fewest_zones: int) -> bool:
    if not (topology := machine.cpu_topology):
        return False
    per_socket = topology.count("zone") // topology.count("socket")
    return bool(per_socket) and len(topology.sockets_of(mask)) == -(-fewest_zones // per_socket)


def _merge_unpreferred(machine: MachineState, offers: list[list[Zones]]) -> Zones:
    """An overlap of one hint per resource, as wide as the resource that needs most zones."""
    overlaps = {_bitmask(machine.zones)}
    for masks in filter(None, offers):
        overlaps = {overlap & bits for bits in map(_bitmask, masks) for overlap in overlaps}
    width = max((len(masks[0]) for masks in offers if masks), default=0)
    return min(
        (tuple(zone for zone in machine.zones if overlap >> zone & 1) for overlap in overlaps if overlap),
        key=lambda zones: (len(zones) > width, abs(len(zones) - width), _merged_order(machine, zones)),
        default=machine.zones,
    )


def _masks(zones: Zones) -> Iterator[Zones]:
    """Every set of zones, in kubelet's order of hints: fewer zones first, and then lower ones."""
    for width in range(1, len(zones) + 1 if len(zones) <= MAX_ZONES_COMBINED else 2):
        yield from sorted(combinations(zones, width), key=_bitmask)


@lru_cache(maxsize=1 << MAX_ZONES_COMBINED)
def _bitmask(zones: Zones) -> int:
    return sum(1 << zone for zone in zones)
