"""Notices a controller that takes our label off a pod each time that we set it."""

from collections import OrderedDict
from typing import NamedTuple

from topo_updater.runtime import timings

_REMOVALS_TOLERATED = 2
"""The other replica may remove a label while its watch is behind ours."""


class _LastWrite(NamedTuple):
    at: float
    stamp: str
    removals: int


class Removals:
    """The labels that the labeller has added lately."""

    def __init__(self) -> None:
        self._by_node: OrderedDict[str, dict[tuple[str, str], _LastWrite]] = OrderedDict()
        """By a pod's UID and a digest. The node with the oldest writes comes first."""

    def keep_only(self, node_name: str, wanted: dict[str, set[str]]) -> None:
        """Forgets the node's labels that we no longer want ourselves. `wanted` has the digests by UID."""
        writes = self._by_node.get(node_name, {})
        for uid, digest in [key for key in writes if key[1] not in wanted.get(key[0], ())]:
            del writes[uid, digest]

    def note_addition(
        self, node_name: str, label: tuple[str, str], stamp: str, now: float, relabelled_at: float
    ) -> bool:
        """Returns whether the label has been removed too often while its node has stayed the same.

        `relabelled_at` is when our watch last brought a change of the node's labels for that shape. Without
        one, our last write may just not have come back yet.
        """
        self._forget_before(now - timings.LABEL_REMOVALS_MEMORY)
        writes = self._by_node.setdefault(node_name, {})
        self._by_node.move_to_end(node_name)
        last = writes.get(label)
        removals = last.removals + (relabelled_at >= last.at) if last and last.stamp == stamp else 0
        writes[label] = _LastWrite(now, stamp, removals)
        return removals > _REMOVALS_TOLERATED

    def _forget_before(self, time: float) -> None:
        while self._by_node and all(write.at < time for write in next(iter(self._by_node.values())).values()):
            self._by_node.popitem(last=False)
