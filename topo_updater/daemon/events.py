"""Events on the Node for the findings that need a person."""

import time

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.node_writer import NodeWriter
from topo_updater.cluster.problems import explain_error
from topo_updater.daemon.board import Board
from topo_updater.daemon.worker import soonest
from topo_updater.findings import Kind
from topo_updater.parsing.pacing import Backoff, TokenBucket

_AT_ONCE = {Kind.CONFIG_INVALID, Kind.MOCK_INPUT_INVALID, Kind.RIVAL_WRITER, Kind.STARTUP_TAINT_WAITING}
_NEVER = {  # these are harmless, or hit every node at once while the API server is in trouble
    Kind.API_UNREACHABLE,
    Kind.CRD_MISSING,
    Kind.NODE_MISSING,
    Kind.WAKEUPS_UNAVAILABLE,
}
_GRACE = 30.0
"""Most other findings pass by themselves, as when a driver loads or kubelet restarts."""
_QUIET = 3000.0
"""Between Events about one finding. The API server keeps an Event for an hour."""
_REMINDED = {Kind.STARTUP_TAINT_WAITING, Kind.CONFIG_INVALID, Kind.MOCK_INPUT_INVALID}

_Key = tuple[Kind, str]


class Events:
    def __init__(self, writer: NodeWriter, board: Board) -> None:
        self._writer = writer
        self._board = board
        self._pace = TokenBucket(per_second=1 / 60, burst=10)
        self._backoff = Backoff(1, 600)
        self._retry_at = 0.0
        self._seen_at: dict[_Key, float] = {}
        self._sent_at: dict[_Key, float] = {}

    def step(self) -> float | None:
        now = time.monotonic()
        findings = {(one.kind, one.subject): one for one in self._board.findings if one.kind not in _NEVER}
        self._seen_at = {key: self._seen_at.get(key, now) for key in findings}
        self._sent_at = {key: at for key, at in self._sent_at.items() if key in findings or now - at < _QUIET}
        due = {key: at for key in findings if (at := self._due_at(key)) is not None}
        for key in sorted(due, key=lambda key: (key[0] not in _AT_ONCE, key)):
            if due[key] > now:
                continue
            if wait := self._pace.take():
                return wait
            try:
                self._writer.post_event(findings[key])
            except ApiError as error:
                self._retry_at = now + (_QUIET if error.status == 403 else self._backoff.next_delay())
                if error.status == 403:
                    self._board.report("events", [explain_error(error, "create", "events", "there are none")])
                return 0
            self._sent_at[key] = now
            self._backoff.reset()
            self._board.report("events")
            return 0
        return soonest(*(at - now for at in due.values()))

    def _due_at(self, key: _Key) -> float | None:
        seen_at, sent_at = self._seen_at[key], self._sent_at.get(key)
        if sent_at is None:
            return max(self._retry_at, seen_at + (0 if key[0] in _AT_ONCE else _GRACE))
        return max(self._retry_at, sent_at + _QUIET) if key[0] in _REMINDED or sent_at < seen_at else None
