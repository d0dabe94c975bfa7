"""The shapes for which blocking pods are labelled. A cluster with room has none.

A shape is in demand once an eviction was denied for a pod of it, or a binding that no nomination made up for.
It stays so while a pod of it waits, and for a while afterwards. Replicas need not tell each other of a
denial: they see it in the pod's status, or in the labels.

Labels cut both ways for an autoscaler that consolidates. They keep it from moving a pod back to the node that
the pod could not use, but a blocking pod also joins no node that runs the shape. So they outlast the wait
only while a pod of the shape runs on a node that was launched for it.
"""

import threading
from collections.abc import Hashable, Iterable, Sequence, Set

from topo_updater.admission.shape import Shape
from topo_updater.runtime import Clock, Signal, soonest, timings
from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.state.room import may_have_room
from topo_updater.webhook.steering.demand import Demand
from topo_updater.webhook.steering.node_search import NodeSearch

MAX_SHAPES = 200
"""So many shapes are in demand at a time. A pod of a further shape is steered only by nomination."""
_MAX_PODS_ASKED = 8


class Demands:
    """Any thread may note a denial. Only the labeller asks for the result."""

    def __init__(self, index: ClusterIndex, clock: Clock) -> None:
        self._index = index
        self._clock = clock
        self._ends_at: dict[str, float] = {}
        """By digest, when the demand for a shape of which no pod waits is looked at again."""
        self._ended: set[str] = set()
        """The shapes whose demand has ended, while their labels are being removed."""
        self._nodes_with_room = NodeSearch(index, may_have_room)
        self.changed = Signal()

        self._lock = threading.Lock()
        """The lock guards the fields below. Its holder takes no other lock."""
        self._denied: set[str] = set()
        """The digests of the shapes that were put in demand."""
        self._preempting: set[Hashable] = set()
        """The kinds of waiting pod for which an eviction was denied."""
        self._urgent_nodes: set[str] = set()

    def note_unsteered(self, shape: Shape) -> None:
        """Says that a binding of this shape was denied, and that no nomination helps."""
        with self._lock:
            is_new = shape.digest not in self._denied
            self._denied.add(shape.digest)
        if is_new:
            self.changed.fire()

    def note_denied_eviction(self, node_name: str, preemptors: Iterable[WatchedPod]) -> None:
        """Says that an eviction on this node was denied, and that one of these pods may have caused it."""
        with self._lock:
            self._urgent_nodes.add(node_name)
            for pod in preemptors:
                self._denied.add(pod.shape.digest)
                self._preempting.add(pod.waiting_kind())
        self.changed.fire()

    def take_urgent_nodes(self) -> set[str]:
        """The nodes on which an eviction was denied since the last call. A preemptor waits for each."""
        with self._lock:
            names, self._urgent_nodes = self._urgent_nodes, set()
        return names

    def current(self) -> dict[str, Demand]:
        """The demands by the shape's digest."""
        self._nodes_with_room.begin_pass()
        labelled = self._index.tally.labelled_shapes()
        if not (labelled or self._denied):  # as in each cluster that has room
            self._ends_at.clear()
            self._ended.clear()
            return {}
        shapes = self._index.tally.shapes()
        waiting: dict[str, list[WatchedPod]] = {}
        for pod in self._index.steered_pods():
            shapes[pod.shape.digest] = pod.shape
            waiting.setdefault(pod.shape.digest, []).append(pod)
        passed_over = {digest for digest, pods in waiting.items() if any(map(_was_passed_over, pods))}
        denied = self._denied_shapes(shapes.keys(), labelled & passed_over)
        self._ended -= denied

        def rank(digest: str) -> tuple[bool, bool, str]:
            """Shapes that wait come first. Among those, new ones displace none that has labels."""
            return digest not in waiting, digest not in labelled, digest

        candidates = denied | (labelled & shapes.keys())
        digests = sorted(self._without_ended(candidates, passed_over), key=rank)[:MAX_SHAPES]
        preempting_kinds = self._preempting_kinds(waiting)
        return {
            digest: self._demand(shapes[digest], waiting.get(digest, ()), preempting_kinds)._replace(
                is_inherited=digest not in denied
            )
            for digest in digests
        }

    def next_end(self) -> float | None:
        """The seconds until `current` may lose a demand without any event."""
        return soonest(*(max(0, ends_at - self._clock.now()) for ends_at in self._ends_at.values()))

    def _without_ended(self, candidates: set[str], waiting: Set[str]) -> set[str]:
        """The more labels a shape has, the longer they stay, since they would be dear to write again."""
        now = self._clock.now()
        self._ended = self._ended & candidates
        label_counts = self._index.tally.label_counts()
        ends_at = {}
        for digest in candidates - waiting - self._ended:
            renewed = now + max(
                timings.DEMAND_AFTERLIFE, timings.DEMAND_AFTERLIFE_PER_LABEL * label_counts.get(digest, 0)
            )
            ends_at[digest] = self._ends_at.get(digest, renewed)
            if ends_at[digest] > now:
                continue
            ends_at[digest] = renewed
            if not self._runs_on_a_launched_node(digest):
                del ends_at[digest]
                self._ended.add(digest)
                with self._lock:
                    self._denied.discard(digest)
        self._ends_at = ends_at
        return candidates - self._ended

    def _runs_on_a_launched_node(self, digest: str) -> bool:
        """Whether a pod of the shape is older than its node."""
        nodes = filter(None, (self._index.read(name).totals for name in self._index.node_names()))
        return any(
            pod.has_term and pod.shape.digest == digest and pod.created < node.node.created
            for node in nodes
            for pod in node.pods.values()
        )

    def _denied_shapes(self, existing: Iterable[str], shown: Set[str]) -> set[str]:
        """Adds the shapes that another replica has put in demand, and forgets those that no pod has."""
        with self._lock:
            self._denied.update(shown)
            self._denied.intersection_update(existing)
            return set(self._denied)

    def _preempting_kinds(self, waiting: dict[str, list[WatchedPod]]) -> set[Hashable]:
        """Adds the denials that the pods' status shows, and forgets the kinds of which no pod waits."""
        pods = [pod for of_shape in waiting.values() for pod in of_shape]
        shown = {pod.waiting_kind() for pod in pods if self._was_put_off(pod)}
        with self._lock:
            if shown or self._preempting:
                self._preempting = (self._preempting | shown).intersection(pod.waiting_kind() for pod in pods)
            return set(self._preempting)

    def _was_put_off(self, pod: WatchedPod) -> bool:
        """Whether the pod has claimed a node that already has labels for it, and still lacks its room there.

        The other replica has then denied an eviction, and we share the writes of the labels.
        """
        state = self._index.read(pod.claimed_node).state if pod.claimed_node else None
        if state is None or not state.labelled_uids(pod.shape.digest):
            return False
        return state.refuses_without(pod.shape, state.preempted_uids())

    def _one_of_each_kind(self, waiting: Sequence[WatchedPod]) -> list[WatchedPod]:
        """Of the pods that could evict a holder, the one with the lowest UID stands for its kind."""
        by_kind: dict[Hashable, WatchedPod] = {}
        for pod in sorted(waiting, key=lambda pod: pod.uid):
            if pod.waiting and pod.waiting.may_preempt and self._index.tally.outranks_a_holder(pod):
                by_kind.setdefault(pod.waiting_kind(), pod)
        return list(by_kind.values())

    def _demand(
        self,
        shape: Shape,
        waiting: Sequence[WatchedPod],
        preempting_kinds: set[Hashable],
    ) -> Demand:
        if not waiting:
            return Demand(shape)
        first = max(waiting, key=lambda pod: pod.priority)
        preemptors = self._one_of_each_kind(waiting)
        return Demand(
            shape=shape,
            highest_priority=first.priority,
            preemptors=preemptors,
            preempting=[pod for pod in preemptors if pod.waiting_kind() in preempting_kinds],
            launched_since=self._launched_since(waiting),
            outranks_a_daemon=self._index.tally.outranks_a_daemon(first),
        )

    def _launched_since(self, waiting: Sequence[WatchedPod]) -> str | None:
        """A first search for room may go through all nodes, so it is made only where a node is new."""
        by_creation = {pod.waiting.created: pod for pod in waiting if pod.waiting and pod.waiting.created}
        times = sorted(by_creation)
        if not times or not self._index.nodes_created_after(times[0]):
            return None
        # The oldest may wait for a reason of its own, such as a wrong selector, so the newest are asked.
        for created in times[-_MAX_PODS_ASKED:]:
            if next(self._nodes_with_room.find(by_creation[created]), None):
                return None
        return times[0]


def _was_passed_over(pod: WatchedPod) -> bool:
    return bool(pod.claimed_node or (pod.waiting and pod.waiting.was_passed_over))
