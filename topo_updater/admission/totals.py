"""kubelet's second check, after alignment: the pod's requests against the Node's allocatable."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from topo_updater.admission.node_view import NodeView
from topo_updater.topology.requests import PodRequests, is_extended
from topo_updater.topology.snapshot import Pod, Resources, Snapshot

_NOTHING = Resources()
_ORDER = ("pods", "cpu", "memory", "ephemeral-storage")


class InsufficientResource(NamedTuple):
    """A resource of which a zone, or else the whole node, has less than a pod asks for."""

    resource: str
    wanted: int
    free: int
    holders: Mapping[str, int]
    zone: int | None = None
    scale: int = 1
    """1000 where the amounts are thousandths of a CPU."""


def insufficient_resources(
    requests: PodRequests, node: NodeView, pods: Iterable[Pod], *, with_devices: bool = False
) -> Iterator[InsufficientResource]:
    """What the Node's totals lack for the pod beside `pods`, in kubelet's order.

    The resources of device plugins count only `with_devices`, since the device manager has usually decided.
    """
    if (snapshot := node.snapshot).node_allocatable is None:
        return
    allocatable, unnamed = allocatable_of(snapshot), node.requested or {}
    wanted, live = {**requests.total(), "pods": 1}, [pod for pod in pods if not pod.finished]
    for name in sorted(wanted, key=lambda name: ((*_ORDER, name).index(name), name)):
        is_ignored = is_extended(name) and name not in allocatable
        if is_ignored or (is_plugin_resource(name, snapshot) and not with_devices):
            continue
        holders = {pod.key: n for pod in live if (n := 1 if name == "pods" else pod.requests.get(name))}
        free = max(0, allocatable.get(name, 0) - sum(holders.values()) - unnamed.get(name, 0))
        if wanted[name] > free:
            yield InsufficientResource(name, wanted[name], free, holders, scale=1000 if name == "cpu" else 1)


def absent_resources(names: Iterable[str], snapshot: Snapshot) -> set[str]:
    """The extended resources among these that the Node does not have."""
    return {name for name in names if is_extended(name) and name not in (snapshot.node_allocatable or ())}


def allocatable_of(snapshot: Snapshot) -> dict[str, int]:
    """The Node's allocatable, in the units of a pod's requests."""
    return {**(snapshot.node_allocatable or {}), "cpu": snapshot.node_millicpus}


def is_plugin_resource(name: str, snapshot: Snapshot) -> bool:
    """Whether kubelet knows the name as a device plugin's."""
    return name in snapshot.state.registered or name in (snapshot.allocatable or _NOTHING).devices
