"""Where each mock resource stands with the Node, kubelet, the pods and other plugins."""

from collections.abc import Iterable, Set
from pathlib import Path

from topo_updater.cluster.objects import ApiNode, ApiPod
from topo_updater.kubelet.plugin_sockets import is_sibling, other_live_socket
from topo_updater.mock.device_list import is_mock_id
from topo_updater.mock.plan import ObservedResource
from topo_updater.mock.record import Entry
from topo_updater.parsing.text import printable, quoted
from topo_updater.topology.allocations import pod_allocations
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import DeviceGroup, Snapshot

SIBLING = "another topo-updater on this node serves it"


class Standings:
    def __init__(self, plugins_dir: Path) -> None:
        self._plugins_dir = plugins_dir
        self._snapshot: Snapshot | None = None
        self._held: dict[str, set[str]] = {}
        self._strangers: dict[str, tuple[tuple[DeviceGroup, ...], list[str]]] = {}
        self._familiar: set[str] = set()

    def of(
        self,
        name: str,
        snapshot: Snapshot,
        node: ApiNode,
        pods: Iterable[ApiPod] | None,
        entry: Entry | None,
        own_socket: Path | None,
        inherited: Set[str] = frozenset(),
    ) -> ObservedResource:
        """`inherited` are IDs of an earlier plugin that our own lists have kept for their pods."""
        if snapshot is not self._snapshot:
            self._snapshot, self._held = snapshot, _held_ids(snapshot)
        held = self._held.get(name, set())
        offered = snapshot.allocatable.devices.get(name, ()) if snapshot.allocatable else ()
        return ObservedResource(
            entry,
            node.capacity.get(name),
            known_to_kubelet=name in snapshot.state.registered or bool(offered),
            held_ids=held,
            in_use=None
            if pods is None
            else sum(pod.requests.get(name, 0) for pod in pods if not pod.finished),
            rival=self._rival(name, offered, held, own_socket, inherited),
        )

    def _rival(
        self,
        name: str,
        offered: tuple[DeviceGroup, ...],
        held: set[str],
        own: Path | None,
        inherited: Set[str],
    ) -> str:
        socket = other_live_socket(self._plugins_dir, name, own)
        if socket or own:  # once it has gone, kubelet's offer of its IDs is only an echo
            self._familiar.add(name)
        if socket:
            return (
                SIBLING if is_sibling(socket) else f"HAMi's mock plugin serves it at {printable(socket.name)}"
            )
        if name not in self._strangers or self._strangers[name][0] != offered:
            self._strangers[name] = (
                offered,
                [one for group in offered for one in group.ids if not is_mock_id(one)],
            )
        strangers = set(self._strangers[name][1])
        is_a_mock_list = len(strangers) < sum(len(group.ids) for group in offered)
        if strangers - inherited - (held if is_a_mock_list else set()) or (
            offered and name not in self._familiar
        ):
            example = quoted(min(strangers or offered[0].ids))
            return f"another device plugin serves it, with IDs such as {example}"
        return ""


def _held_ids(snapshot: Snapshot) -> dict[str, set[str]]:
    held: dict[str, set[str]] = {}
    for pod in pod_allocations(snapshot, Rules()):
        for resource, ids in pod.devices.items():
            held.setdefault(resource, set()).update(ids)
    return held
