"""All pods, Nodes and objects of the cluster, arranged for the webhook's questions. Any thread may ask."""

import threading
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from topo_updater.admission.shape import NodeKind, Shape
from topo_updater.fleet.lag import Change, Stage, unshown_changes
from topo_updater.parsing.text import whole_number
from topo_updater.runtime import Clock, Signal, Stopwatch, timings
from topo_updater.topology.requests import is_extended
from topo_updater.webhook.state.node_state import Answers, NodeState
from topo_updater.webhook.state.pod import WatchedNode, WatchedObject, WatchedPod
from topo_updater.webhook.state.tally import PodTally, count

_STALE_AFTER = {
    Stage.ADMISSION: timings.KUBELET_DECISION_WAIT,
    Stage.PUBLICATION: timings.OBJECT_LAG,
    Stage.RELEASE: timings.OBJECT_LAG,
}


class Reading(NamedTuple):
    """What is known of one node now."""

    state: NodeState | None = None
    """None if nothing may be concluded about the node."""
    changes: tuple[Change, ...] = ()
    """What its object does not show yet."""
    unknown: str = ""
    """Why there is no state. It is a label of a metric."""


@dataclass(slots=True)
class _NodeEntry:
    """All that belongs to one node's name. Its parts come from three watches, in any order."""

    lag_ages: Stopwatch
    watched: WatchedNode | None = None
    published: WatchedObject | None = None
    pods: dict[str, WatchedPod] = field(default_factory=dict)
    """By `namespace/name`, finished ones included."""
    released_uids: frozenset[str] = frozenset()
    recorded_at: float = 0
    first_binding_at: float | None = None
    """Only while the node has no object."""
    answers: Answers = field(default_factory=Answers)
    reading: Reading | None = None
    """Without its changes. It is made when somebody asks, and dropped at each event."""

    def current_reading(self, name: str) -> Reading:
        self.reading = self.reading or _reading_of(name, self)
        return self.reading


