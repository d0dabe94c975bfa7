"""The machine's physical cores, from sysfs."""

from contextlib import suppress
from functools import lru_cache

from topo_updater.host.tree import Tree
from topo_updater.parsing.cpuset import parse_cpu_list
from topo_updater.topology.snapshot import Core


@lru_cache(maxsize=1)
def read_cores(sysfs: Tree, online: frozenset[int]) -> tuple[Core, ...]:
    """The cores of the online CPUs, or none unless sysfs tells them all. They change only with those CPUs."""
    cores, left = [], set(online)
    while left:
        folder = f"devices/system/cpu/cpu{(first := min(left))}"
        try:
            cpus = frozenset(
                left.intersection(parse_cpu_list(sysfs.text(f"{folder}/topology/thread_siblings_list")))
            )
            socket = int(sysfs.text(f"{folder}/topology/physical_package_id")[:9])
        except (OSError, ValueError):
            return ()
        cache = None
        with suppress(OSError, ValueError):
            cache = int(sysfs.text(f"{folder}/cache/index3/id")[:9])
        cores.append(Core(cpus | {first}, socket, cache))
        left -= cores[-1].cpus
    return tuple(cores)
