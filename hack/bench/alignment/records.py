"""Which pods kubelet has split, by its own state files. Nothing here uses the product's model."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hack.bench.alignment.shapes import DEVICES_PER_NODE
from tests.testbed.api import PODS
from tests.testbed.cluster import Cluster
from tests.testbed.machine import GIB
from tests.testbed.worker import CORES, MEMORY_GIB, Worker
from topo_updater.parsing.cpuset import parse_cpu_list


class Grant(NamedTuple):
    """Something that a manager has given to a container."""

    container: str
    resource: str
    zones: tuple[int, ...]
    amount: int


def grants_by_uid(worker: Worker) -> dict[str, list[Grant]]:
    """Unlike kubelet's List, the files have the init containers too."""
    grants = defaultdict(list)
    for uid, container, cpus in _entries(worker.kubelet_dir / "cpu_manager_state"):
        by_zone = Counter(cpu % CORES * worker.zones // CORES for cpu in parse_cpu_list(cpus))
        grants[uid] += [Grant(container, "cpu", (zone,), count) for zone, count in by_zone.items()]
    for uid, container, blocks in _entries(worker.kubelet_dir / "memory_manager_state"):
        grants[uid] += [Grant(container, "memory", tuple(one["numaAffinity"]), one["size"]) for one in blocks]
    for entry in json.loads(worker.device_checkpoint.read_text())["Data"]["PodDeviceEntries"] or ():
        grants[entry["PodUID"]] += [
            Grant(entry["ContainerName"], entry["ResourceName"], (int(zone),), len(ids))
            for zone, ids in entry["DeviceIDs"].items()
        ]
    return grants


def _entries(state_file: Path) -> Iterator[tuple]:
    for uid, by_container in (json.loads(state_file.read_text()).get("entries") or {}).items():
        yield from ((uid, container, value) for container, value in by_container.items())


def zone_size(resource: str, zones: int) -> int:
    return {"cpu": 2 * CORES, "memory": MEMORY_GIB * GIB}.get(resource, DEVICES_PER_NODE) // zones


def is_split(grants: Iterable[Grant], zones: int) -> bool:
    """Whether some container lies on more zones than its largest request fills."""
    spanned: dict[str, set[int]] = defaultdict(set)
    amounts: dict[str, Counter[str]] = defaultdict(Counter)
    for grant in grants:
        spanned[grant.container].update(grant.zones)
        amounts[grant.container][grant.resource] += grant.amount
    return any(
        len(spanned[container]) > max(math.ceil(held[name] / zone_size(name, zones)) for name in held)
        for container, held in amounts.items()
    )


def split_pods(bed: Cluster, workers: Iterable[Worker]) -> set[str]:
    """The names of the pods that are split now."""
    names = {stored["metadata"]["uid"]: stored["metadata"]["name"] for stored in bed.api.get(PODS)["items"]}
    return {
        names[uid]
        for worker in workers
        for uid, grants in grants_by_uid(worker).items()
        if uid in names and is_split(grants, worker.zones)
    }
