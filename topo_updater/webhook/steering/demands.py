"""The shapes for which blocking pods are labelled. A cluster with room has none.

A shape is in demand once a pod of it was denied, and for as long as any pod of it exists, running ones
included. Otherwise Karpenter's consolidation would move such a pod back to the node that it could not use.
Replicas need not tell each other of a denial: they see it in the pod's condition, or in the labels.

A shape is also in demand when a pod of it is about to preempt. The scheduler would choose its victims by the
totals alone, so the labels must be there before it first looks at the pod.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from topo_updater.admission.node_filters import NodeFilters
from topo_updater.admission.shape import Shape
from topo_updater.runtime import Clock, Signal, timings
from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.node_search import NodeSearch

MAX_SHAPES = 200
"""In demand at a time. A further shape is still denied, but not steered."""
_MAX_PODS_ASKED = 8


class Demand(NamedTuple):
    """Where one shape needs labels."""

    shape: Shape
    highest_priority: int = 0
    """Of its waiting pods."""
    preemptor: NodeFilters | None = None
    """If the pod with that priority will preempt: where it may do so. There, full nodes need labels too."""
    launched_since: str | None = None
    """While its pods wait and none of them has room: the creation time of the oldest."""
    outranks_a_daemon: bool = False

    def affects_every_node(self, earlier: "Demand") -> bool:
        """Whether any node that has not changed since the earlier demand may need other labels now."""
        if self.outranks_a_daemon != earlier.outranks_a_daemon:
            return True
        if self.preemptor is None and not self.outranks_a_daemon:
            return False
        return self.highest_priority > earlier.highest_priority or self.preemptor != earlier.preemptor


class _Announcement(NamedTuple):
    """A pod that is being created. It may have no name yet, and no UID."""

    pod: WatchedPod
    pods_before: int
    """Of its shape. One more means that it has arrived."""
    ends_at: float


class Demands:
    """Any thread may add to it. Only the labeller asks for the result."""

    def __init__(self, index: ClusterIndex, clock: Clock) -> None:
        self._index = index
        self._clock = clock
        self._nodes_with_room = NodeSearch(index, NodeState.has_room_for)
        self._lock = threading.Lock()
        self._denied: set[str] = set()
        self._announced: dict[Shape, _Announcement] = {}
        self._distrusted_until: dict[Shape, float] = {}
        self.changed = Signal()

    def note_denial(self, shape: Shape) -> None:
        """Says that a binding of this shape was denied."""
        with self._lock:
            self._denied.add(shape.digest)
        self.changed.fire()

    def announce(self, pod: WatchedPod) -> bool:
        """Counts a pod that is being created as waiting. Returns whether it does.

        A quota may refuse the pod after us, and its controller then tries again and again. So a shape whose
        pod never came is not believed for a while.
        """
        with self._lock:
            is_full = len(self._announced) + len(self._distrusted_until) >= MAX_SHAPES
            if is_full or pod.shape in self._distrusted_until:
                return False
            earlier = self._announced.get(pod.shape)
            ends_at = earlier.ends_at if earlier else self._clock.now() + timings.NEW_POD_WAIT
            self._announced[pod.shape] = _Announcement(pod, self._index.tally.count_pods(pod.shape), ends_at)
            return True

    @property
    def has_announcements(self) -> bool:
        """Whether the result will change with time alone."""
        return bool(self._announced or self._distrusted_until)

    def current(self) -> dict[str, Demand]:
        """By the shape's digest."""
        self._nodes_with_room.begin_pass()
        announced = self._announced_pods()
        shapes = self._index.tally.shapes()
        waiting: dict[str, list[WatchedPod]] = {}
        for pod in (*self._index.waiting_pods(), *announced):
            shapes[pod.shape.digest] = pod.shape
            waiting.setdefault(pod.shape.digest, []).append(pod)
        labelled = self._index.tally.labelled_shapes()
        with self._lock:
            for digest, pods in waiting.items():
                if any(pod.waiting and pod.waiting.was_denied for pod in pods):
                    self._denied.add(digest)
            self._denied &= shapes.keys()
            contested = self._denied | (labelled & shapes.keys())

        def rank(digest: str) -> tuple[bool, bool, str]:
            """Shapes that wait come first. Among those, new ones displace none that has labels."""
            return digest not in waiting, digest not in labelled, digest

        demands: dict[str, Demand] = {}
        for digest in sorted(contested | waiting.keys(), key=rank):
            demand = self._demand(shapes[digest], waiting.get(digest, ()))
            if digest in contested or demand.preemptor is not None:
                demands[digest] = demand
            if len(demands) == MAX_SHAPES:
                break
        return demands

    def _announced_pods(self) -> list[WatchedPod]:
        with self._lock:
            now = self._clock.now()
            self._distrusted_until = {
                shape: end for shape, end in self._distrusted_until.items() if end > now
            }
            for shape, announcement in list(self._announced.items()):
                if self._index.tally.count_pods(shape) > announcement.pods_before:
                    del self._announced[shape]
                elif announcement.ends_at <= now:
                    del self._announced[shape]
                    self._distrusted_until[shape] = now + timings.ANNOUNCEMENT_DISTRUST
            return [announcement.pod for announcement in self._announced.values()]

    def _demand(self, shape: Shape, waiting: Sequence[WatchedPod]) -> Demand:
        """A first search for room may go through all nodes, so it is made only where its answer counts."""
        if not waiting:
            return Demand(shape)
        first = max(waiting, key=lambda pod: pod.priority)
        assert first.waiting
        may_preempt = first.waiting.may_preempt and self._index.tally.outranks_a_holder(first)
        preempts = may_preempt and not self._has_room(first, len(waiting))
        return Demand(
            shape=shape,
            highest_priority=first.priority,
            preemptor=first.waiting.filters if preempts else None,
            launched_since=self._launched_since(waiting),
            outranks_a_daemon=self._index.tally.outranks_a_daemon(first),
        )

    def _launched_since(self, waiting: Sequence[WatchedPod]) -> str | None:
        by_creation = {pod.waiting.created: pod for pod in waiting if pod.waiting and pod.waiting.created}
        times = sorted(by_creation)
        if not times or not self._index.nodes_created_after(times[0]):
            return None
        # The oldest may wait for a reason of its own, such as a wrong selector, so the newest are asked.
        if any(self._has_room(by_creation[created], 1) for created in times[-_MAX_PODS_ASKED:]):
            return None
        return times[0]

    def _has_room(self, pod: WatchedPod, count: int) -> bool:
        """Whether the cluster takes so many pods like this one, at one for each node or all on one."""
        for nodes_found, state in enumerate(self._nodes_with_room.find(pod), start=1):
            if nodes_found >= count or state.admits_in_a_row(pod.shape, count):
                return True
        return False
