"""Where one shape needs labels."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from topo_updater.admission.shape import Shape
from topo_updater.webhook.state.pod import WatchedPod


class Demand(NamedTuple):
    """A shape that is in demand, and what its waiting pods need."""

    shape: Shape
    highest_priority: int = 0
    """The highest among its waiting pods."""
    preemptors: Sequence[WatchedPod] = ()
    """One waiting pod of each kind that could preempt. The choice of blocking pods goes by them."""
    preempting: Sequence[WatchedPod] = ()
    """Those of the preemptors whose kind has tried to preempt. For them, full nodes need labels too."""
    launched_since: str | None = None
    """The creation time of the oldest waiting pod, while none of them has room."""
    outranks_a_daemon: bool = False
    is_inherited: bool = False
    """Whether only its labels show the demand. They are kept, but another replica may be ending it."""

    def affects_every_node(self, earlier: "Demand") -> bool:
        """Whether a node that has no label may need one now, although it has not changed."""
        if (self.outranks_a_daemon, self.is_inherited) != (earlier.outranks_a_daemon, earlier.is_inherited):
            return True
        if self.outranks_a_daemon and self.highest_priority != earlier.highest_priority:
            return True
        return not _kinds(self.preempting) <= _kinds(earlier.preempting)

    def affects_labelled_nodes(self, earlier: "Demand") -> bool:
        """Whether the labels of a node that has not changed may belong on other pods now."""
        return _kinds(self.preemptors) != _kinds(earlier.preemptors)


def _kinds(pods: Sequence[WatchedPod]) -> set[Hashable]:
    return {pod.waiting_kind() for pod in pods}
