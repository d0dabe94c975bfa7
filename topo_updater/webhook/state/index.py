"""All pods, Nodes and objects of the cluster, arranged for the webhook's questions. Any thread may ask."""

import threading
from bisect import bisect_right, insort
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from itertools import islice

from topo_updater.admission.node_kind import NodeKind
from topo_updater.admission.shape import Shape
from topo_updater.cluster.client import Json
from topo_updater.cluster.objects import ApiNode
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.parsing.text import whole_number
from topo_updater.runtime import Clock, Signal
from topo_updater.topology.requests import is_extended
from topo_updater.webhook.state.node_entry import NodeEntry, Reading
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.state.tally import PodTally, count

NO_NODE = ""
"""The node's name for the pods that are not bound."""
_MAX_LEFT_NODES = 8
_MAX_RECENT_NODES = 32


class ClusterIndex:
    """The informers put each change here. None stands for a deletion in each `put` method."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.changed = Signal()
        """The signal fires outside the lock."""

        self._lock = threading.Lock()
        """The lock guards all fields below. Its holder takes no other lock, and makes no call."""
        self._nodes: dict[str, NodeEntry] = {}
        self._pods: dict[str, WatchedPod] = {}
        self._unbound: dict[str, WatchedPod] = {}
        self._by_short_uid: dict[str, WatchedPod] = {}
        self._left_nodes: dict[str, Mapping[str, float]] = {}
        """By a waiting pod's UID, the last few nodes that it has claimed and left again, with the time."""
        self._freed: deque[tuple[float, str]] = deque(maxlen=_MAX_RECENT_NODES)
        """When and on which node the last pods have ended or lost a label."""
        self._bound_to: deque[tuple[float, str]] = deque(maxlen=_MAX_RECENT_NODES)
        """When and on which node the last bindings were stored or denied."""
        self._kinds: Counter[NodeKind] = Counter()
        self._offered: Counter[str] = Counter()
        """The number of Nodes that have each extended resource."""
        self._by_creation: list[tuple[str, str]] = []
        """Each Node's creation time and name, sorted."""
        self._by_hostname: dict[str, list[str]] = {}
        self._changed_by_follower: list[set[str]] = []
        self.tally = PodTally(self._lock)

    def put_pod(self, key: str, pod: WatchedPod | None) -> None:
        """Takes a pod by `namespace/name`."""
        with self._lock:
            before = self._pods.get(key)
            if pod == before:
                return
            self._replace_pod(key, before, pod)
            self._note_left_node(before, pod)
            if before and _makes_room(before, pod):
                self._freed.append((self._clock.now(), before.node_name))
            if node_name := _node_of_new_binding(before, pod):
                self._bound_to.append((self._clock.now(), node_name))
            versions = [version for version in (before, pod) if version]
            for name in {version.node_name for version in versions} - {NO_NODE}:
                with self._changing(name) as entry:
                    entry.change_pod(_if_on(name, before), _if_on(name, pod), self._clock.now())
            for name in {version.claimed_node for version in versions} - {NO_NODE}:
                with self._changing(name) as entry:
                    entry.change_claimant(before, pod if pod and pod.claimed_node == name else None)
                    if before and pod and _leaves_its_victims(name, before, pod):
                        entry.note_left_by(pod, self._clock.now())
        self.changed.fire()

    def put_node(self, name: str, node: ApiNode | None) -> None:
        """Takes a Node. Most events are heartbeats, which change nothing here."""
        with self._lock:
            before = self._nodes[name].node if name in self._nodes else None
            if node == before:
                return
            self._count_node(name, before, node)
            with self._changing(name) as entry:
                entry.set_node(node)
            self._note_hostname(name, before, node)
        self.changed.fire()

    def parse_object(self, nrt: Json) -> PublishedObject:
        """Reads a node's object, and spares the work for what the index already has."""
        entry = self._nodes.get(nrt["metadata"]["name"])
        return PublishedObject.of(nrt, entry.published if entry else None)

    def put_object(self, name: str, published: PublishedObject | None, *, is_listed: bool = False) -> None:
        """Takes a node's object, unless the index has a newer version.

        The binding check puts what it reads and writes, so the watch may bring an older version afterwards.
        A list always counts, since versions go back when etcd is restored.
        """
        with self._lock:
            before = self._nodes[name].published if name in self._nodes else None
            if before and published and not is_listed and _is_older(published, before):
                return
            self._count_kind(before, -1)
            self._count_kind(published, 1)
            with self._changing(name) as entry:
                entry.set_object(published, self._clock.now())
        self.changed.fire()

    def read(self, name: str) -> Reading:
        """What is known of a node now."""
        with self._lock:
            entry = self._nodes.get(name)
            return entry.read(self._clock.now(), self._by_short_uid.get) if entry else Reading()

    def names_of_nodes_left_by(self, uid: str) -> tuple[str, ...]:
        """The last few nodes that a waiting pod has claimed and left again. The latest comes first."""
        return tuple(self.times_of_leaving(uid))

    def times_of_leaving(self, uid: str) -> Mapping[str, float]:
        """When the pod has last left each of those nodes."""
        with self._lock:
            return self._left_nodes.get(uid, {})

    def nodes_left_by(self, uid: str) -> list[Reading]:
        """What is known of those nodes now."""
        return list(map(self.read, self.names_of_nodes_left_by(uid)))

    def nodes_freed_since(self, since: float) -> list[Reading]:
        """What is known now of the last few nodes on which a pod has ended or lost a label since then."""
        with self._lock:
            names = {name for at, name in self._freed if at >= since}
        return list(map(self.read, names))

    def nodes_bound_to_since(self, since: float) -> list[Reading]:
        """What is known now of the last few nodes on which a binding was stored or denied since then."""
        with self._lock:
            names = {name for at, name in self._bound_to if at >= since}
        return list(map(self.read, names))

    def object_version(self, name: str) -> str:
        """The resourceVersion of a node's object, or an empty string."""
        with self._lock:
            entry = self._nodes.get(name)
            return entry.published.version if entry and entry.published else ""

    def pod(self, key: str) -> WatchedPod | None:
        """A pod by `namespace/name`."""
        return self._pods.get(key)

    def is_unchanged(self, pod: WatchedPod) -> bool:
        """Whether a waiting pod is still at the version that it was read at."""
        latest = self._pods.get(pod.key)
        return latest is not None and latest.uid == pod.uid and latest.waiting == pod.waiting

    def pods_on(self, name: str) -> list[WatchedPod]:
        """The pods of a node or of NO_NODE, finished ones included."""
        with self._lock:
            if name == NO_NODE:
                return list(self._unbound.values())
            entry = self._nodes.get(name)
            return [*entry.pods.values(), *entry.finished.values()] if entry else []

    def waiting_pods(self) -> list[WatchedPod]:
        """The pods that wait for one of our schedulers."""
        return [pod for pod in self.pods_on(NO_NODE) if pod.waiting]

    def steered_pods(self) -> list[WatchedPod]:
        """The waiting pods that have the term."""
        return [pod for pod in self.waiting_pods() if pod.has_term]

    def node_names(self) -> list[str]:
        """Every name that a Node, an object or a pod has given."""
        with self._lock:
            return list(self._nodes)

    def node_count(self) -> int:
        """The number of those names."""
        return len(self._nodes)

    def nodes_with_pods_of(self, namespaces: Set[str], among: Iterable[str]) -> list[str]:
        """The names of those nodes that run a pod of one of these namespaces."""
        with self._lock:
            pods_by_node = {name: self._nodes[name].pods for name in among if name in self._nodes}
        return [
            name
            for name, pods in pods_by_node.items()
            if any(pod.namespace in namespaces for pod in pods.values())
        ]

    def nodes_created_after(self, created: str) -> list[str]:
        """The names of the Nodes that are younger than this time. The youngest comes first."""
        with self._lock:
            first = bisect_right(self._by_creation, created, key=lambda node: node[0])
            return [name for _, name in reversed(self._by_creation[first:])]

    def follow_changes(self) -> Callable[[], set[str]]:
        """Returns a function that gives the nodes which have changed since it was last called."""
        changed: set[str] = set()
        with self._lock:
            self._changed_by_follower.append(changed)

        def take() -> set[str]:
            with self._lock:
                names = changed.copy()
                changed.clear()
                return names

        return take

    def may_be_refused(self, shape: Shape) -> bool:
        """Whether some node could refuse the shape. If no node has one of its resources, a future one may."""
        with self._lock:
            kinds = list(self._kinds)
            if any(is_extended(name) and name not in self._offered for name in shape.requests.total()):
                kinds.append(NodeKind.strictest_for(shape))
        return any(kind.may_refuse(shape) for kind in kinds)

    # The caller of each method below holds the lock.

    @contextmanager
    def _changing(self, name: str) -> Iterator[NodeEntry]:
        """Gives a node's entry to be changed, and afterwards brings all that depends on it up to date."""
        if name not in self._nodes:
            self._nodes[name] = NodeEntry(name)
        entry = self._nodes[name]
        yield entry
        entry.conclude(self._clock.now())
        if entry.is_empty:
            del self._nodes[name]
        for changed in self._changed_by_follower:
            changed.add(name)

    def _replace_pod(self, key: str, before: WatchedPod | None, pod: WatchedPod | None) -> None:
        if before:
            self._by_short_uid.pop(before.short_uid, None)
            self._unbound.pop(key, None)
            self.tally.remove(before)
        if pod is None:
            del self._pods[key]
            return
        self._pods[key] = pod
        self._by_short_uid[pod.short_uid] = pod
        if pod.node_name == NO_NODE:
            self._unbound[key] = pod
        self.tally.add(pod)

    def _note_left_node(self, before: WatchedPod | None, pod: WatchedPod | None) -> None:
        if before is None:
            return
        if not (pod and pod.waiting and pod.uid == before.uid):
            self._left_nodes.pop(before.uid, None)
        elif before.claimed_node not in (NO_NODE, pod.claimed_node):
            latest = {before.claimed_node: self._clock.now()}
            # The first operand gives the order, and the last one the time.
            left_at = latest | dict(self._left_nodes.get(pod.uid, {})) | latest
            self._left_nodes[pod.uid] = dict(islice(left_at.items(), _MAX_LEFT_NODES))

    def _count_node(self, name: str, before: ApiNode | None, node: ApiNode | None) -> None:
        for resource in _extended_resources(before):
            count(self._offered, resource, -1)
        for resource in _extended_resources(node):
            count(self._offered, resource, 1)
        if before and node and before.created == node.created:
            return
        if before:
            self._by_creation.remove((before.created, name))
        if node:
            insort(self._by_creation, (node.created, name))

    def _note_hostname(self, name: str, before: ApiNode | None, node: ApiNode | None) -> None:
        if before and node and _hostname(before) == _hostname(node):
            return
        if before:
            self._by_hostname[_hostname(before)].remove(name)
        if node:
            self._by_hostname.setdefault(_hostname(node), []).append(name)
        for hostname in {_hostname(version) for version in (before, node) if version}:
            names = self._by_hostname[hostname]
            is_own = bool(hostname) and len(names) == 1
            for changed in [other for other in names if self._nodes[other].has_own_hostname != is_own]:
                with self._changing(changed) as entry:
                    entry.has_own_hostname = is_own
            if not names:
                del self._by_hostname[hostname]

    def _count_kind(self, published: PublishedObject | None, change: int) -> None:
        if published and published.kind and published.has_holdings:
            count(self._kinds, published.kind, change)


