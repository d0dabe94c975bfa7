"""Tells the owner of a waiting pod which zone lacks what. The scheduler would speak only of anti-affinity."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import islice

from topo_updater.admission.decision import UndecidedError
from topo_updater.cluster.client import ApiError, Client
from topo_updater.cluster.events import LABEL_REFUSED, MAX_MESSAGE, WAITING_FOR_ZONE, post_warning
from topo_updater.cluster.problems import explain_error
from topo_updater.parsing.text import printable
from topo_updater.runtime import RateLimiter, RetryError, timings
from topo_updater.webhook.sentence import why_not_labelled, why_refused
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.blockers import blocking_pods
from topo_updater.webhook.steering.node_search import NodeSearch
from topo_updater.webhook.steering.outlook import Outlook

_MAX_NODES_TRIED = 20
_ABOUT_THE_TERM = "The scheduler reports this as a pod anti-affinity rule, which topo-updater has added."


class WaitReporter:
    """The reconciler that sends each such pod an Event for each cause. Every replica names it alike.

    An Event expires, so a pod gets a new one in each period of its wait.
    """

    def __init__(self, informers: WebhookInformers) -> None:
        self._informers = informers
        self._client = informers.client
        self._index = informers.index
        self._pass_limiter = RateLimiter(self._client.clock, timings.WAIT_REPORT_PASS_RATE)
        self._event_limiter = RateLimiter(self._client.clock, timings.WAIT_EVENT_RATE)
        self._refused_labels = informers.refused_labels.current
        self._refusing_nodes = NodeSearch(informers.index, _is_open_and_refuses)
        self._outlook = Outlook(informers.index)
        self._reported: dict[tuple[str, str], int] = {}
        """By a pod's UID and the Event's reason, the period of the last one."""

    def reconcile(self) -> float | None:
        """Sends the Events that are due."""
        self._pass_limiter.acquire()
        self._refusing_nodes.begin_pass()
        self._outlook.begin_pass()
        passed_over = list(filter(self._is_kept_waiting, self._index.waiting_pods()))
        uids = {pod.uid for pod in passed_over}
        self._reported = {key: period for key, period in self._reported.items() if key[0] in uids}
        self._report(passed_over, WAITING_FOR_ZONE, self._why_it_waits)
        if self._refused_labels.value:
            denied = [pod for pod in passed_over if pod.has_term and _is_denied(pod)]
            self._report(denied, LABEL_REFUSED, self._why_a_node_stays_open)
        return timings.WAIT_EVENT_RECHECK if passed_over else None

    def _is_kept_waiting(self, pod: WatchedPod) -> bool:
        assert pod.waiting
        return pod.waiting.was_passed_over if pod.has_term else self._is_denied_for_long(pod)

    def _is_denied_for_long(self, pod: WatchedPod) -> bool:
        assert pod.waiting
        return _is_denied(pod) and self._client.clock.age(pod.waiting.created) > timings.WAIT_EVENT_FOR_DENIED

    def _report(
        self, pods: Sequence[WatchedPod], reason: str, message_for: Callable[[WatchedPod], str]
    ) -> None:
        nothing_to_say: set[Hashable] = set()
        for pod in pods:
            assert pod.waiting
            period = int(max(0, self._client.clock.age(pod.waiting.created)) // timings.WAIT_EVENT_RENEWAL)
            if self._reported.get((pod.uid, reason)) == period:
                continue
            kind = (pod.waiting_kind(), pod.has_term)
            if kind in nothing_to_say:
                continue
            if message := message_for(pod):
                self._event_limiter.acquire()
                warn_owner(self._client, pod, reason, message, period)
                self._reported[pod.uid, reason] = period
            else:
                nothing_to_say.add(kind)

    def _why_a_node_stays_open(self, pod: WatchedPod) -> str:
        """Names a node that has no room, and no pod left to label. The text is empty if there is none."""
        refused = self._refused_labels.value
        protection = self._informers.protection()
        for refusal in islice(refused.values(), _MAX_NODES_TRIED):
            state = self._index.read(refusal.node_name).state
            if not (state and state.is_open_to(pod) and state.refuses(pod.shape)):
                continue
            if not (
                state.labelled_uids(pod.shape.digest) or blocking_pods(state, pod.shape, None, protection)
            ):
                return why_not_labelled(state, refusal.cause)
        return ""

    def _why_it_waits(self, pod: WatchedPod) -> str:
        """Names a node that only we keep from the pod. The text is empty if there is none."""
        assert pod.waiting
        names = list(self._index.tally.labelled_nodes(pod.shape.digest)) if pod.has_term else []
        if self._is_denied_for_long(pod):
            names.append(pod.waiting.denied_on)
        pod = self._informers.as_it_asks(pod)
        for state in self._refusing_nodes.find(pod, None if pod.is_shelved else names):
            assert isinstance(state, NodeState)
            with suppress(UndecidedError):
                if rejection := state.rejection(pod.requests):
                    cause = why_refused(state, pod.requests, rejection)
                    return _with_outlook(cause, self._outlook.of(pod, state), pod)
        return ""


def _with_outlook(cause: str, outlook: str, pod: WatchedPod) -> str:
    """The cause is what gets cut, if the Event is too long."""
    ending = f"{outlook} {_ABOUT_THE_TERM}".strip() if pod.has_term else outlook
    return f"{printable(cause, MAX_MESSAGE - len(ending) - 5)}. {ending}".strip()


def _is_denied(pod: WatchedPod) -> bool:
    """Whether its last binding was denied for lack of room, and it was sent nowhere else."""
    return pod.waiting is not None and pod.waiting.lacked_room and not pod.steered_to


def _is_open_and_refuses(reading: Reading, pod: WatchedPod) -> bool:
    state = reading.state
    return state is not None and state.is_open_to(pod) and state.refuses(pod.shape)


def warn_owner(client: Client, pod: WatchedPod, reason: str, message: str, period: int = 0) -> None:
    """Gives a pod at most one Event with this reason in each period. Raises RetryError."""
    about = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    key = f"{reason.lower()}-{pod.short_uid}"
    try:
        post_warning(client, about, reason, message, key=f"{key}-{period}" if period else key)
    except ApiError as error:
        is_namespace_ending = error.status == 404 or "being terminated" in str(error)
        if not is_namespace_ending:
            finding = explain_error(error, "create", "events", "a waiting pod is not told why")
            raise RetryError(timings.EVENT_BACKOFF, finding, error.retry_after) from None
