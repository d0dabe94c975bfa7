"""Topology hints: the sets of zones that could serve a request, and kubelet's choice among them."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from topo_updater.admission.allocation_state import AllocationState, within
from topo_updater.admission.cpu_assignment import ALIGN_BY_SOCKET
from topo_updater.admission.machine_state import MachineState, Zones
from topo_updater.topology.requests import Amounts
from topo_updater.topology.snapshot import is_memory

PREFER_CLOSEST = "prefer-closest-numa-nodes"
MAX_ZONES_COMBINED = 8
"""kubelet's own default limit. Beyond it, only single zones are tried."""


class TopologyHint(NamedTuple):
    """A set of zones that could serve a request, as in kubelet's Topology Manager."""

    zones: Zones
    preferred: bool
    """As narrow as the request could be on an empty machine."""


def best_hint(machine: MachineState, state: AllocationState, wanted: Amounts) -> TopologyHint:
    """The hint that kubelet merges from those of all resources. Strict policies need a preferred one."""
    policy = machine.config.policy
    if policy == "none":
        return TopologyHint((), False)
    memory = {name: size for name, size in wanted.items() if is_memory(name)}
    offers = [
        _unit_hints(machine, state, name, count)
        for name, count in wanted.items()
        if name not in memory and any(machine.pools[name].size)
    ]
    # Memory that fits nowhere states no preference, and fails later, when it is handed out.
    if memory and (hints := memory_hints(machine, state, memory)):
        offers += [hints] * len(memory)
    if not offers:
        return TopologyHint(() if policy == "single-numa-node" else machine.zones, True)
    agreed = set.intersection(*({hint.zones for hint in hints if hint.preferred} for hints in offers))
    if policy == "single-numa-node":
        agreed = {zones for zones in agreed if len(zones) == 1}
    if agreed:
        return TopologyHint(min(agreed, key=lambda zones: _merged_order(machine, zones)), True)
    return TopologyHint(_merge_unpreferred(machine, offers), False)


def memory_hints(machine: MachineState, state: AllocationState, wanted: Amounts) -> list[TopologyHint]:
    """The Memory Manager's hints. Memory and hugepages come from the same zones."""
    large_enough = [
        mask
        for mask in _masks(machine.zones)
        if all(within(machine.pools[name].size, mask) >= size for name, size in wanted.items())
    ]
    return [
        TopologyHint(mask, len(mask) == len(large_enough[0]))
        for mask in large_enough
        if not splits_a_group(state, mask)
        and all(
            within(state.free(name), mask) + state.reusable(name).get(mask, 0) >= size
            for name, size in wanted.items()
        )
    ]


def splits_a_group(state: AllocationState, mask: Zones) -> bool:
    """Whether the mask has a zone whose memory is in use together with another set of zones."""
    return any(zone in mask and group != mask for zone, group in state.memory_groups)


def hint_order(zones: Zones) -> tuple[int, int]:
    """The key by which kubelet ranks hints: fewer zones first, and then lower ones."""
    return len(zones), sum(1 << zone for zone in zones)


def _merged_order(machine: MachineState, zones: Zones) -> tuple[int, int, int]:
    """The same for merged hints, among which a policy option prefers the zones that lie closer together."""
    by_distance = PREFER_CLOSEST in machine.config.options and machine.config.policy != "single-numa-node"
    distance = sum(machine.distances.get(one, {}).get(other, 0) for one in zones for other in zones)
    return len(zones), distance if by_distance else 0, hint_order(zones)[1]


def _unit_hints(
    machine: MachineState, state: AllocationState, resource: str, wanted: int
) -> list[TopologyHint]:
    size, usable, reusable = machine.pools[resource].size, state.usable(resource), state.reusable(resource)
    # From 1.36, the device manager too names only the zones that have the resource.
    own = tuple(zone for zone in machine.zones if within(size, (zone,)))
    masks = list(_masks(own if own and (resource == "cpu" or machine.minor >= 36) else machine.zones))
    fewest = next((len(mask) for mask in masks if within(size, mask) >= wanted), 0)
    return [
        TopologyHint(
            mask, len(mask) == fewest or (resource == "cpu" and _is_on_fewest_sockets(machine, mask, fewest))
        )
        for mask in masks
        if within(usable, mask) >= wanted and all(set(zones) & set(mask) for zones in reusable if zones)
    ]


def _is_on_fewest_sockets(machine: MachineState, mask: Zones, fewest_zones: int) -> bool:
    if not (ALIGN_BY_SOCKET in machine.config.options and (topology := machine.cpu_topology)):
        return False
    per_socket = topology.count("zone") // topology.count("socket")
    return bool(per_socket) and len(topology.sockets_of(mask)) == -(-fewest_zones // per_socket)


def _merge_unpreferred(machine: MachineState, offers: list[list[TopologyHint]]) -> Zones:
    """An overlap of one hint per resource, as wide as the resource that needs most zones."""
    overlaps = {frozenset(machine.zones)}
    for hints in filter(None, offers):
        overlaps = {overlap.intersection(hint.zones) for overlap in overlaps for hint in hints}
    width = max((len(hints[0].zones) for hints in offers if hints), default=0)
    return min(
        (tuple(sorted(overlap)) for overlap in overlaps if overlap),
        key=lambda zones: (len(zones) > width, abs(len(zones) - width), _merged_order(machine, zones)),
        default=machine.zones,
    )


def _masks(zones: Zones) -> Iterator[Zones]:
    """Every set of zones, the narrowest first."""
    for width in range(1, len(zones) + 1 if len(zones) <= MAX_ZONES_COMBINED else 2):
        yield from combinations(zones, width)
