"""The reconciler of the audit mode. It says afterwards what the webhook would have done."""

from contextlib import suppress

import structlog

from topo_updater.admission.decision import UndecidedError
from topo_updater.runtime import timings
from topo_updater.webhook import metrics
from topo_updater.webhook.sentence import why_refused
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.inbox import AUDIT, AuditedBinding, Inbox
from topo_updater.webhook.steering.node_choice import NodeChoice

log = structlog.get_logger()


class Auditor:
    """Each replica judges the bindings that it was asked about."""

    def __init__(self, informers: WebhookInformers, inbox: Inbox) -> None:
        self._clock = informers.client.clock
        self._inbox = inbox
        self._choice = NodeChoice(informers.index)
        self._recent: list[tuple[float, AuditedBinding]] = []
        """In a burst the watch lags behind these, and an audit writes no record of the pods in flight."""

    def reconcile(self) -> None:
        """Judges the bindings since the last pass."""
        self._choice.begin_pass()
        now = self._clock.now()
        self._recent = [(at, binding) for at, binding in self._recent if now - at < timings.OBJECT_LAG]
        for binding in self._inbox.audited.take_all():
            state = binding.reading.state
            if state and state.taken_by(binding.pod.shape):
                with suppress(UndecidedError):
                    self._judge(binding, state)
                self._recent.append((now, binding))

    def _judge(self, binding: AuditedBinding, state: NodeState) -> None:
        """Raises UndecidedError."""
        pod = binding.pod
        earlier = self._earlier(binding, state)
        shapes = [other.shape for other in earlier]
        ended = state.ended_holders() | {other.short_uid for other in earlier}
        if rejection := state.rejection_after(shapes, pod.requests, ended):
            outcome = "denied this binding"
            self._report(binding, "deny", f"{outcome}: {why_refused(state, pod.requests, rejection)}")
            return
        aligned = pod.needing_alignment()
        if binding.prefers_alignment and (
            rejection := state.rejection_after(shapes, aligned.requests, ended)
        ):
            cause = why_refused(state, aligned.requests, rejection)
            is_tied = pod.waiting is None or pod.waiting.is_tied
            if not is_tied and (other := self._choice.choose_aligning(pod, [state.name])):
                self._report(binding, "steer", f"sent the pod to {other}, which would align it: {cause}")
            else:
                self._report(
                    binding, "let-split", f"let the pod run here too, as it cannot do better: {cause}"
                )

    def _earlier(self, binding: AuditedBinding, state: NodeState) -> list[WatchedPod]:
        recent = [other.pod for _, other in self._recent if other.node_name == state.name]
        unshown = [pod for pod in recent if pod.short_uid not in state.published.holdings]
        by_uid = {pod.uid: pod for pod in (*(binding.reading.arriving or ()), *unshown)}
        return [pod for uid, pod in by_uid.items() if uid != binding.pod.uid]

    def _report(self, binding: AuditedBinding, action: str, text: str) -> None:
        metrics.AUDIT.labels(action).inc()
        log.info("audit", pod=binding.pod.key, node=binding.node_name, would=action)
        self._inbox.tell_owner(binding.pod, AUDIT, f"Outside the audit, topo-updater would have {text}.")
