"""Chooses the node to which a pod is sent."""

from collections.abc import Collection, Hashable, Sequence

from xxhash import xxh32_intdigest

from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.state.room import has_room, has_room_for_one
from topo_updater.webhook.steering.node_search import NodeSearch
from topo_updater.webhook.steering.ranking import Ranking

MAX_TRIES = 3
"""If the scheduler has passed over so many nodes, our order is of no use."""
_MAX_RANKINGS = 32
"""A ranking of 5,000 nodes takes more than half a MiB, and one pass may meet hundreds of kinds of pod."""


class NodeChoice:
    """A choice belongs to one reconciler, which calls `begin_pass` before its questions."""

    def __init__(self, index: ClusterIndex) -> None:
        self._index = index
        self._nodes_with_room = NodeSearch(index, has_room_for_one)
        self._unseen: dict[str, tuple[WatchedPod, str]] = {}
        """By UID, each pod that was sent to a node, until the watch brings a newer version of that pod."""
        self._rankings: dict[Hashable, Ranking] = {}
        self._without_room: set[Hashable] = set()
        """The kinds of pod for which this pass has found no node."""

    def begin_pass(self) -> None:
        """Forgets what may have changed."""
        self._nodes_with_room.begin_pass()
        self._rankings.clear()
        self._without_room.clear()
        self._unseen = {uid: sent for uid, sent in self._unseen.items() if self._index.is_unchanged(sent[0])}

    def note_sent(self, pod: WatchedPod, node_name: str) -> None:
        """Counts the pod on that node. An empty name stands for no node."""
        self._unseen[pod.uid] = (pod, node_name)
        for ranking in self._rankings.values():
            ranking.note_nomination(pod, node_name)

    def was_sent(self, pod: WatchedPod) -> bool:
        """Whether the index has yet to show where the pod was sent."""
        return pod.uid in self._unseen

    def has_room(self, node_name: str, pod: WatchedPod) -> bool:
        """Whether the node takes the pod, after all that are on their way there."""
        unseen = [sent for sent, name in self._unseen.values() if name == node_name]
        return has_room(self._index.read(node_name), pod, unseen)

    def choose(self, pod: WatchedPod, tried: Sequence[str]) -> str:
        """A node that has room, or an empty string. The `tried` nodes come last, in reverse order."""
        assert pod.waiting
        kind = (pod.waiting_kind(), pod.waiting.preferences_text, tuple(pod.labels.items()))
        if kind in self._without_room:
            return ""
        names = [name for name in self._ranking(pod).names() if name not in tried]
        if len(tried) >= MAX_TRIES:  # each try takes another order
            seed = xxh32_intdigest(pod.waiting.version.encode())
            names.sort(key=lambda name: xxh32_intdigest(name.encode(), seed))
        for node in self._nodes_with_room.find(pod, [*names, *reversed(tried)]):
            if self.has_room(node.name, pod):
                return node.name
        self._without_room.add(kind)
        return ""

    def choose_aligning(self, pod: WatchedPod, excluded: Collection[str]) -> str:
        """A node that would align a pod which only prefers that, or an empty string."""
        pod = pod.needing_alignment()
        names = [name for name in self._ranking(pod).names() if name not in excluded]
        for node in self._nodes_with_room.find(pod, names):
            if isinstance(node, NodeState) and node.can_align(pod.shape) and self.has_room(node.name, pod):
                return node.name
        return ""

    def _ranking(self, pod: WatchedPod) -> Ranking:
        assert pod.waiting
        key = (pod.waiting_kind(), pod.waiting.preferences_text)
        if key not in self._rankings:
            if len(self._rankings) >= _MAX_RANKINGS:
                del self._rankings[next(iter(self._rankings))]
            ranking = self._rankings[key] = Ranking(self._index, pod, self._nodes_with_room.candidates(pod))
            for sent, node_name in self._unseen.values():
                ranking.note_nomination(sent, node_name)
        return self._rankings[key]
