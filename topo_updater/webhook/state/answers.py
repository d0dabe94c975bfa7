"""What the model has said about one node. It holds until the Node, its object or a holder changes.

A node may stay as it is for weeks, while new shapes keep coming, and each shape is asked about on every node.
So an answer takes little memory, and those for past shapes are dropped.

Threads share the answers without a lock. Two of them may ask the model the same, and then store the same.
An answer that one of them loses is only worked out again.
"""

from collections.abc import Callable, Hashable, Set
from typing import NamedTuple

from topo_updater.admission.shape import Shape

MAX_VERDICTS = 320
"""That is room for all shapes that are in demand, and for some more."""


class Verdicts:
    """The model's yes or no to one question, by the shape's digest."""

    __slots__ = ("_by_digest",)

    def __init__(self) -> None:
        self._by_digest: dict[str, bool] = {}

    def of(self, shape: Shape, ask_model: Callable[[Shape], bool]) -> bool:
        """Asks only if the verdict is not known."""
        verdict = self._by_digest.get(shape.digest)
        if verdict is None:
            verdict = ask_model(shape)
            if len(self._by_digest) >= MAX_VERDICTS:
                self._by_digest.clear()
            self._by_digest[shape.digest] = verdict
        return verdict


class Blockers(NamedTuple):
    """The result of one search for a shape's blocking pods."""

    inputs: Hashable
    """What the search went by, besides the shape, the node's object, its holders and their labels."""
    labelled: frozenset[str]
    """The short UIDs of the pods that had the label then, which the search prefers."""
    found: frozenset[str] | None
    """The short UIDs of the blocking pods, or None if the model cannot tell."""


class Answers:
    """All answers for one node."""

    __slots__ = ("_blockers", "alignable", "refusals")

    def __init__(self) -> None:
        self.refusals = Verdicts()
        self.alignable = Verdicts()
        self._blockers: dict[str, Blockers] = {}

    def blockers_of(self, shape: Shape) -> Blockers | None:
        """The result of the last search for the shape."""
        return self._blockers.get(shape.digest)

    def note_blockers(self, shape: Shape, blockers: Blockers) -> None:
        """Most shapes have the same few pods in their way, so equal results share their memory."""
        equal = (known for known in self._blockers.copy().values() if known == blockers)
        self._blockers[shape.digest] = next(equal, blockers)

    def keep_blockers_of(self, digests: Set[str]) -> None:
        """Forgets the searches for all other shapes."""
        self._blockers = {
            digest: known for digest, known in self._blockers.copy().items() if digest in digests
        }
