"""What the webhook knows about the pods of the whole cluster, without going through all of them."""

import threading
from collections import Counter
from collections.abc import Hashable
from typing import TypeVar

from topo_updater.admission.shape import Shape
from topo_updater.webhook.state.pod import WatchedPod

_Key = TypeVar("_Key", bound=Hashable)


class PodTally:
    """The pods' shapes, priorities and labels. Any thread may ask."""

    def __init__(self, lock: threading.Lock) -> None:
        """The lock is the index's, so that nobody sees a changed pod between `remove` and `add`."""
        self._lock = lock
        self._shapes: Counter[Shape] = Counter()
        self._holder_priorities: Counter[int] = Counter()
        self._daemon_priorities: Counter[int] = Counter()
        self._labels: dict[str, Counter[str]] = {}
        """By digest and node, the number of blocking pods."""
        self._shelved: dict[str, WatchedPod] = {}
        self._repelling: dict[str, WatchedPod] = {}

    def add(self, pod: WatchedPod) -> None:
        """Counts the pod. The caller holds the lock."""
        self._count(pod, 1)
        if pod.is_shelved:
            self._shelved[pod.key] = pod
        if pod.repels_shelved and pod.node_name and not pod.finished:
            self._repelling[pod.key] = pod

    def remove(self, pod: WatchedPod) -> None:
        """Stops counting the pod. The caller holds the lock."""
        self._count(pod, -1)
        self._shelved.pop(pod.key, None)
        self._repelling.pop(pod.key, None)

    def outranks_a_holder(self, pod: WatchedPod) -> bool:
        """Whether the scheduler may evict some pod for this one that takes anything from a zone."""
        with self._lock:
            return any(priority < pod.priority for priority in self._holder_priorities)

    def outranks_a_daemon(self, pod: WatchedPod) -> bool:
        """Whether the scheduler may evict one of our daemons for this pod."""
        with self._lock:
            return any(priority < pod.priority for priority in self._daemon_priorities)

    def shapes(self) -> dict[str, Shape]:
        """By digest, the shapes of the pods that have the term and have not finished."""
        with self._lock:
            return {shape.digest: shape for shape in self._shapes}

    def label_counts(self) -> dict[str, int]:
        """The number of blocking pods, by the shape's digest."""
        with self._lock:
            return {digest: by_node.total() for digest, by_node in self._labels.items()}

    def labelled_shapes(self) -> set[str]:
        """The digests that some pod has the label of."""
        with self._lock:
            return set(self._labels)

    def labelled_nodes(self, digest: str) -> list[str]:
        """The names of the nodes that have a blocking pod of this shape."""
        with self._lock:
            return list(self._labels.get(digest, ()))

    def shelved_pods(self) -> list[WatchedPod]:
        """All pods that have the label, whoever has set it."""
        with self._lock:
            return list(self._shelved.values())

    def repelling_pods(self) -> list[WatchedPod]:
        """The replicas' pods that keep shelved pods off every node."""
        with self._lock:
            return list(self._repelling.values())

    def _count(self, pod: WatchedPod, change: int) -> None:
        for digest in pod.blocks:
            count(self._labels.setdefault(digest, Counter()), pod.node_name, change)
            if not self._labels[digest]:
                del self._labels[digest]
        if pod.finished:
            return
        if pod.has_term:
            count(self._shapes, pod.shape, change)
        if pod.is_our_daemon:
            count(self._daemon_priorities, pod.priority, change)
        if pod.node_name and pod.shape.requests.containers and not pod.stays_on_node:
            count(self._holder_priorities, pod.priority, change)


def count(counter: Counter[_Key], key: _Key, change: int) -> None:
    """Keeps no zero, so that the keys are those that exist."""
    counter[key] += change
    if not counter[key]:
        del counter[key]
