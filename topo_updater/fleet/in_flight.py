"""The record, on a node's object, of the pods whose binding was allowed last.

A replica writes it with the resourceVersion that it has decided on, so the API server refuses the write if
the object or the record has changed since. That is the lock by which replicas agree. Nobody clears the
record: a reader passes over each pod that the object shows by now.
"""

from collections.abc import Mapping
from typing import NamedTuple

IN_FLIGHT_ANNOTATION = "topo-updater.io/in-flight"
SEVERAL_SHAPES = "mixed"
"""In the place of the digest, it equals no pod's. So a reader that goes by the digest alone waits."""


class InFlight(NamedTuple):
    """Pods that kubelet admits in whichever order it takes them."""

    decided_on: str = ""
    """The object's resourceVersion. It makes each record differ from the last, so no write is a no-op."""
    digest: str = ""
    short_uids: tuple[str, ...] = ()

    @classmethod
    def of(cls, annotations: Mapping[str, str]) -> "InFlight":
        """An empty record if there is none, or if it is malformed."""
        words = annotations.get(IN_FLIGHT_ANNOTATION, "").split()
        if len(words) < 3:
            return cls()
        return cls(words[0], words[1], tuple(words[2:]))

    def as_patch(self) -> dict[str, object]:
        """The merge patch that writes it, or fails with a conflict."""
        text = " ".join([self.decided_on, self.digest, *self.short_uids])
        return {"metadata": {"resourceVersion": self.decided_on, "annotations": {IN_FLIGHT_ANNOTATION: text}}}
