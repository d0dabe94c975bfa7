"""Finds the nodes that meet a condition for a waiting pod, such as having room for it.

The question comes again at each event, and on a full fleet its answer takes a look at every node. So a search
remembers which nodes it has ruled out, and looks at such a node again only once it has changed.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.node_totals import NodeTotals
from topo_updater.webhook.state.pod import WatchedPod


class NodeSearch:
    """A search belongs to one reconciler, which calls `begin_pass` before its questions."""

    def __init__(self, index: ClusterIndex, condition: Callable[[Reading, WatchedPod], bool]) -> None:
        """The condition must be equal for pods of one `waiting_kind`."""
        self._index = index
        self._condition = condition
        self._take_changed_nodes = index.follow_changes()
        self._candidates: dict[Hashable, set[str]] = {}
        """For each kind of pod, the nodes that have not been ruled out."""
        self._asked: set[Hashable] = set()

    def begin_pass(self) -> None:
        """Takes note of the changed nodes, and forgets the searches that the last pass did not use."""
        changed = self._take_changed_nodes()
        self._candidates = {kind: self._candidates[kind] for kind in self._asked}
        self._asked = set()
        for names in self._candidates.values():
            names |= changed

    def candidates(self, pod: WatchedPod) -> set[str]:
        """The names of the nodes that have not been ruled out. The caller must not change the set."""
        kind = pod.waiting_kind()
        self._asked.add(kind)
        if kind not in self._candidates:
            self._candidates[kind] = set(self._index.node_names())
        return self._candidates[kind]

    def find(self, pod: WatchedPod, among: Sequence[str] | None = None) -> Iterator[NodeTotals]:
        """Yields nodes only as far as the caller reads. `among` narrows the nodes, and gives their order."""
        candidates = self.candidates(pod)
        for name in list(candidates) if among is None else filter(candidates.__contains__, among):
            reading = self._index.read(name)
            if reading.totals and self._condition(reading, pod):
                yield reading.totals
            elif not (reading.changes or reading.awaits_daemon):  # or else time alone may change the answer
                candidates.remove(name)
