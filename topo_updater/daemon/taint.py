"""Lift the startup taint once the node has all that it waits for, and never wait in silence."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.cluster.node_writer import NodeWriter
from topo_updater.cluster.objects import ApiNode
from topo_updater.cluster.problems import explain_error
from topo_updater.daemon.board import Board
from topo_updater.daemon.inputs import ConfigFile
from topo_updater.daemon.mock_inputs import Wanted
from topo_updater.findings import Finding, Kind
from topo_updater.mock.config import StartupTaint
from topo_updater.mock.taint import missing_resources
from topo_updater.parsing.pacing import Backoff

log = structlog.get_logger()
PATIENCE = 120.0
_LOOK_AGAIN = 0.5


def awaited(taint: StartupTaint, wanted: Wanted | None, node: ApiNode) -> list[str]:
    if wanted is None:
        return ["an answer from kubelet"]
    missing = missing_resources(taint, wanted.wishes, node.labels, node.allocatable)
    has_cards = any(key.startswith("hami.io/") and "register" in key for key in node.annotations)
    return [*missing, "HAMi's device config"] if wanted.hami_is_unknown and has_cards else missing


def waiting_finding(key: str, missing: list[str]) -> Finding:
    return Finding(
        Kind.STARTUP_TAINT_WAITING,
        key,
        f"the startup taint {key} waits for {'; '.join(missing)}",
        "See that their plugins run and tolerate the taint; `topo-updater doctor` checks that",
    )


@dataclass
class TaintLifter:
    config: ConfigFile
    watches: NodeWatches
    writer: NodeWriter
    board: Board
    wanted: Callable[[], Wanted | None]
    object_problem: Callable[[], str | None]

    def __post_init__(self) -> None:
        self._backoff = Backoff(0.1, 5)
        self._retry_at = 0.0
        self._waiting_since: float | None = None

    def step(self) -> float | None:
        taint, node = self.config.value.mock.startup_taint, self.watches.node.view.only
        if not (taint and node and node.has_taint(taint.key)):
            self._waiting_since = None
            self._backoff.reset()
            self.board.report("taint")
            return None
        self._waiting_since = self._waiting_since or time.monotonic()
        missing = awaited(taint, self.wanted(), node)
        if problem := self.object_problem():
            missing.append(f"the NodeResourceTopology ({problem})")
        if missing:
            overdue = time.monotonic() - self._waiting_since >= PATIENCE
            self.board.report("taint", [waiting_finding(taint.key, missing)] if overdue else [])
            return _LOOK_AGAIN
        if (wait := self._retry_at - time.monotonic()) > 0:
            return wait
        retry_after = 0.0
        try:
            self.writer.remove_taint(node, taint.key)
            log.info("lifted the startup taint", taint=taint.key)
        except ApiError as error:
            retry_after = error.retry_after
            if error.status != 409:
                self.board.report(
                    "taint", [explain_error(error, "patch", "nodes", f"the taint {taint.key} stays")]
                )
            elif time.monotonic() - self.watches.node.view.listed_at > 5:  # the watch may be half-open
                self.watches.node.relist()
        delay = self._backoff.next_delay(retry_after)
        self._retry_at = time.monotonic() + delay
        return delay
