"""Finds the nodes that meet a condition for a waiting pod, such as having room for it.

The question comes again at each event, and on a full fleet its answer takes a look at every node. So a search
remembers which nodes it has ruled out, and looks at such a node again only once it has changed.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.node_totals import NodeTotals
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.node_numbering import NodeNumbering


class NodeSearch:
    """A search belongs to one reconciler, which calls `begin_pass` before its questions."""

    def __init__(self, index: ClusterIndex, condition: Callable[[Reading, WatchedPod], bool]) -> None:
        """The condition must be equal for pods of one `waiting_kind`."""
        self._index = index
        self._condition = condition
        self._take_changed_nodes = index.follow_changes()
        self._numbering = NodeNumbering()
        self._candidates: dict[Hashable, int] = {}
        """For each kind of pod, the mask of the nodes that have not been ruled out."""
        self._asked: set[Hashable] = set()

    def begin_pass(self) -> None:
        """Takes note of the changed nodes, and forgets the searches that the last pass did not use."""
        changed = self._take_changed_nodes()
        still_used, self._asked = self._asked, set()
        if len(self._numbering) > 2 * self._index.node_count():  # most of its nodes have gone
            self._numbering = NodeNumbering()
            still_used.clear()
        changed_mask = self._numbering.mask_of(changed) if still_used else 0
        self._candidates = {kind: self._candidates[kind] | changed_mask for kind in still_used}

    def candidates(self, pod: WatchedPod) -> list[str]:
        """The names of the nodes that have not been ruled out."""
        return self._numbering.names_in(self._mask_for(pod.waiting_kind()))

    def find(self, pod: WatchedPod, among: Sequence[str] | None = None) -> Iterator[NodeTotals]:
        """Yields nodes only as far as the caller reads. `among` narrows the nodes, and gives their order."""
        kind = pod.waiting_kind()
        mask = self._mask_for(kind)
        for name in self._numbering.names_in(mask) if among is None else among:
            bit = self._numbering.bit_of(name)
            if not mask & bit:
                continue
            reading = self._index.read(name)
            if reading.totals and self._condition(reading, pod):
                yield reading.totals
            elif not (reading.changes or reading.awaits_daemon):  # or else time alone may change the answer
                self._candidates[kind] &= ~bit

    def _mask_for(self, kind: Hashable) -> int:
        self._asked.add(kind)
        if kind not in self._candidates:
            self._candidates[kind] = self._numbering.mask_of(self._index.node_names())
        return self._candidates[kind]
