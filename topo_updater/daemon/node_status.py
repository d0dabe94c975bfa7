"""Keep our keys in the Node's status, and our record of them, as planned."""

import time
from collections.abc import Mapping

import structlog

from topo_updater.base.findings import Finding
from topo_updater.base.pacing import Backoff, TokenBucket
from topo_updater.cluster.client import ApiError
from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.cluster.node_writer import NodeWriter
from topo_updater.cluster.objects import ApiNode
from topo_updater.cluster.problems import explain_error
from topo_updater.mock.record import RECORD_ANNOTATION, Entry, format_record

log = structlog.get_logger()
_ECHO_PATIENCE = 2.0


class NodeStatus:
    def __init__(self, writer: NodeWriter, watches: NodeWatches) -> None:
        self._writer = writer
        self._watches = watches
        self._pace = TokenBucket(per_second=1, burst=10)
        self._backoff, self._refusal = Backoff(0.2, 5), Backoff(1, 60)
        self._retry_at = 0.0
        self._outdated: tuple[str, float] = ("", 0)
        self.may_write = True
        self.findings: list[Finding] = []

    def sync(
        self, node: ApiNode, amounts: Mapping[str, int | None], record: Mapping[str, Entry]
    ) -> float | None:
        """None in `amounts` deletes the key. Returns the seconds after which to call again unasked."""
        due = {
            name: amount
            for name, amount in amounts.items()
            if (node.capacity.get(name), node.allocatable.get(name)) != (amount, amount)
        }
        text, now = format_record(record), time.monotonic()
        if not due and node.annotations.get(RECORD_ANNOTATION) == text:
            self.findings = []
            return None
        version, since = self._outdated
        if node.version == version:
            if now - since < _ECHO_PATIENCE:
                return since + _ECHO_PATIENCE - now
            self._outdated = "", 0
            self._watches.node.relist()
        if wait := max(0, self._retry_at - now) or self._pace.take():
            return wait
        try:
            self._writer.set_resources(node, due, {RECORD_ANNOTATION: text})
        except ApiError as error:
            if error.status != 409:
                return self._failed(error)
        else:
            self.may_write, self.findings = True, []
            self._backoff.reset()
            self._refusal.reset()
            if due:
                log.info("wrote the Node's status", resources=due)
        self._outdated = node.version, now
        return _ECHO_PATIENCE

    def _failed(self, error: ApiError) -> float:
        refused, was_allowed = error.status == 403, self.may_write
        self.may_write &= not refused
        consequence = "mock resources use the device plugin where their list fits" if refused else ""
        self.findings = [explain_error(error, "patch", "nodes/status", consequence)]
        delay = (self._refusal if refused else self._backoff).next_delay(error.retry_after)
        self._retry_at = time.monotonic() + delay
        return 0 if refused and was_allowed else delay
