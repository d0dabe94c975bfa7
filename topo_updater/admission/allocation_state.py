"""What is free while kubelet admits one pod, container by container."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from topo_updater.admission.cpu_assignment import CpuTopology
from topo_updater.admission.machine_state import MachineState, Zones
from topo_updater.topology.requests import Amounts

_Key = tuple[str, Zones, bool]
"""Resource, zones, and whether an init container of this pod had it, so that it can be used again."""


def within(counts: Mapping[Zones, int], mask: Zones) -> int:
    """The sum of the counts that sit on at least one zone of the mask."""
    is_outside = frozenset(mask).isdisjoint
    return sum([count for zones, count in counts.items() if not is_outside(zones)])


@dataclass(frozen=True)
class AllocationState:
    """The units that are left for a pod's next container. Allocating gives a new state."""

    counts: frozenset[tuple[_Key, int]]
    memory_groups: frozenset[tuple[int, Zones]]
    free_cpus: frozenset[int]
    reusable_cpus: frozenset[int] = frozenset()

    @classmethod
    def of(cls, machine: MachineState) -> "AllocationState":
        """The state before the pod's first container."""
        free = (
            ((name, zones, False), count)
            for name, pool in machine.pools.items()
            for zones, count in pool.free.items()
        )
        counts = frozenset(entry for entry in free if entry[1] > 0)
        return cls(counts, frozenset(machine.memory_groups.items()), machine.free_cpus)

    def for_next_pod(self) -> "AllocationState":
        """The state once the pod is admitted. What only its init containers had stays with it."""
        counts = frozenset(entry for entry in self.counts if not entry[0][2])
        return AllocationState(counts, self.memory_groups, self.free_cpus)

    @cached_property
    def _by_resource(self) -> dict[tuple[str, bool], dict[Zones, int]]:
        index: dict[tuple[str, bool], dict[Zones, int]] = defaultdict(dict)
        for (resource, zones, again), count in self.counts:
            index[resource, again][zones] = count
        return index

    def free(self, resource: str) -> Mapping[Zones, int]:
        """The units that no container has, by their zones."""
        return self._by_resource[resource, False]

    def reusable(self, resource: str) -> Mapping[Zones, int]:
        """The units that only an init container of this pod had, by their zones."""
        return self._by_resource[resource, True]

    def usable(self, resource: str) -> Mapping[Zones, int]:
        """The free and the reusable units together."""
        free, reusable = self.free(resource), self.reusable(resource)
        return Counter(free) + Counter(reusable) if reusable else free

    def total(self, resource: str) -> int:
        """The number of usable units on the whole node."""
        return sum(self.usable(resource).values())

    def allocate(self, resource: str, wanted: int, mask: Zones, *, init: bool) -> Iterator["AllocationState"]:
        """Takes CPUs or devices. It gives one state for each way in which kubelet may pick them."""

        def rank(key: _Key) -> tuple[bool, bool, bool]:
            _, zones, again = key
            # The device manager hands out what an init container had first. The CPU manager does not care.
            return not again and resource != "cpu", set(mask).isdisjoint(zones), not zones

        entries = sorted(entry for entry in self.counts if entry[0][0] == resource)
        taken: dict[_Key, int] = {}
        for _, tier in groupby(sorted(entries, key=lambda one: rank(one[0])), lambda one: rank(one[0])):
            equals = list(tier)
            if (in_tier := sum(count for _, count in equals)) >= wanted:
                yield from (self._without(taken | split, init) for split in _splits(equals, wanted))
                return
            taken |= equals
            wanted -= in_tier

    def allocate_cpus(self, cpus: frozenset[int], topology: CpuTopology, *, init: bool) -> "AllocationState":
        """Takes exactly these CPUs."""
        taken = Counter[_Key](("cpu", (topology.cpus[cpu].zone,), cpu in self.reusable_cpus) for cpu in cpus)
        reusable = self.reusable_cpus | cpus if init else self.reusable_cpus - cpus
        return replace(self._without(taken, init), free_cpus=self.free_cpus - cpus, reusable_cpus=reusable)

    def released(self, resource: str) -> "AllocationState":
        """The state if an init container's units of one resource were free again."""
        counts: Counter[_Key] = Counter()
        for (name, zones, again), count in self.counts:
            counts[name, zones, again and name != resource] += count
        return replace(self, counts=frozenset(counts.items()))

    def allocate_memory(self, wanted: Amounts, mask: Zones, *, init: bool) -> "AllocationState":
        """Takes memory and hugepages from the zones of the mask, the lowest zone first."""
        counts = defaultdict(int, self.counts)
        for resource, size in wanted.items():
            left = max(0, size - counts[resource, mask, True])
            counts[resource, mask, True] += left if init else -size
            for zone in mask:
                part = min(left, counts[resource, (zone,), False])
                counts[resource, (zone,), False] -= part
                left -= part
        groups = dict(self.memory_groups) | dict.fromkeys(mask, mask)
        return AllocationState(
            _positive(counts), frozenset(groups.items()), self.free_cpus, self.reusable_cpus
        )

    def _without(self, taken: Mapping[_Key, int], init: bool) -> "AllocationState":
        counts = defaultdict(int, self.counts)
        for (resource, zones, again), count in taken.items():
            counts[resource, zones, again] -= count
            counts[resource, zones, True] += count if init else 0
        return AllocationState(_positive(counts), self.memory_groups, self.free_cpus, self.reusable_cpus)


def _positive(counts: Mapping[_Key, int]) -> frozenset[tuple[_Key, int]]:
    return frozenset([entry for entry in counts.items() if entry[1] > 0])


def _splits(entries: Sequence[tuple[_Key, int]], wanted: int) -> Iterator[dict[_Key, int]]:
    if not entries:
        yield {}
        return
    (key, count), rest = entries[0], entries[1:]
    for here in range(max(0, wanted - sum(other for _, other in rest)), min(count, wanted) + 1):
        yield from ({key: here, **split} for split in _splits(rest, wanted - here))
