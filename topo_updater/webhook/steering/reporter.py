"""Tells the owner of a waiting pod which zone lacks what. The scheduler would speak only of anti-affinity."""

from collections.abc import Hashable
from contextlib import suppress

from topo_updater.admission.decision import UndecidedError
from topo_updater.cluster.client import ApiError, Client
from topo_updater.cluster.events import post_warning
from topo_updater.cluster.problems import explain_error
from topo_updater.runtime import RateLimiter, RetryError, timings
from topo_updater.webhook.sentence import why_refused
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.pod import WatchedPod

WAITING_FOR_ZONE = "WaitingForZone"
_MAX_NODES_TRIED = 20


class WaitReporter:
    """The reconciler that sends each such pod one Event. Its name is the same for every replica."""

    def __init__(self, informers: WebhookInformers) -> None:
        self._client = informers.client
        self._index = informers.index
        self._pass_limiter = RateLimiter(self._client.clock, timings.WAIT_REPORT_PASS_RATE)
        self._event_limiter = RateLimiter(self._client.clock, timings.WAIT_EVENT_RATE)
        self._reported: set[str] = set()

    def reconcile(self) -> None:
        """Sends the Events that are due."""
        self._pass_limiter.acquire()
        passed_over = [
            pod for pod in self._index.steered_pods() if pod.waiting and pod.waiting.was_passed_over
        ]
        self._reported &= {pod.uid for pod in passed_over}
        unreported = [pod for pod in passed_over if pod.uid not in self._reported]
        nothing_to_say: set[Hashable] = set()
        for pod in unreported:
            kind = pod.waiting_kind()
            message = "" if kind in nothing_to_say else self._why_it_waits(pod)
            if message:
                self._event_limiter.acquire()
                warn_owner(self._client, pod, WAITING_FOR_ZONE, message)
                self._reported.add(pod.uid)
            else:
                nothing_to_say.add(kind)

    def _why_it_waits(self, pod: WatchedPod) -> str:
        """Names a node that only our label keeps from the pod. The text is empty if there is none."""
        for name in self._index.tally.labelled_nodes(pod.shape.digest)[:_MAX_NODES_TRIED]:
            state = self._index.read(name).state
            if state and state.is_open_to(pod):
                with suppress(UndecidedError):
                    if rejection := state.rejection(pod.requests):
                        return f"{why_refused(state, pod.requests, rejection)}."
        return ""


def warn_owner(client: Client, pod: WatchedPod, reason: str, message: str) -> None:
    """Gives a pod at most one Event with this reason. Raises RetryError."""
    about = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    try:
        post_warning(client, about, reason, message, key=f"{reason.lower()}-{pod.short_uid}")
    except ApiError as error:
        is_namespace_ending = error.status == 404 or "being terminated" in str(error)
        if not is_namespace_ending:
            finding = explain_error(error, "create", "events", "a waiting pod is not told why")
            raise RetryError(timings.EVENT_BACKOFF, finding, error.retry_after) from None
