"""Keep the object in the API server equal to the latest result, with as few writes as that takes."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import structlog

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.cluster.nrt_writer import NrtWriter
from topo_updater.cluster.objects import ApiNrt
from topo_updater.cluster.problems import NRT_PLURAL, explain_error
from topo_updater.cluster.watch import View
from topo_updater.daemon.board import Board
from topo_updater.daemon.metrics import Metrics
from topo_updater.daemon.worker import soonest
from topo_updater.findings import Finding, Kind
from topo_updater.parsing.pacing import Backoff, TokenBucket
from topo_updater.parsing.text import some, whole_number
from topo_updater.topology.nrt import Nrt, content_of

log = structlog.get_logger()
FOLLOW_UPS = (3.0, 7.0, 15.0)
"""Seconds after a change. The scheduler's cache catches up without an event, so a waiting pod needs one."""
ONE_EXPORTER = "Run one exporter per node: switch off NFD's topology updater, RTE or koordlet's reporting"
_ECHO_PATIENCE = 5.0
_RIVAL_MEMORY = 300.0
_WRITE_IN_FLIGHT = 1.0


@dataclass(frozen=True)
class _Written:
    content: Mapping[str, Any]
    owner_uid: str | None
    version: str
    at: float

    def is_seen_by(self, view: View[ApiNrt]) -> bool:
        """Until the watch has caught up with our write, what it shows is no news."""
        seen, written = whole_number(view.version), whole_number(self.version)
        return view.listed_at > self.at or (seen is not None and written is not None and seen >= written)


class Publisher:
    def __init__(
        self, writer: NrtWriter, watches: NodeWatches, board: Board, metrics: Metrics, *, follow_up: bool
    ) -> None:
        self._writer = writer
        self._watches = watches
        self._board = board
        self._metrics = metrics
        self._follow_up = follow_up
        self._pace = TokenBucket(per_second=4.5, burst=5)
        self._repairs = TokenBucket(per_second=0.1, burst=4)
        self._backoff = Backoff(0.2, 5)
        self._wanted: Nrt | None = None
        self._written: _Written | None = None
        self._behind_since: float | None = time.monotonic()
        self._failure: str | None = None
        self._owed = False
        self._retry_at = 0.0
        self._follow_ups_at: list[float] = []
        self._echo_due_at: float | None = None
        self._rival_until = 0.0

    def offer(self, nrt: Nrt) -> bool:
        """Whether it is news."""
        if nrt == self._wanted:
            return False
        self._behind_since = self._behind_since or time.monotonic()
        self._wanted = nrt
        return True

    def tick(self) -> None:
        """Where the role hides the object from us, only writing it again can repair it."""
        view = self._watches.nrt.view
        self._owed |= view.forbidden and view.items is None

    @property
    def is_done(self) -> bool:
        return self._written is not None and self._behind_since is None

    def problem(self) -> str | None:
        since = self._behind_since
        if self._watches.node.view.items == {}:
            return "the cluster has no such Node"
        if self._failure or self._written is None:
            return self._failure or "the object has not been written yet"
        return "a write is overdue" if since and time.monotonic() - since > _WRITE_IN_FLIGHT else None

    def step(self) -> float | None:
        wanted, node = self._wanted, self._watches.node.view
        if wanted is None or node.items == {}:  # an object whose owner is gone would be collected at once
            return None
        delay = self._reconcile(wanted, node.only.uid if node.only else None)
        now = time.monotonic()
        if self._rival_until < now:
            self._board.report("rival")
        if self._echo_due_at and self._echo_due_at <= now:
            self._echo_due_at = None
            self._check_echo()
        timers = (*self._follow_ups_at[:1], self._echo_due_at or 0, self._rival_until)
        return soonest(delay, *(at - now for at in timers if at > now))

    def _reconcile(self, wanted: Nrt, owner_uid: str | None) -> float | None:
        now, view, written = time.monotonic(), self._watches.nrt.view, self._written
        content, published = content_of(wanted), view.only
        changed = written is None or (written.content, written.owner_uid) != (content, owner_uid)
        disturbed = False
        if view.items is not None and (written is None or written.is_seen_by(view)):
            if (
                published
                and published.content == content
                and (not owner_uid or published.owner_uids == (owner_uid,))
            ):
                self._written = (
                    _Written(content, owner_uid, view.version, view.listed_at) if changed else written
                )
                changed = False
            elif written:
                disturbed = True
                if published and published.content != written.content and published.other_writers:
                    self._note_rival(published)
        follow_up = bool(self._follow_ups_at) and self._follow_ups_at[0] <= now
        if not (changed or disturbed or follow_up or self._owed):
            self._caught_up(wanted)
            return None
        if self._retry_at > now:
            return self._retry_at - now
        if not (changed or follow_up or self._owed) and (wait := self._repairs.take()):
            if not self._rival_until > now:
                self._behind_since = self._behind_since or now
            return wait
        return self._pace.take() or self._write(wanted, owner_uid, changed, disturbed)

    def _write(self, nrt: Nrt, owner_uid: str | None, changed: bool, disturbed: bool) -> float | None:
        began = time.monotonic()
        only_follow_up = not (changed or disturbed or self._owed)
        self._follow_ups_at = [at for at in self._follow_ups_at if at > began]
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if only_follow_up else None
        try:
            version = self._writer.write(nrt, owner_uid, stamp)
        except ApiError as error:
            self._metrics.write_errors.inc()
            if only_follow_up:
                return None
            finding = explain_error(error, "write", NRT_PLURAL)
            self._board.report("write", [finding])
            self._failure, self._owed = finding.message, True  # the write may have landed all the same
            delay = self._backoff.next_delay(error.retry_after)
            self._retry_at = time.monotonic() + delay
            return delay
        now = time.monotonic()
        self._metrics.write_seconds.observe(now - began)
        if changed and self._written and self._follow_up and "SingleNUMANode" in nrt["topologyPolicies"][0]:
            self._follow_ups_at = [now + after for after in FOLLOW_UPS]
        if changed or disturbed:
            log.info("published" if changed else "repaired", resource_version=version)
        if self._failure:
            self._watches.retry_now()
            self._board.report("write")
        self._written = _Written(content_of(nrt), owner_uid, version, now)
        self._failure, self._owed = None, False
        self._echo_due_at = self._echo_due_at or now + _ECHO_PATIENCE
        self._backoff.reset()
        self._caught_up(nrt)
        return None

    def _caught_up(self, nrt: Nrt) -> None:
        self._behind_since = None if nrt is self._wanted else time.monotonic()

    def _check_echo(self) -> None:
        view, written = self._watches.nrt.view, self._written
        if not written or view.error or written.is_seen_by(view):
            return
        if time.monotonic() - written.at < _ECHO_PATIENCE:
            self._echo_due_at = written.at + _ECHO_PATIENCE
            return
        log.info("the watch missed our own write; reconnecting")
        for watch in self._watches.all:
            watch.relist()

    def _note_rival(self, published: ApiNrt) -> None:
        self._rival_until = time.monotonic() + _RIVAL_MEMORY
        self._board.report("rival", [rival_finding(published)])


def rival_finding(published: ApiNrt) -> Finding:
    return Finding(
        Kind.RIVAL_WRITER,
        "object",
        f"the object is also written by {some(published.other_writers)}",
        ONE_EXPORTER,
    )
