"""What is free while kubelet admits one pod, container by container."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from topo_updater.admission.cpu_assignment import CpuTopology
from topo_updater.admission.machine_state import MachineState, Zones
from topo_updater.topology.requests import Amounts

_Counts = Mapping[Zones, int]
"""Units by the zones that they sit on. No count is 0."""
_Place = tuple[Zones, bool]
"""Zones, and whether an init container of this pod had the units, so that they can be used again."""
_NOTHING: _Counts = {}


def within(counts: _Counts, mask: Zones) -> int:
    """The sum of the counts that sit on at least one zone of the mask."""
    is_outside = frozenset(mask).isdisjoint
    return sum([count for zones, count in counts.items() if not is_outside(zones)])


class AllocationState(NamedTuple):
    """The units that are left for a pod's next container. Allocating gives a new state."""

    free_units: Mapping[str, _Counts]
    memory_groups: Mapping[int, Zones]
    free_cpus: frozenset[int]
    reusable_units: Mapping[str, _Counts] = {}
    reusable_cpus: frozenset[int] = frozenset()

    @classmethod
    def of(cls, machine: MachineState) -> "AllocationState":
        """The state before the pod's first container."""
        free = {
            name: {zones: count for zones, count in pool.free.items() if count > 0}
            for name, pool in machine.pools.items()
        }
        return cls(free, machine.memory_groups, machine.free_cpus)

    def __hash__(self) -> int:
        units = (*self.free_units.values(), *self.reusable_units.values())
        return hash((sum([hash(frozenset(counts.items())) for counts in units]), self.free_cpus))

    def sort_key(self) -> list[tuple[str, Zones, bool, int]]:
        """It makes a choice among states the same in every run."""
        return sorted(
            (name, zones, again, count)
            for again, units in ((False, self.free_units), (True, self.reusable_units))
            for name, counts in units.items()
            for zones, count in counts.items()
        )

    def for_next_pod(self) -> "AllocationState":
        """The state once the pod is admitted. What only its init containers had stays with it."""
        return AllocationState(self.free_units, self.memory_groups, self.free_cpus)

    def free(self, resource: str) -> _Counts:
        """The units that no container has."""
        return self.free_units.get(resource, _NOTHING)

    def reusable(self, resource: str) -> _Counts:
        """The units that only an init container of this pod had."""
        return self.reusable_units.get(resource, _NOTHING)

    def usable(self, resource: str) -> _Counts:
        """The free and the reusable units together."""
        free, reusable = self.free(resource), self.reusable_units.get(resource)
        return Counter(free) + Counter(reusable) if reusable else free

    def total(self, resource: str) -> int:
        """The number of usable units on the whole node."""
        return sum(self.usable(resource).values())

    def allocate(self, resource: str, wanted: int, mask: Zones, *, init: bool) -> Iterator["AllocationState"]:
        """Takes CPUs or devices. It gives one state for each way in which kubelet may pick them."""
        tiers: dict[tuple[bool, bool, bool], list[tuple[_Place, int]]] = {}
        is_outside = frozenset(mask).isdisjoint
        for again, counts in ((False, self.free(resource)), (True, self.reusable(resource))):
            # The device manager hands out what an init container had first. The CPU manager does not care.
            is_later = not again and resource != "cpu"
            for zones, count in counts.items():
                tiers.setdefault((is_later, is_outside(zones), not zones), []).append(((zones, again), count))
        taken: dict[_Place, int] = {}
        for rank in sorted(tiers):
            equals = sorted(tiers[rank])
            if (in_tier := sum([count for _, count in equals])) >= wanted:
                for split in _splits(equals, wanted, in_tier):
                    yield self._without(resource, taken | split, init)
                return
            taken |= equals
            wanted -= in_tier

    def allocate_cpus(self, cpus: frozenset[int], topology: CpuTopology, *, init: bool) -> "AllocationState":
        """Takes exactly these CPUs."""
        taken = Counter[_Place]([((topology.cpus[cpu].zone,), cpu in self.reusable_cpus) for cpu in cpus])
        reusable = self.reusable_cpus | cpus if init else self.reusable_cpus - cpus
        return self._without("cpu", taken, init)._replace(
            free_cpus=self.free_cpus - cpus, reusable_cpus=reusable
        )

    def released(self, resource: str) -> "AllocationState":
        """The state if an init container's units of one resource were free again."""
        return self._with(resource, self.usable(resource), _NOTHING, self.memory_groups)

    def allocate_memory(self, wanted: Amounts, mask: Zones, *, init: bool) -> "AllocationState":
        """Takes memory and hugepages from the zones of the mask, the lowest zone first."""
        state, groups = self, {**self.memory_groups, **dict.fromkeys(mask, mask)}
        for resource, size in wanted.items():
            free, reusable = {**self.free(resource)}, {**self.reusable(resource)}
            left = max(0, size - reusable.get(mask, 0))
            _add(reusable, mask, left if init else -size)
            for zone in mask:
                part = min(left, free.get((zone,), 0))
                _add(free, (zone,), -part)
                left -= part
            state = state._with(resource, free, reusable, groups)
        return state

    def _without(self, resource: str, taken: Mapping[_Place, int], init: bool) -> "AllocationState":
        free, reusable = {**self.free(resource)}, {**self.reusable(resource)}
        for (zones, again), count in taken.items():
            _add(reusable if again else free, zones, -count)
            if init:
                _add(reusable, zones, count)
        return self._with(resource, free, reusable, self.memory_groups)

    def _with(
        self, resource: str, free: _Counts, reusable: _Counts, groups: Mapping[int, Zones]
    ) -> "AllocationState":
        again = {**self.reusable_units, resource: reusable}
        if not reusable:  # so that equal states compare equal
            del again[resource]
        free_units = {**self.free_units, resource: free}
        return AllocationState(free_units, groups, self.free_cpus, again, self.reusable_cpus)


def _add(counts: dict[Zones, int], zones: Zones, change: int) -> None:
    if (count := counts.get(zones, 0) + change) > 0:
        counts[zones] = count
    else:
        counts.pop(zones, None)


def _splits(entries: Sequence[tuple[_Place, int]], wanted: int, total: int) -> Iterator[dict[_Place, int]]:
    """Each way to take `wanted` of the `total` units that the entries have."""
    (place, count), rest = entries[0], entries[1:]
    for here in range(max(0, wanted - (total - count)), min(count, wanted) + 1):
        for split in _splits(rest, wanted - here, total - count) if here < wanted else ({},):
            yield {place: here, **split}
