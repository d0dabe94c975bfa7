"""The reconciler that sends a pod whose binding we have denied to a node that has room.

The scheduler tries a pod's nominated node first, so that takes one write, and needs neither the term nor a
label. But the scheduler has filters that we do not know, and may pass over the node. So a few nodes are
tried. After that, and at once where no node has room, the pod's shape is put in demand. Only labels make the
pod Unschedulable, which lets it preempt and wakes an autoscaler.

Every replica runs it. A write names the version of the pod that it was decided on. So only one replica's
write is stored, and none replaces what the scheduler has written meanwhile.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import structlog
from xxhash import xxh32_intdigest

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.problems import explain_error
from topo_updater.findings import Finding
from topo_updater.runtime import Manager, RateLimiter, timings
from topo_updater.webhook import metrics
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.state.room import has_room, has_room_for_one
from topo_updater.webhook.steering.demands import Demands
from topo_updater.webhook.steering.node_search import NodeSearch
from topo_updater.webhook.steering.pod_writes import write_nomination
from topo_updater.webhook.steering.ranking import Ranking

log = structlog.get_logger()
MAX_TRIES = 3
"""After so many nodes, the labels take over."""


class _Write(NamedTuple):
    """One of our writes. It counts until the watch brings a newer version of the pod."""

    pod: WatchedPod
    node_name: str
    failure: Finding | None = None
    retry_at: float = float("inf")


class Nominator:
    """The reconciler."""

    def __init__(self, manager: Manager, informers: WebhookInformers, demands: Demands) -> None:
        self._clock = manager.clock
        self._findings = manager.findings
        self._informers = informers
        self._index = informers.index
        self._demands = demands
        self._nodes_with_room = NodeSearch(informers.index, has_room_for_one)
        self._write_limiter = RateLimiter(self._clock, timings.NOMINATION_RATE)
        self._writes: dict[str, _Write] = {}
        """The key is the pod's UID."""
        self._denials: dict[str, tuple[WatchedPod, float]] = {}
        """By UID, the pods that this replica has denied and that have not changed since, with the time."""
        self._rankings: dict[Hashable, Ranking] = {}
        self._without_room: set[Hashable] = set()
        """The kinds of pod for which this pass has found no node."""

    def reconcile(self) -> float | None:
        """Makes one pass. It takes the pods in the scheduler's order."""
        self._nodes_with_room.begin_pass()
        self._follow_denials()
        if self._informers.why_not_synced():
            return None
        now = self._clock.now()
        self._writes = {
            uid: write
            for uid, write in self._writes.items()
            if self._index.pod(write.pod.key) == write.pod and write.retry_at > now
        }
        pods = [
            pod for pod in self._index.waiting_pods() if _concerns_us(pod) and pod.uid not in self._writes
        ]
        try:
            for pod in sorted(pods, key=_place_in_queue):
                self._steer(pod)
        finally:  # the limit on writes may end the pass
            self._rankings.clear()
            self._without_room.clear()
        failures = [write.failure for write in self._writes.values() if write.failure]
        self._findings.report("nominator", failures[:1])
        # Neither a retry nor the end of a wait for some node's object is an event.
        return timings.NOMINATION_RECHECK if pods or failures or self._denials else None

    def _follow_denials(self) -> None:
        """A scheduler that does not report our denial in the pod's status can be steered only by labels."""
        now = self._clock.now()
        for pod in self._demands.take_denied_pods():
            self._denials.setdefault(pod.uid, (pod, now))
        for uid, (pod, denied_at) in list(self._denials.items()):
            is_unreported = self._index.pod(pod.key) == pod and pod.waiting and not pod.waiting.denied_on
            if is_unreported and now - denied_at < timings.DENIAL_REPORT_WAIT:
                continue
            del self._denials[uid]
            if is_unreported and pod.has_term:
                self._demands.note_unsteered(pod.shape)

    def _steer(self, pod: WatchedPod) -> None:
        assert pod.waiting
        if not pod.waiting.denied_on:
            self._write(pod, "")
            return
        if pod.steered_to and self._has_room(pod.steered_to, pod):
            return
        tried = self._index.names_of_nodes_left_by(pod.uid)
        node_name = self._choose(pod, tried)
        if node_name != pod.steered_to:
            self._write(pod, node_name)
        has_failed = pod.uid in self._writes and self._writes[pod.uid].failure
        needs_labels = node_name in ("", *tried) or len(tried) >= MAX_TRIES or has_failed
        if needs_labels and pod.has_term and pod.waiting.lacked_room:
            self._demands.note_unsteered(pod.shape)

    def _choose(self, pod: WatchedPod, tried: Sequence[str]) -> str:
        """A node that has room, or an empty string. `tried` has the node that the pod has left last first."""
        assert pod.waiting
        if kept := pod.waiting.kept_node:
            if self._has_room(kept, pod):
                return kept
            if (totals := self._index.read(kept).totals) and totals.preempted_uids():
                return ""  # the pod waits there for the end of its victims
        kind = (pod.waiting_kind(), pod.waiting.preferences_text, tuple(pod.labels.items()))
        if kind in self._without_room:
            return ""
        names = [name for name in self._ranking(pod).names() if name not in tried]
        if len(tried) >= MAX_TRIES:  # our order is of no use, so each try takes another
            seed = xxh32_intdigest(pod.waiting.version.encode())
            names.sort(key=lambda name: xxh32_intdigest(name.encode(), seed))
        for node in self._nodes_with_room.find(pod, [*names, *reversed(tried)]):
            if self._has_room(node.name, pod):
                return node.name
        self._without_room.add(kind)
        return ""

    def _ranking(self, pod: WatchedPod) -> Ranking:
        assert pod.waiting
        key = (pod.waiting_kind(), pod.waiting.preferences_text)
        if key not in self._rankings:
            ranking = self._rankings[key] = Ranking(self._index, pod, self._nodes_with_room.candidates(pod))
            for write in self._writes.values():
                ranking.note_nomination(write.pod, write.node_name)
        return self._rankings[key]

    def _has_room(self, node_name: str, pod: WatchedPod) -> bool:
        unseen = [write.pod for write in self._writes.values() if write.node_name == node_name]
        return has_room(self._index.read(node_name), pod, unseen)

    def _write(self, pod: WatchedPod, node_name: str) -> None:
        """Nominates the node, or with an empty name takes the nomination back."""
        self._write_limiter.acquire()
        try:
            is_stored = write_nomination(self._informers.client, pod, node_name)
        except ApiError as error:
            metrics.NOMINATIONS.labels("failed").inc()
            finding = explain_error(error, "patch", "pods/status", "a denied pod is steered only by labels")
            self._writes[pod.uid] = _Write(pod, "", finding, self._clock.now() + timings.NOMINATION_RETRY)
            return
        # After a conflict, another replica has most likely nominated the same node.
        self._writes[pod.uid] = _Write(pod, node_name)
        for ranking in self._rankings.values():
            ranking.note_nomination(pod, node_name)
        if is_stored:
            metrics.NOMINATIONS.labels("set" if node_name else "taken-back").inc()
            log.info("nominated" if node_name else "took a nomination back", pod=pod.key, node=node_name)


def _concerns_us(pod: WatchedPod) -> bool:
    """Whether we have denied the pod, or it has a nomination of ours that the scheduler has left behind.

    Where no node fits, the search for victims clears the nomination. It skips a pod that never preempts, and
    an autoscaler then launches nothing for that pod.
    """
    assert pod.waiting
    if not pod.is_covered:
        return False
    is_left_behind = (
        pod.waiting.is_unschedulable and pod.waiting.nominated_node and not pod.waiting.may_preempt
    )
    return bool(pod.waiting.denied_on or (is_left_behind and pod.shape.requests.total()))


def _place_in_queue(pod: WatchedPod) -> tuple[int, str, str]:
    assert pod.waiting
    return -pod.priority, pod.waiting.created, pod.uid
