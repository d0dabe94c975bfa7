"""kubelet's second check, after alignment: the pod's requests against the Node's allocatable."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from topo_updater.topology.requests import PodRequests
from topo_updater.topology.snapshot import Snapshot

_ORDER = ("pods", "cpu", "memory", "ephemeral-storage")


class InsufficientResource(NamedTuple):
    """A resource of which a zone, or else the whole node, has less than a pod asks for."""

    resource: str
    wanted: int
    free: int
    holders: Counter[str]
    zone: int | None = None
    scale: int = 1
    """1000 where the amounts are thousandths of a CPU."""


def insufficient_resources(requests: PodRequests, snapshot: Snapshot) -> Iterator[InsufficientResource]:
    """What the Node's totals lack for the pod, in kubelet's order."""
    if snapshot.node_allocatable is None:
        return
    allocatable = {**snapshot.node_allocatable, "cpu": snapshot.node_millicpus}
    wanted, live = {**requests.total(), "pods": 1}, [pod for pod in snapshot.pods if not pod.finished]
    for name in sorted(wanted, key=lambda name: ((*_ORDER, name).index(name), name)):
        # kubelet ignores an extended resource that the Node lacks, and the device manager counts its own.
        if "/" in name and (name not in allocatable or is_plugin_resource(name, snapshot)):
            continue
        holders = +Counter({pod.key: 1 if name == "pods" else pod.requests.get(name, 0) for pod in live})
        if wanted[name] > (free := max(0, allocatable.get(name, 0) - holders.total())):
            yield InsufficientResource(name, wanted[name], free, holders, scale=1000 if name == "cpu" else 1)


def is_plugin_resource(name: str, snapshot: Snapshot) -> bool:
    """Whether kubelet knows the name as a device plugin's."""
    return name in {
        *snapshot.state.registered,
        *(snapshot.allocatable.devices if snapshot.allocatable else ()),
    }
