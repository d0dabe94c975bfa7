"""The findings that hold right now. Each is logged when it appears and when it goes."""

import threading
from collections.abc import Callable, Iterable

import structlog

from topo_updater.findings import Finding

log = structlog.get_logger()


class Board:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_source: dict[str, tuple[Finding, ...]] = {}
        self.findings: tuple[Finding, ...] = ()
        self.on_change: Callable[[], None] = lambda: None

    def report(self, source: str, findings: Iterable[Finding] = ()) -> None:
        """Replaces what `source` reported before."""
        with self._lock:
            self._by_source[source] = tuple(findings)
            before = {(finding.kind, finding.subject) for finding in self.findings}
            now = {(f.kind, f.subject): f for reported in self._by_source.values() for f in reported}
            self.findings = tuple(sorted(now.values()))
            for key, finding in now.items():
                if key not in before:
                    log.warning(finding.message, finding=str(finding.kind), fix=finding.fix)
            for kind, subject in before - now.keys():
                log.info("resolved", finding=str(kind), subject=subject)
        if before != now.keys():
            self.on_change()