class ClusterIndex:
    """The informers put each change here. Pods that are not bound belong to the node with the empty name."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._nodes: dict[str, _NodeEntry] = {}
        self._pods: dict[str, WatchedPod] = {}
        self._by_short_uid: dict[str, WatchedPod] = {}
        self._kinds: Counter[NodeKind] = Counter()
        self._offered: Counter[str] = Counter()
        self._by_creation: list[tuple[str, str]] = []
        """Each Node's creation time and name, sorted."""
        self._changed_by_follower: list[set[str]] = []
        self.tally = PodTally(self._lock)
        self.changed = Signal()

    def put_pod(self, key: str, pod: WatchedPod | None) -> None:
        """None stands for a deletion, as in the other `put` methods."""
        with self._lock:
            before = self._pods.get(key)
            if pod == before:
                return
            if before:
                del self._pods[key]
                self._by_short_uid.pop(before.short_uid, None)
                del self._touch(before.node_name).pods[key]
                self.tally.remove(before)
            if pod:
                self._pods[key] = pod
                self._by_short_uid[pod.short_uid] = pod
                self._touch(pod.node_name).pods[key] = pod
                self.tally.add(pod)
            if _as_holder(before) != _as_holder(pod):
                self._forget_answers_about(before)
                self._forget_answers_about(pod)
            if before:
                self._forget_if_empty(before.node_name)
        self.changed.fire()

    def put_node(self, name: str, watched: WatchedNode | None) -> None:
        """Most events are heartbeats, which change nothing here."""
        with self._lock:
            if name in self._nodes and self._nodes[name].watched == watched:
                return
            entry = self._touch(name)
            for node, change in ((entry.watched, -1), (watched, 1)):
                for resource in _extended_resources(node):
                    count(self._offered, resource, change)
            if _created(entry.watched) != _created(watched):
                if entry.watched:
                    self._by_creation.remove((entry.watched.created, name))
                if watched:
                    insort(self._by_creation, (watched.created, name))
            entry.watched = watched
            entry.answers = Answers()
            self._forget_if_empty(name)
        self.changed.fire()

    def put_object(self, name: str, published: WatchedObject | None, *, is_listed: bool = False) -> None:
        """The binding check puts what it reads and writes, so the watch may bring an older version.

        That is passed over, unless it comes from a list. After a restore of etcd, versions have gone back.
        """
        with self._lock:
            entry = self._touch(name)
            before = entry.published
            if before and published and not is_listed and _is_older(published, before):
                return
            for version, change in ((before, -1), (published, 1)):
                if version and version.kind:
                    count(self._kinds, version.kind, change)
            if published and not before:  # a record that we find at our start is most likely an old one
                entry.recorded_at = self._clock.now() - timings.BINDING_STORED_WAIT / 2
            elif published and before and before.in_flight != published.in_flight:
                entry.recorded_at = self._clock.now()
            if before and published:
                still_asked_for = {pod.short_uid for pod in entry.pods.values()}
                still_asked_for.update(published.in_flight.short_uids)
                ever_shown = entry.released_uids.union(before.holdings)
                entry.released_uids = (ever_shown & still_asked_for).difference(published.holdings)
            if not (before and published and before.topology == published.topology):
                entry.answers = Answers()
            entry.published = published
            entry.first_binding_at = None
            self._forget_if_empty(name)
        self.changed.fire()

    def read(self, name: str) -> Reading:
        """A node's state, unless its object is missing, of no use or stale."""
        with self._lock:
            entry = self._nodes.get(name)
            if entry is None:
                return Reading(unknown="no-object")
            reading = entry.current_reading(name)
            state = reading.state
            if state is None:
                return reading
            changes = unshown_changes(state, self._by_short_uid.get)
            if self._clock.now() - state.recorded_at > timings.BINDING_STORED_WAIT:
                changes = [change for change in changes if change.stage != Stage.BINDING]
            for change, age in entry.lag_ages.ages(changes).items():
                if change.stage in _STALE_AFTER and age > _STALE_AFTER[change.stage]:
                    return Reading(unknown="stale")
            return Reading(state, tuple(changes))

    def state(self, name: str) -> NodeState | None:
        """The state of a node that has a usable object, whether or not that is behind."""
        with self._lock:
            entry = self._nodes.get(name)
            return entry.current_reading(name).state if entry else None

    def awaits_first_object(self, name: str) -> bool:
        """Whether a binding should wait for a daemon that is starting. The first call starts the clock."""
        with self._lock:
            entry = self._nodes.get(name)
            if entry is None or entry.published:
                return False
            daemons = (pod for pod in entry.pods.values() if pod.is_our_daemon)
            has_living_daemon = any(not (daemon.has_crashed or daemon.finished) for daemon in daemons)
            if not has_living_daemon:
                return False
            if entry.first_binding_at is None:
                entry.first_binding_at = self._clock.now()
            return self._clock.now() - entry.first_binding_at < timings.FIRST_OBJECT_WAIT

    def pod(self, key: str) -> WatchedPod | None:
        """By `namespace/name`."""
        return self._pods.get(key)

    def pods_on(self, name: str) -> list[WatchedPod]:
        """Finished ones included."""
        with self._lock:
            return list(self._nodes[name].pods.values()) if name in self._nodes else []

    def waiting_pods(self) -> list[WatchedPod]:
        """The pods with the term that wait for the scheduler."""
        return [pod for pod in self.pods_on("") if pod.waiting]

    def node_names(self) -> list[str]:
        """Every name that a Node, an object or a pod has given."""
        with self._lock:
            return list(self._nodes)

    def nodes_created_after(self, created: str) -> list[str]:
        """The youngest comes first."""
        with self._lock:
            first = bisect_right(self._by_creation, created, key=lambda node: node[0])
            return [name for _, name in reversed(self._by_creation[first:])]

    def follow_changes(self) -> Callable[[], set[str]]:
        """Returns a function that gives the nodes which have changed since it was last called."""
        changed: set[str] = set()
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

    def _touch(self, name: str) -> _NodeEntry:
        if name not in self._nodes:
            self._nodes[name] = _NodeEntry(Stopwatch(self._clock))
        self._nodes[name].reading = None
        for changed in self._changed_by_follower:
            changed.add(name)
        return self._nodes[name]

    def _forget_answers_about(self, pod: WatchedPod | None) -> None:
        """Most pods hold nothing, and so change no answer."""
        if pod:
            entry = self._nodes[pod.node_name]
            if entry.published and pod.short_uid in entry.published.holdings:
                entry.answers = Answers()

    def _forget_if_empty(self, name: str) -> None:
        entry = self._nodes[name]
        if not (entry.watched or entry.published or entry.pods):
            del self._nodes[name]


def _reading_of(name: str, entry: _NodeEntry) -> Reading:
    watched = entry.watched
    published = entry.published
    if watched is None or published is None:
        return Reading(unknown="no-object")
    if published.kind is None or published.topology.listed("uncertain") or watched.node.unreadable:
        return Reading(unknown="unusable-object")
    pods = {pod.short_uid: pod for pod in entry.pods.values() if not pod.finished}
    daemons = [pod for pod in pods.values() if pod.is_our_daemon]
    daemon_is_away = daemons and all(daemon.has_crashed for daemon in daemons)
    is_of_an_earlier_node = published.owner_uids and watched.node.uid not in published.owner_uids
    if daemon_is_away or is_of_an_earlier_node or watched.node.is_down:
        return Reading(unknown="stale")
    state = NodeState(name, watched, published, pods, entry.released_uids, entry.recorded_at, entry.answers)
    return Reading(state)


def _as_holder(pod: WatchedPod | None) -> object:
    """All of a pod that the search for blocking pods looks at, apart from its labels."""
    return pod and (pod.uid, pod.node_name, pod.terminating, pod.finished, pod.is_on_every_node)


def _created(watched: WatchedNode | None) -> str | None:
    return watched.created if watched else None


def _is_older(published: WatchedObject, other: WatchedObject) -> bool:
    version = whole_number(published.version)
    other_version = whole_number(other.version)
    return version is not None and other_version is not None and version < other_version


def _extended_resources(watched: WatchedNode | None) -> list[str]:
    allocatable = watched.node.allocatable if watched else {}
    return [name for name, amount in allocatable.items() if amount and is_extended(name)]
