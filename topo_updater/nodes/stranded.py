"""Stranded devices: free, but of no use to a pod of a given size.

Take two zones with a free GPU each, under the policy single-numa-node. No pod that asks for 2 GPUs fits, so
both are stranded for that size. They are counted like those for the cluster's own shapes, by `packing`, with
one shape that asks for the devices and for nothing else.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import lru_cache, partial
from typing import NamedTuple

from topo_updater.admission.allocation_state import AllocationState
from topo_updater.admission.machine_state import MachineState, Pool, Zones
from topo_updater.nodes.packing import MAX_DEVICES, Packer, Room, Shape
from topo_updater.topology.requests import ContainerRequests, PodRequests
from topo_updater.topology.snapshot import KubeletConfig, Policy

USUAL_SIZES = (2, 4, 8)
_ANY_DEVICE = "a/device"
_Counts = tuple[tuple[Zones, int], ...]
"""The number of devices in each set of zones, in a form that can be the key of a cache."""


class Stranded(NamedTuple):
    """Of a node's free devices, those that are left once pods of one size have filled it."""

    resource: str
    size: int
    free: int
    stranded: int


def stranded_devices(
    machines: Callable[[Set[str]], Iterable[MachineState]], resources: Sequence[str], sizes: Sequence[int]
) -> Iterator[Stranded]:
    """Counts the stranded devices of each resource, for each size of pod that the empty node could run."""
    machine = next(iter(machines(set(resources))))
    left_over = partial(_left_over, machine.config.policy, machine.minor, machine.zones)
    for resource in resources:
        pool = machine.pools[resource]
        total = sum(pool.size.values())
        if total > MAX_DEVICES:
            continue
        free = sum(pool.free.values())
        all_counts = tuple(pool.size.items())
        free_counts = tuple(pool.free.items())
        for size in sizes:
            fits_empty_node = size <= total and left_over(all_counts, all_counts, size) < total
            if fits_empty_node:
                yield Stranded(resource, size, free, stranded=left_over(all_counts, free_counts, size))


@lru_cache(maxsize=1024)
def _left_over(
    policy: Policy, minor: int, zones: Zones, all_counts: _Counts, free_counts: _Counts, size: int
) -> int:
    """How many devices stay free once pods with `size` devices each have filled the node.

    It gets only what the answer depends on, and not even the resource's name. So most nodes of a large
    cluster find their answer in the cache.
    """
    pools = {_ANY_DEVICE: Pool(dict(all_counts), dict(free_counts))}
    machine = MachineState(config=KubeletConfig(policy), zones=zones, pools=pools, minor=minor)
    pod = PodRequests((ContainerRequests("", "app", {_ANY_DEVICE: size}),), guaranteed=False)
    room = Room(machine, machine_key="", state=AllocationState.of(machine), unrequested={})
    return Packer([Shape(pod)]).fullest(room, _ANY_DEVICE).state.total(_ANY_DEVICE)
