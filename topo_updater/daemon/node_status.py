"""Keep our keys in the Node's status, and our record of them, as planned.

It is a job of its own, so that a slow API server never delays a plugin's registration.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import structlog

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.cluster.node_writer import NodeWriter
from topo_updater.cluster.objects import ApiNode
from topo_updater.cluster.problems import explain_error
from topo_updater.daemon.board import Board
from topo_updater.daemon.worker import Worker
from topo_updater.mock.record import RECORD_ANNOTATION, Entry, format_record
from topo_updater.parsing.pacing import Backoff, TokenBucket

log = structlog.get_logger()
_ECHO_PATIENCE = 2.0


@dataclass(frozen=True)
class Target:
    decided_on: ApiNode
    amounts: Mapping[str, int | None]
    """None deletes the key."""
    record: Mapping[str, Entry]


class NodeStatus:
    def __init__(
        self, writer: NodeWriter, watches: NodeWatches, board: Board, on_right: Callable[[], None]
    ) -> None:
        """`on_right` is called when the right to write is lost or comes back."""
        self._writer = writer
        self._watches = watches
        self._board = board
        self._on_right = on_right
        self._pace = TokenBucket(per_second=1, burst=10)
        self._backoff, self._refusal = Backoff(0.2, 5), Backoff(1, 60)
        self._retry_at = 0.0
        self._outdated: tuple[str, float] = ("", 0)
        self._target: Target | None = None
        self.worker = Worker("writer of the Node's status", self._step, board)
        self.may_write = True

    def want(self, target: Target | None) -> None:
        self._target = target
        self.worker.wake()

    def _step(self) -> float | None:
        target, node, now = self._target, self._watches.node.view.only, time.monotonic()
        if target is None:
            return self._settled()
        if node is None or node != target.decided_on:  # a new plan is on its way
            return None
        due = {
            name: amount
            for name, amount in target.amounts.items()
            if (node.capacity.get(name), node.allocatable.get(name)) != (amount, amount)
        }
        text = format_record(target.record)
        # After a refusal even an empty patch is sent, to learn when the right has come.
        if self.may_write and not due and node.annotations.get(RECORD_ANNOTATION) == text:
            return self._settled()
        version, since = self._outdated
        if node.version == version:
            if now - since < _ECHO_PATIENCE:
                return since + _ECHO_PATIENCE - now
            self._outdated = "", 0
            self._watches.node.relist()
        return max(0, self._retry_at - now) or self._pace.take() or self._write(node, due, text)

    def _write(self, node: ApiNode, due: Mapping[str, int | None], record: str | None) -> float:
        try:
            self._writer.set_resources(node, due, {RECORD_ANNOTATION: record})
        except ApiError as error:
            if error.status != 409:
                return self._failed(error)
            self._outdated = node.version, time.monotonic()
            return 0.1  # the watch brings the other's edit at once
        if due:
            log.info("wrote the Node's status", resources=due)
        if due or node.annotations.get(RECORD_ANNOTATION) != record:
            self._outdated = node.version, time.monotonic()
        self._set_right(True)
        self._settled()
        return _ECHO_PATIENCE

    def _settled(self) -> float | None:
        self._backoff.reset()
        self._refusal.reset()
        self._board.report("status")
        return None

    def _failed(self, error: ApiError) -> float:
        refused = error.status == 403
        consequence = "mock resources use the device plugin where their list fits" if refused else ""
        self._board.report("status", [explain_error(error, "patch", "nodes/status", consequence)])
        delay = (self._refusal if refused else self._backoff).next_delay(error.retry_after)
        self._retry_at = time.monotonic() + delay
        self._set_right(self.may_write and not refused)
        return delay

    def _set_right(self, may_write: bool) -> None:
        if may_write != self.may_write:
            self.may_write = may_write
            self._on_right()
