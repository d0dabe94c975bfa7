"""The sets of zones that could serve a request, and the Topology Manager's choice among them."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from topo_updater.admission.stock import Stock, within
from topo_updater.admission.supply import Supply, Zones
from topo_updater.topology.demand import Amounts
from topo_updater.topology.snapshot import is_memory

MOST_ZONES_COMBINED = 8
"""kubelet's own default limit. Beyond it, only single zones are tried."""


class Hint(NamedTuple):
    zones: Zones
    preferred: bool
    """As narrow as the request could be on an empty machine."""


def choose_zones(supply: Supply, stock: Stock, wanted: Amounts) -> Hint:
    """The strict policies admit only a preferred one."""
    policy = supply.config.policy
    if policy == "none":
        return Hint((), False)
    memory = {name: size for name, size in wanted.items() if is_memory(name)}
    offers = [
        _unit_hints(supply, stock, name, count)
        for name, count in wanted.items()
        if name not in memory and any(supply.pools[name].size)
    ]
    # Memory that fits nowhere states no preference, and fails later, when it is handed out.
    if memory and (hints := memory_hints(supply, stock, memory)):
        offers += [hints] * len(memory)
    if not offers:
        return Hint(() if policy == "single-numa-node" else supply.zones, True)
    agreed = set.intersection(*({hint.zones for hint in hints if hint.preferred} for hints in offers))
    if policy == "single-numa-node":
        agreed = {zones for zones in agreed if len(zones) == 1}
    if agreed:
        return Hint(min(agreed, key=narrowness), True)
    return Hint(_compromise(supply.zones, offers), False)


def memory_hints(supply: Supply, stock: Stock, wanted: Amounts) -> list[Hint]:
    """Memory and hugepages come from the same zones."""
    large_enough = [
        mask
        for mask in _masks(supply.zones)
        if all(within(supply.pools[name].size, mask) >= size for name, size in wanted.items())
    ]
    return [
        Hint(mask, len(mask) == len(large_enough[0]))
        for mask in large_enough
        if not splits_a_group(stock, mask)
        and all(
            within(stock.free(name), mask) + stock.reusable(name).get(mask, 0) >= size
            for name, size in wanted.items()
        )
    ]


def splits_a_group(stock: Stock, mask: Zones) -> bool:
    return any(zone in mask and group != mask for zone, group in stock.memory_groups)


def narrowness(zones: Zones) -> tuple[int, int]:
    return len(zones), sum(1 << zone for zone in zones)


def _unit_hints(supply: Supply, stock: Stock, resource: str, wanted: int) -> list[Hint]:
    masks = list(_masks(supply.zones))
    size, usable, reusable = supply.pools[resource].size, stock.usable(resource), stock.reusable(resource)
    fewest = next((len(mask) for mask in masks if within(size, mask) >= wanted), 0)
    return [
        Hint(mask, len(mask) == fewest)
        for mask in masks
        if within(usable, mask) >= wanted and all(set(zones) & set(mask) for zones in reusable if zones)
    ]


def _compromise(all_zones: Zones, offers: list[list[Hint]]) -> Zones:
    """An overlap of one hint per resource, as near as can be to the width that the neediest one has."""
    overlaps = {frozenset(all_zones)}
    for hints in filter(None, offers):
        overlaps = {overlap.intersection(hint.zones) for overlap in overlaps for hint in hints}
    width = max((len(hints[0].zones) for hints in offers if hints), default=0)
    return min(
        (tuple(sorted(overlap)) for overlap in overlaps if overlap),
        key=lambda zones: (len(zones) > width, abs(len(zones) - width), narrowness(zones)),
        default=all_zones,
    )


def _masks(zones: Zones) -> Iterator[Zones]:
    """The narrowest first."""
    for width in range(1, len(zones) + 1 if len(zones) <= MOST_ZONES_COMBINED else 2):
        yield from combinations(zones, width)