def _makes_room(before: WatchedPod, pod: WatchedPod | None) -> bool:
    if before.node_name == NO_NODE or before.finished:
        return False
    return pod is None or pod.finished or not before.blocks.keys() <= pod.blocks.keys()


def _node_of_new_binding(before: WatchedPod | None, pod: WatchedPod | None) -> str:
    if not (before and before.waiting and pod):
        return NO_NODE
    return pod.waiting.denied_on if pod.waiting else pod.node_name


def _leaves_its_victims(node_name: str, before: WatchedPod, pod: WatchedPod) -> bool:
    may_have_victims = before.nominated_node == node_name and not before.steered_to
    return may_have_victims and pod.waiting is not None and pod.claimed_node != node_name


def _hostname(node: ApiNode) -> str:
    return node.labels.get("kubernetes.io/hostname", "")


def _if_on(node_name: str, pod: WatchedPod | None) -> WatchedPod | None:
    return pod if pod and pod.node_name == node_name else None


def _is_older(published: PublishedObject, other: PublishedObject) -> bool:
    version = whole_number(published.version)
    other_version = whole_number(other.version)
    return version is not None and other_version is not None and version < other_version


def _extended_resources(node: ApiNode | None) -> list[str]:
    allocatable = node.allocatable if node else {}
    return [name for name, amount in allocatable.items() if amount and is_extended(name)]
