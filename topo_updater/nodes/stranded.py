"""Stranded devices: free, but of no use to a pod of a given size.

Take two zones with a free GPU each, under the policy single-numa-node. No pod that asks for 2 GPUs fits, so
both are stranded for that size. To count them, the model admits pods of that size until it refuses the next.
The devices that are still free then are stranded. These pods ask for the devices and for nothing else.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import lru_cache, partial
from typing import NamedTuple

from topo_updater.admission.allocation_state import AllocationState
from topo_updater.admission.budget import COUNTING_STEPS, Budget
from topo_updater.admission.machine_state import MachineState, Pool, Zones
from topo_updater.admission.repetition import admit_repeatedly
from topo_updater.topology.requests import ContainerRequests, PodRequests
from topo_updater.topology.snapshot import KubeletConfig, Policy

USUAL_SIZES = (2, 4, 8)
MAX_DEVICES = 256
"""A resource with more counts shares of something, such as memory."""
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
    count_pods = partial(_pods_that_fit, machine.config.policy, machine.minor, machine.zones)
    for resource in resources:
        pool = machine.pools[resource]
        total = sum(pool.size.values())
        if total > MAX_DEVICES:
            continue
        free = sum(pool.free.values())
        all_counts = tuple(pool.size.items())
        free_counts = tuple(pool.free.items())
        for size in sizes:
            fits_empty_node = size <= total and count_pods(all_counts, all_counts, size) > 0
            if fits_empty_node:
                usable = size * count_pods(all_counts, free_counts, size)
                yield Stranded(resource=resource, size=size, free=free, stranded=free - usable)


@lru_cache(maxsize=1024)
def _pods_that_fit(
    policy: Policy, minor: int, zones: Zones, all_counts: _Counts, free_counts: _Counts, size: int
) -> int:
    """How many pods with `size` devices each kubelet admits in a row.

    It gets only what the answer depends on, and not even the resource's name. So most nodes of a large
    cluster find their answer in the cache.
    """
    pools = {_ANY_DEVICE: Pool(dict(all_counts), dict(free_counts))}
    machine = MachineState(config=KubeletConfig(policy), zones=zones, pools=pools, minor=minor)
    pod = PodRequests((ContainerRequests("", "app", {_ANY_DEVICE: size}),), guaranteed=False)
    states = {AllocationState.of(machine)}
    return admit_repeatedly(pod, machine, states, MAX_DEVICES, Budget(COUNTING_STEPS)).admitted
