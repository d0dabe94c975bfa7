"""A quick proof that kubelet admits some pods in whichever order it takes them.

Following every order takes too long beyond a handful of pods. But a simple pod is refused only if each zone
lacks one of its resources. To bring that about, the other pods would have to take more from every zone than
the zone has to spare. If all that they ask for is not enough to do so, however it is dealt out, then no order
refuses the pod. On a fuller node that sum is too coarse. There each container is tried in each zone that
holds it, whichever zone kubelet would choose.

The proof may fail although every order works, but never the other way round:
tests/unit/admission/test_any_order.py compares it with the model.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from operator import ge, sub

from topo_updater.admission.machine_state import MachineState
from topo_updater.topology.requests import Amounts, ContainerRequests, peak
from topo_updater.topology.snapshot import is_memory

_MAX_PLACEMENTS = 64
_Free = tuple[tuple[int, ...], ...]
"""By zone, what is free of each resource that one pod needs."""


def admits_in_any_order(
    machine: MachineState, pods: Sequence[Sequence[ContainerRequests]], may_end: bool
) -> bool:
    """Each pod is given by what its containers take from the zones, as `NodeKind.taken_by` has it.

    If other pods `may_end` meanwhile, a container may go to a zone that does not hold it yet. Only the sums
    cover that.
    """
    needs = [peak(containers) for containers in pods]
    total = sum(map(Counter, needs), Counter[str]())
    # An option asks more of a zone than an amount. An init container ties the next one to its own zone.
    if machine.config.options or any(container.role == "init" for pod in pods for container in pod):
        return False
    if not all(_has_one_zone_per_unit(machine, name) for name in total):
        return False
    place_by_need = {frozenset(need.items()): place for place, need in enumerate(needs) if need}
    return all(
        _keeps_a_zone_by_sums(machine, needs[place], total - Counter(needs[place]))
        or (
            not may_end
            and _keeps_a_zone_by_placements(machine, needs[place], [*pods[:place], *pods[place + 1 :]])
        )
        for place in place_by_need.values()
    )


def _has_one_zone_per_unit(machine: MachineState, resource: str) -> bool:
    pool = machine.pools.get(resource)
    if is_memory(resource) and any(len(group) > 1 for group in machine.memory_groups.values()):
        return False
    return pool is not None and all(len(zones) == 1 for zones, count in pool.size.items() if count)


def _keeps_a_zone_by_sums(machine: MachineState, need: Amounts, taken_by_others: Amounts) -> bool:
    """Whether some zone has all of the need, wherever the others take their amounts from."""
    spare_by_zone = [
        {name: machine.pools[name].free.get((zone,), 0) - amount for name, amount in need.items()}
        for zone in machine.zones
    ]
    with_room = [spare for spare in spare_by_zone if min(spare.values()) >= 0]
    spoilt_zones = 0
    for name in need:
        # To spoil the most zones with one resource, the others start with those that have the least to spare.
        costs = accumulate(sorted(spare[name] + 1 for spare in with_room))
        spoilt_zones += sum(cost <= taken_by_others.get(name, 0) for cost in costs)
    return spoilt_zones < len(with_room)


def _keeps_a_zone_by_placements(
    machine: MachineState, need: Amounts, others: Sequence[Sequence[ContainerRequests]]
) -> bool:
    """Whether some zone has all of the need, whichever zone each container of the others is put in."""
    if machine.config.policy == "none":  # a container is then not kept to one zone
        return False
    names = list(need)
    placements = {
        tuple(tuple(machine.pools[name].free.get((zone,), 0) for name in names) for zone in machine.zones)
    }
    for container in chain.from_iterable(others):
        amounts = [container.amounts.get(name, 0) for name in names]
        # The earlier placements stay, since the container may come after the pod.
        placements |= {after for free in placements for after in _with_amounts_in_one_zone(free, amounts)}
        if len(placements) > _MAX_PLACEMENTS:
            return False
    wanted = list(need.values())
    return all(any(_holds(in_zone, wanted) for in_zone in free) for free in placements)


def _with_amounts_in_one_zone(free: _Free, amounts: Sequence[int]) -> Iterator[_Free]:
    for place, in_zone in enumerate(free):
        if _holds(in_zone, amounts):
            yield (*free[:place], tuple(map(sub, in_zone, amounts)), *free[place + 1 :])


def _holds(in_zone: Sequence[int], amounts: Sequence[int]) -> bool:
    return all(map(ge, in_zone, amounts))
