"""Topology hints: the sets of zones that could serve a request, and kubelet's choice among them."""

from functools import reduce
from operator import and_
from typing import NamedTuple

from topo_updater.admission.allocation_state import AllocationState, within
from topo_updater.admission.cpu_assignment import ALIGN_BY_SOCKET
from topo_updater.admission.machine_state import MachineState, Zones
from topo_updater.admission.masks import MaskSet, masks_of
from topo_updater.topology.requests import Amounts
from topo_updater.topology.snapshot import STRICT_POLICIES, is_memory

PREFER_CLOSEST = "prefer-closest-numa-nodes"


class TopologyHint(NamedTuple):
    """A set of zones that could serve a request, as in kubelet's Topology Manager."""

    zones: Zones
    preferred: bool
    """As narrow as the request could be on an empty machine."""


class MemoryHints:
    """The Memory Manager's hints for one request. Memory and hugepages come from the same zones."""

    def __init__(self, machine: MachineState, wanted: Amounts) -> None:
        self._masks, self._wanted = masks_of(machine.zones), wanted
        self._large_enough = self._masks.all
        for name, size in wanted.items():
            self._large_enough &= self._masks.holding(machine.pools[name].size, size)
        self.preferred = self._masks.narrowest(self._large_enough)

    def with_room(self, state: AllocationState) -> MaskSet:
        """The masks that the manager offers now."""
        masks, offered = self._masks, self._large_enough
        for name, size in self._wanted.items():
            roomy = masks.holding(free := state.free(name), size)
            for mask, reusable in state.reusable(name).items():
                roomy |= masks.only(mask) if within(free, mask) + reusable >= size else 0
            offered &= roomy
        return offered & masks.keeping(state.memory_groups)

    def widened(self, state: AllocationState, zones: Zones) -> TopologyHint | None:
        """The best hint that has all of the zones."""
        masks = self._masks
        wider = reduce(and_, (masks.touching((zone,)) for zone in zones), self.with_room(state))
        best = masks.narrowest(wider)
        return TopologyHint(next(masks.each(best)), bool(best & self.preferred)) if best else None


class _UnitHints:
    """The hints of the CPU manager, or those of the device manager for one resource."""

    def __init__(self, machine: MachineState, resource: str, wanted: int) -> None:
        self._masks = masks = masks_of(machine.zones)
        self._resource, self._wanted, pool = resource, wanted, machine.pools[resource]
        self._large_enough = masks.holding(pool.size, wanted)
        # From 1.36, the device manager too names only the zones that have the resource.
        if (resource == "cpu" or machine.minor >= 36) and not pool.zones.isdisjoint(machine.zones):
            self._large_enough &= ~masks.touching(tuple({*machine.zones} - pool.zones))
        self.preferred = masks.narrowest(self._large_enough)
        if resource == "cpu" and ALIGN_BY_SOCKET in machine.config.options:
            fewest = masks.width(self._large_enough)
            for mask in masks.each(self._large_enough):
                self.preferred |= masks.only(mask) if _is_on_fewest_sockets(machine, mask, fewest) else 0

    def with_room(self, state: AllocationState) -> MaskSet:
        """The masks that the manager offers now. Each has the zones of what an init container had."""
        offered = self._large_enough & self._masks.holding(state.usable(self._resource), self._wanted)
        for zones in filter(None, state.reusable(self._resource)):
            offered &= self._masks.touching(zones)
        return offered


class Hints:
    """The hints of all managers for one container or pod."""

    def __init__(self, machine: MachineState, wanted: Amounts) -> None:
        self._machine, self._masks = machine, masks_of(machine.zones)
        wanted = {} if machine.config.policy == "none" else wanted
        self._memory = {name: size for name, size in wanted.items() if is_memory(name)}
        self._of_memory = MemoryHints(machine, self._memory) if self._memory else None
        self._of_units = [
            _UnitHints(machine, name, count)
            for name, count in wanted.items()
            if name not in self._memory and any(machine.pools[name].size)
        ]

    def best(self, state: AllocationState) -> TopologyHint:
        """The hint that kubelet merges from them. Strict policies need a preferred one."""
        policy, masks = self._machine.config.policy, self._masks
        if policy == "none":
            return TopologyHint((), False)
        offers, agreed = [], masks.of_width[1] if policy == "single-numa-node" else masks.all
        for hints in self._of_units:
            offers.append(hints.with_room(state))
            agreed &= offers[-1] & hints.preferred
        # Memory that fits nowhere states no preference, and fails later, when it is handed out.
        if self._of_memory and (offer := self._of_memory.with_room(state)):
            offers += [offer] * len(self._memory)
            agreed &= offer & self._of_memory.preferred
        if not offers:
            return TopologyHint(() if policy == "single-numa-node" else self._machine.zones, True)
        if agreed:
            return TopologyHint(self._first(masks.narrowest(agreed)), True)
        return TopologyHint(() if policy in STRICT_POLICIES else self._unpreferred(offers), False)

    def _unpreferred(self, offers: list[MaskSet]) -> Zones:
        """An overlap of one hint per resource, as wide as the resource that needs most zones."""
        if not any(offers):
            return self._machine.zones
        masks = self._masks
        overlaps, width = reduce(masks.overlaps, filter(None, offers)), max(map(masks.width, offers))
        nearest = (overlaps & one for one in (*masks.of_width[width::-1], *masks.of_width[width:]))
        return next(map(self._first, filter(None, nearest)), self._machine.zones)

    def _first(self, equally_wide: MaskSet) -> Zones:
        """The one with the lowest zones. A policy option prefers zones that lie closer together."""
        machine, candidates = self._machine, self._masks.each(equally_wide)
        if PREFER_CLOSEST not in machine.config.options or machine.config.policy == "single-numa-node":
            return next(candidates)
        return min(
            candidates,
            key=lambda zones: sum(machine.distances.get(a, {}).get(b, 0) for a in zones for b in zones),
        )


def splits_a_group(state: AllocationState, mask: Zones) -> bool:
    """Whether the mask has a zone whose memory is in use together with another set of zones."""
    return any(state.memory_groups.get(zone, mask) != mask for zone in mask)


def _is_on_fewest_sockets(machine: MachineState, mask: Zones, fewest_zones: int) -> bool:
    if not (topology := machine.cpu_topology):
        return False
    per_socket = topology.count("zone") // topology.count("socket")
    return bool(per_socket) and len(topology.sockets_of(mask)) == -(-fewest_zones // per_socket)
