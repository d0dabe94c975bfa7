"""What a binding is decided on, and what comes of that."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Literal, NamedTuple

from topo_updater.fleet.in_flight import InFlight
from topo_updater.webhook import denials
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.pod import WatchedPod


class Decision(NamedTuple):
    """The outcome of one check."""

    result: Literal["skipped", "fits", "unknown", "split", "refused", "reserved", "busy", "steered"]
    detail: str = ""
    """The message of a denial, the cause of a split, or the short reason for `unknown`."""
    nominated_node: str = ""
    """The node for which the pod is nominated, which a denial has to keep for it."""

    @property
    def denial(self) -> str:
        """What the scheduler is told, or an empty string if the binding is allowed."""
        if self.result not in ("refused", "reserved", "busy", "steered"):
            return ""
        text = self.detail
        if self.result == "refused":
            text = denials.no_room(text)
        elif self.result == "steered":
            text = denials.better_elsewhere(text)
        return denials.keeping_room(text, self.nominated_node)


SKIPPED = Decision("skipped")


class Action(Enum):
    """What has to happen before a decision is given."""

    ANSWER = auto()
    WAIT = auto()
    """The binding is decided again in a moment. The decision stands only if the time runs out."""
    RECORD = auto()
    """The record is written. The decision stands if the object was still the same."""
    CONFIRM = auto()
    """The object is read, since nothing else shows that a denial rests on its current version."""
    SEEK_ALIGNMENT = auto()
    """Like RECORD, but the pod is then sent to a node that would align it, if there is any."""


class Step(NamedTuple):
    """What to do about a binding now."""

    action: Action
    decision: Decision
    record: InFlight | None = None
    companions: Sequence[str] = ()
    """The UIDs of the queued pods that the record allows too."""


class Facts(NamedTuple):
    """All that was read for one binding."""

    pod: WatchedPod
    node_name: str
    reading: Reading
    now: float
    is_at_risk: bool = True
    """Whether some node could refuse the pod."""
    quota: str = ""
    """The ResourceQuota that keeps the term from the pod's namespace, if there is one."""
    denied_for: float = 0
    """The seconds since we first denied this pod for lack of room."""
    object_awaited_for: float = 0
    """The seconds since a binding first waited for this Node's first object."""
    prefers_alignment: bool = False
    held_for: float = 0
    queued: Sequence[WatchedPod] = ()
    """The pods whose bindings to this node wait behind this one."""
