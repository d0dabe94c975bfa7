"""The reconciler that wakes a pod which the scheduler leaves asleep beside a node that has room.

From Kubernetes 1.32 to 1.36, the scheduler wakes a pod for its anti-affinity only when a bound pod stops
matching all of its terms (`isSchedulableAfterPodChange`). A blocking pod matches only ours. So a pod that has
a term of its own too may sleep until the next sweep, which is five minutes. To wake it, a pod that matches
its own terms is given the label for a moment. That pod's node is closed to the sleeper in any case.

Before 1.32, the removal of a blocking pod's label wakes no pod at all, but a change of its own labels does.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

import structlog

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.problems import explain_error
from topo_updater.runtime import RateLimiter, RetryError, soonest, timings
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.state.room import has_room, has_room_for_one
from topo_updater.webhook.steering.node_search import NodeSearch
from topo_updater.webhook.steering.wake_up import WAKE_UP, NextWakeUp, set_and_remove_label

log = structlog.get_logger()
_WAKES_ON_LABEL_REMOVAL = 32
_MAX_PODS_WOKEN = 16


class Waker:
    """Every replica runs it. A write that both make does no harm."""

    def __init__(self, informers: WebhookInformers) -> None:
        self._informers = informers
        self._index = informers.index
        self._client = informers.client
        self._clock = informers.client.clock
        self._nodes_with_room = NodeSearch(informers.index, has_room_for_one)
        self._wake_up_limiter = RateLimiter(self._clock, timings.OVERSLEEP_RATE)
        self._wake_ups: dict[str, NextWakeUp] = {}
        """The key is the UID of a pod that has room."""

    def reconcile(self) -> float | None:
        """Makes one pass. The pods of one workload are woken together."""
        self._nodes_with_room.begin_pass()
        if self._informers.why_not_synced():
            return None
        by_kind: dict[Hashable, list[WatchedPod]] = {}
        is_old = self._may_have_old_scheduler()
        for pod in filter(_is_asleep, self._index.steered_pods()):
            if is_old or pod.anti_affinity:
                by_kind.setdefault((pod.waiting_kind(), pod.anti_affinity, pod.nominated_node), []).append(
                    pod
                )
        with_room = [pods for pods in by_kind.values() if self._has_room(pods[0])]

        now = self._clock.now()
        backoff = timings.OVERSLEEP_BACKOFF
        first = NextWakeUp.after(now, backoff)
        self._wake_ups = {pod.uid: self._wake_ups.get(pod.uid, first) for pods in with_room for pod in pods}
        for pods in with_room:
            wake_up = min(self._wake_ups[pod.uid] for pod in pods)
            if wake_up.at <= now:
                self._wake_up_limiter.acquire()
                self._wake_ups.update({pod.uid: NextWakeUp.after(now, backoff, wake_up) for pod in pods})
                self._wake(pods, is_old)
        return soonest(*(max(0, wake_up.at - now) for wake_up in self._wake_ups.values()))

    def _may_have_old_scheduler(self) -> bool:
        """No kubelet is newer than the control plane, so any one node can rule that out."""
        nodes = filter(None, (self._index.read(name).totals for name in self._index.node_names()))
        minor = next((totals.node.kubelet_minor for totals in nodes if totals.node.kubelet_minor), None)
        return minor is not None and minor < _WAKES_ON_LABEL_REMOVAL

    def _has_room(self, pod: WatchedPod) -> bool:
        """A preemptor waits for the node on which it has evicted."""
        nodes = self._nodes_with_room.find(pod, [pod.nominated_node] if pod.nominated_node else None)
        unlabelled = (node for node in nodes if not node.labelled_uids(pod.shape.digest))
        return any(has_room(self._index.read(node.name), pod) for node in unlabelled)

    def _wake(self, sleepers: Sequence[WatchedPod], may_be_old: bool) -> None:
        labels = [(pod, WAKE_UP) for pod in sleepers[:_MAX_PODS_WOKEN] if may_be_old]
        first = sleepers[0]
        if first.anti_affinity:
            labels += [(pod, first.shape.digest) for pod in islice(self._matching_pods(first), 1)]
        try:
            for pod, digest in labels:
                set_and_remove_label(self._client, pod, digest)
                log.info("woke", pod=first.key, through=pod.key)
        except ApiError as error:
            finding = explain_error(error, "patch", "pods", "a pod may wait for the scheduler's sweep")
            raise RetryError(timings.LABEL_BACKOFF, finding, error.retry_after) from None

    def _matching_pods(self, sleeper: WatchedPod) -> Iterator[WatchedPod]:
        """The bound pods that match all of the sleeper's own terms, and may have our label."""
        protection = self._informers.protection()
        for name in self._index.node_names():
            for pod in self._index.pods_on(name):
                matches = all(term.matches(pod.namespace, pod.labels) for term in sleeper.anti_affinity)
                if matches and pod.labels and not (pod.stays_on_node or protection.spared_uids([pod])):
                    yield pod


def _is_asleep(pod: WatchedPod) -> bool:
    assert pod.waiting
    return pod.waiting.is_unschedulable and not pod.is_shelved
