"""kubelet's second check, after alignment: the pod's requests against the Node's allocatable."""

from collections.abc import Iterator
from dataclasses import dataclass

from topo_updater.topology.requests import PodRequests
from topo_updater.topology.snapshot import Snapshot

_ORDER = ("pods", "cpu", "memory", "ephemeral-storage")


@dataclass(frozen=True)
class InsufficientResource:
    resource: str
    wanted: int
    allocatable: int
    holders: dict[str, int]

    @property
    def free(self) -> int:
        return max(0, self.allocatable - sum(self.holders.values()))


def insufficient_resources(requests: PodRequests, snapshot: Snapshot) -> Iterator[InsufficientResource]:
    """In kubelet's order, with CPU in thousandths."""
    if snapshot.node_allocatable is None:
        return
    allocatable = {**snapshot.node_allocatable, "cpu": snapshot.node_millicpus}
    wanted = {**requests.total(), "pods": 1}
    for name in sorted(wanted, key=lambda name: ((*_ORDER, name).index(name), name)):
        # kubelet ignores an extended resource that the Node lacks, and the device manager counts its own.
        if "/" in name and (name not in allocatable or is_plugin_resource(name, snapshot)):
            continue
        asked = {
            pod.key: 1 if name == "pods" else pod.requests.get(name, 0)
            for pod in snapshot.pods
            if not pod.finished
        }
        lack = InsufficientResource(
            name, wanted[name], allocatable.get(name, 0), {pod: n for pod, n in asked.items() if n}
        )
        if lack.wanted > lack.free:
            yield lack


def is_plugin_resource(name: str, snapshot: Snapshot) -> bool:
    return name in snapshot.state.registered or bool(
        snapshot.allocatable and name in snapshot.allocatable.devices
    )
