"""The reconciler that mends what a denied eviction leaves behind in the scheduler.

Before Kubernetes 1.33, the scheduler evicts while it tries the pod. After our denial it leaves the pod
Unschedulable until some event wakes it, and a new label on another pod is no such event. So the pod is woken
by a change of its own labels.

From 1.33, the scheduler nominates the pod first, and evicts in the background. After our denial it tries
again by itself, but the nomination stays, and keeps the node's totals from pods of the same priority. Two
nominees for which the zones have room only once would thus keep each other out for ever. So the later one
loses its nomination.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.problems import explain_error
from topo_updater.runtime import RateLimiter, RetryError, soonest, timings
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.state.protection import Protection
from topo_updater.webhook.steering.blockers import victims_for
from topo_updater.webhook.steering.pod_writes import write_nomination
from topo_updater.webhook.steering.wake_up import WAKE_UP, NextWakeUp, set_and_remove_label

log = structlog.get_logger()


class PreemptorKeeper:
    """Every replica runs it. A write that both make does no harm."""

    def __init__(self, informers: WebhookInformers) -> None:
        self._informers = informers
        self._index = informers.index
        self._client = informers.client
        self._clock = informers.client.clock
        self._write_limiter = RateLimiter(self._clock, timings.PREEMPTOR_WRITE_RATE)
        self._wake_ups: dict[tuple[str, str], NextWakeUp] = {}
        """The key is the pod's UID and the node."""
        self._failure: ApiError | None = None

    def reconcile(self) -> float | None:
        """Makes one pass. A pod that cannot be patched holds up no other."""
        if self._informers.why_not_synced():
            return None
        self._failure = None
        claimants = [pod for pod in self._index.waiting_pods() if pod.claimed_node]
        self._clear_surplus_nominations(claimants)
        self._wake_due(claimants)
        if error := self._failure:
            finding = explain_error(error, "patch", "pods", "a preemptor may start late")
            raise RetryError(timings.LABEL_BACKOFF, finding, error.retry_after)
        now = self._clock.now()
        return soonest(*(max(0, wake_up.at - now) for wake_up in self._wake_ups.values()))

    def _clear_surplus_nominations(self, claimants: list[WatchedPod]) -> None:
        nominees_by_node = Counter(pod.nominated_node for pod in claimants if pod.nominated_node)
        for name, nominees in nominees_by_node.items():
            reading = self._index.read(name)
            if nominees == 1 or reading.state is None or reading.changes:
                continue
            for pod in surplus_nominees(reading.state, self._informers.protection()):
                if not (pod.waiting and pod.waiting.nominated_node):  # only our denial keeps its room
                    continue
                with self._writing():
                    if write_nomination(self._client, pod, ""):
                        log.info("cleared a nomination", pod=pod.key, node=name)

    def _wake_due(self, claimants: list[WatchedPod]) -> None:
        now = self._clock.now()
        put_off = {
            (pod.uid, pod.claimed_node): pod for pod in claimants if pod.waiting and pod.waiting.put_off_on
        }
        first = NextWakeUp.after(now, timings.WAKE_UP_BACKOFF)
        self._wake_ups = {key: self._wake_ups.get(key, first) for key in put_off}
        for key, pod in put_off.items():
            wake_up = self._wake_ups[key]
            if wake_up.at > now:
                continue
            with self._writing():
                self._wake_ups[key] = NextWakeUp.after(now, timings.WAKE_UP_BACKOFF, wake_up)
                set_and_remove_label(self._client, pod, WAKE_UP)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._write_limiter.acquire()
        try:
            yield
        except ApiError as error:
            self._failure = error.with_traceback(None)


def surplus_nominees(state: NodeState, protection: Protection) -> Iterator[WatchedPod]:
    """The nominees for which no eviction makes room in the zones, beside the nominees before them."""
    kept: list[WatchedPod] = []
    for pod in state.nominees:
        group = [*kept, pod]
        # Where the model cannot tell about a pod, the scheduler's choice stands.
        is_known = state.refuses(pod.shape) or state.is_certain_to_admit([pod.shape])
        if not (pod.has_term and is_known) or victims_for(state, group, protection) is not None:
            kept.append(pod)
        else:
            yield pod
