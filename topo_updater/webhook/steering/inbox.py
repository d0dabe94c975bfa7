"""What the binding check hands to the reconcilers, so that it need not wait for their work."""

from collections import deque
from concurrent.futures import Future
from typing import Generic, NamedTuple, TypeVar

from topo_updater.runtime import Signal
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.pod import WatchedPod

RUNS_SPLIT = "RunsSplit"
WRONG_ALIGNMENT = "WrongAlignment"
AUDIT = "Audit"
_MAX_ITEMS = 2000
_Item = TypeVar("_Item")


class Tray(Generic[_Item]):
    """Any thread may put items in, and one takes them out. Past a limit, the oldest are lost."""

    def __init__(self) -> None:
        self.items: deque[_Item] = deque(maxlen=_MAX_ITEMS)
        self.changed = Signal()

    def put(self, item: _Item) -> None:
        """Adds an item, and wakes the reconciler."""
        self.items.append(item)
        self.changed.fire()

    def take_all(self) -> list[_Item]:
        """The items since the last call. The oldest comes first."""
        return [self.items.popleft() for _ in range(len(self.items))]


class Question(NamedTuple):
    """Which node but this one would align the pod?"""

    pod: WatchedPod
    node_name: str
    answer: Future[str]


class Notice(NamedTuple):
    """An Event for a pod's owner."""

    pod: WatchedPod
    reason: str
    message: str


class AuditedBinding(NamedTuple):
    """A binding that was allowed unchecked, with its node as it was then."""

    pod: WatchedPod
    node_name: str
    reading: Reading
    prefers_alignment: bool


class Inbox:
    """One tray for each kind of work."""

    def __init__(self) -> None:
        self.denied_pods: Tray[WatchedPod] = Tray()
        """kubelet would have refused these. The nominator decides what follows."""
        self.questions: Tray[Question] = Tray()
        self.notices: Tray[Notice] = Tray()
        self.audited: Tray[AuditedBinding] = Tray()

    def ask_for_aligned_room(self, pod: WatchedPod, node_name: str) -> Future[str]:
        """The nominator answers with another node's name, or with an empty string."""
        question = Question(pod, node_name, Future())
        self.questions.put(question)
        return question.answer

    def tell_owner(self, pod: WatchedPod, reason: str, message: str) -> None:
        """Gives the pod at most one Event with this reason."""
        self.notices.put(Notice(pod, reason, message))
