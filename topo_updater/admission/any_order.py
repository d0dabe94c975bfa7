"""A quick proof that kubelet admits some pods in whichever order it takes them.

Following every order takes too long beyond a handful of pods. But a simple pod is refused only if each zone
lacks one of its resources. To bring that about, the other pods would have to take more from every zone than
the zone has to spare. If all that they ask for is not enough to do so, however it is dealt out, then no order
refuses the pod. The same holds if further pods end meanwhile.

The proof may fail although every order works, but never the other way round:
tests/unit/admission/test_any_order.py compares it with the model.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from topo_updater.admission.machine_state import MachineState
from topo_updater.topology.requests import Amounts, ContainerRequests, peak
from topo_updater.topology.snapshot import is_memory


def admits_in_any_order(machine: MachineState, pods: Sequence[Sequence[ContainerRequests]]) -> bool:
    """Each pod is given by what its containers take from the zones, as `NodeKind.taken_by` has it."""
    needs = [peak(containers) for containers in pods]
    total = sum(map(Counter, needs), Counter[str]())
    # An option asks more of a zone than an amount. An init container ties the next one to its own zone.
    if machine.config.options or any(container.role == "init" for pod in pods for container in pod):
        return False
    if not all(_has_one_zone_per_unit(machine, name) for name in total):
        return False
    distinct_needs = {frozenset(need.items()): need for need in needs if need}
    return all(_keeps_a_zone(machine, need, total - Counter(need)) for need in distinct_needs.values())


def _has_one_zone_per_unit(machine: MachineState, resource: str) -> bool:
    pool = machine.pools.get(resource)
    if is_memory(resource) and any(len(group) > 1 for group in machine.memory_groups.values()):
        return False
    return pool is not None and all(len(zones) == 1 for zones, count in pool.size.items() if count)


def _keeps_a_zone(machine: MachineState, need: Amounts, taken_by_others: Amounts) -> bool:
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
