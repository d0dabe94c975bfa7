"""The reconciler that sends a pod whose binding we have denied to a node that has room.

The scheduler tries a pod's nominated node first, so that takes one write, and needs neither the term nor a
label. But the scheduler has filters that we do not know, and may pass over the node. So a few nodes are
tried. After that, and at once where no node has room, the pod's shape is put in demand. Only labels make the
pod Unschedulable, which lets it preempt and wakes an autoscaler.

Every replica runs it. A write names the version of the pod that it was decided on. So only one replica's
write is stored, and none replaces what the scheduler has written meanwhile.
"""

from collections.abc import Sequence
from typing import NamedTuple

import structlog

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.problems import explain_error
from topo_updater.findings import Finding
from topo_updater.runtime import Manager, RateLimiter, timings
from topo_updater.webhook import metrics
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.demands import Demands
from topo_updater.webhook.steering.inbox import Inbox
from topo_updater.webhook.steering.node_choice import MAX_TRIES, NodeChoice
from topo_updater.webhook.steering.pod_writes import write_nomination

log = structlog.get_logger()


class _Pause(NamedTuple):
    """A time without nominations for one pod. Each keeps room from other pods, so a vain one must be rare."""

    until: float
    length: float
    failure: Finding | None = None


class Nominator:
    """The reconciler."""

    def __init__(self, manager: Manager, informers: WebhookInformers, demands: Demands, inbox: Inbox) -> None:
        self._clock = manager.clock
        self._findings = manager.findings
        self._informers = informers
        self._index = informers.index
        self._demands = demands
        self._inbox = inbox
        self._choice = NodeChoice(informers.index)
        self._write_limiter = RateLimiter(self._clock, timings.NOMINATION_RATE)
        self._pauses: dict[str, _Pause] = {}
        """The key is the pod's UID."""
        self._denials: dict[str, tuple[WatchedPod, float]] = {}
        """By UID, the pods that this replica has denied and that have not changed since, with the time."""

    def reconcile(self) -> float | None:
        """Makes one pass. It takes the pods in the scheduler's order."""
        self._choice.begin_pass()
        self._answer_questions()
        self._follow_denials()
        if self._informers.why_not_synced():
            return None
        protection = self._informers.protection()
        pods = [pod for pod in self._index.waiting_pods() if _concerns_us(pod) and not protection.spares(pod)]
        self._pauses = {pod.uid: self._pauses[pod.uid] for pod in pods if pod.uid in self._pauses}
        unsent = [pod for pod in pods if not self._choice.was_sent(pod)]
        for pod in sorted(unsent, key=_place_in_queue):
            self._steer(
                pod.needing_alignment() if _prefers_another_node(pod) else self._informers.as_it_asks(pod)
            )
        failures = [pause.failure for pause in self._pauses.values() if pause.failure]
        self._findings.report("nominator", failures[:1])
        # Neither the end of a pause nor that of a wait for some node's object is an event.
        return timings.NOMINATION_RECHECK if unsent or self._denials else None

    def _answer_questions(self) -> None:
        """The binding check names the node in its denial. So every replica knows of the choice."""
        for pod, node_name, answer in self._inbox.questions.take_all():
            if answer.set_running_or_notify_cancel():
                chosen = self._choice.choose_aligning(pod, [node_name])
                if chosen:
                    self._choice.note_sent(pod, chosen)
                answer.set_result(chosen)

    def _follow_denials(self) -> None:
        """A scheduler that does not report our denial in the pod's status can be steered only by labels."""
        now = self._clock.now()
        for pod in self._inbox.denied_pods.take_all():
            self._denials.setdefault(pod.uid, (pod, now))
        for uid, (pod, denied_at) in list(self._denials.items()):
            is_unreported = self._index.is_unchanged(pod) and pod.waiting and not pod.waiting.denied_on
            if is_unreported and now - denied_at < timings.DENIAL_REPORT_WAIT:
                continue
            del self._denials[uid]
            if is_unreported and pod.has_term:
                self._demands.note_unsteered(pod.shape)

    def _steer(self, pod: WatchedPod) -> None:
        assert pod.waiting
        if pod.steered_to and self._choice.has_room(pod.steered_to, pod):
            return
        pause = self._pauses.get(pod.uid)
        is_paused = pause is not None and self._clock.now() < pause.until
        tried = self._index.names_of_nodes_left_by(pod.uid)
        node_name = self._choose(pod, tried) if pod.waiting.denied_on and not is_paused else ""
        is_long_shot = node_name in tried or len(tried) >= MAX_TRIES
        may_write = not (is_paused and pause and pause.failure)
        is_written = may_write and node_name != pod.waiting.nominated_node and self._write(pod, node_name)
        if is_written and node_name and is_long_shot:
            self._pause(pod)
        is_steered = is_written and node_name and not is_long_shot
        if pod.has_term and pod.waiting.lacked_room and not is_steered:
            self._demands.note_unsteered(pod.shape)

    def _choose(self, pod: WatchedPod, tried: Sequence[str]) -> str:
        assert pod.waiting
        kept = pod.waiting.kept_node
        if kept and self._choice.has_room(kept, pod):
            return kept
        if _prefers_another_node(pod):
            return self._choice.choose_aligning(pod, [pod.waiting.denied_on])
        if kept and (totals := self._index.read(kept).totals) and totals.preempted_uids():
            return ""  # the pod waits there for the end of its victims
        aligning = self._choice.choose_aligning(pod, tried) if self._may_run_split(pod) else ""
        return aligning or self._choice.choose(pod, tried)

    def _may_run_split(self, pod: WatchedPod) -> bool:
        """A pod that prefers alignment gets no second denial for it, so this choice has to align it."""
        assert pod.waiting
        state = self._index.read(pod.waiting.denied_on).state
        is_best_effort = state is not None and state.kind.config.policy == "best-effort"
        return is_best_effort and self._informers.prefers_alignment(pod)

    def _write(self, pod: WatchedPod, node_name: str) -> bool:
        """An empty name takes the nomination back. Returns False for a failure."""
        self._write_limiter.acquire()
        try:
            is_stored = write_nomination(self._informers.client, pod, node_name)
        except ApiError as error:
            metrics.NOMINATIONS.labels("failed").inc()
            self._pause(pod, explain_error(error, "patch", "pods/status", "a pod is steered only by labels"))
            return False
        # After a conflict, another replica has most likely nominated the same node.
        self._choice.note_sent(pod, node_name)
        if is_stored:
            metrics.NOMINATIONS.labels("set" if node_name else "taken-back").inc()
            log.info("nominated" if node_name else "took a nomination back", pod=pod.key, node=node_name)
        return True

    def _pause(self, pod: WatchedPod, failure: Finding | None = None) -> None:
        earlier = self._pauses.get(pod.uid)
        length = timings.NOMINATION_BACKOFF.after(earlier.length if earlier else 0)
        self._pauses[pod.uid] = _Pause(self._clock.now() + length, length, failure)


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


def _prefers_another_node(pod: WatchedPod) -> bool:
    return pod.waiting is not None and pod.waiting.was_to_be_split


def _place_in_queue(pod: WatchedPod) -> tuple[int, str, str]:
    assert pod.waiting
    return -pod.priority, pod.waiting.created, pod.uid
