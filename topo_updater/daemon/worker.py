"""A job on a thread of its own, so that no slow peer stalls another job."""

import threading
import time
from collections.abc import Callable

import structlog

from topo_updater.daemon.board import Board
from topo_updater.findings import Finding, Kind
from topo_updater.parsing.pacing import Backoff
from topo_updater.parsing.text import printable

log = structlog.get_logger()
_STUCK_AFTER = 120  # every call has a deadline far below this

Step = Callable[[], float | None]
"""Does what is due, and returns the seconds until it wants to run again unasked."""


def soonest(*delays: float | None) -> float | None:
    return min((delay for delay in delays if delay is not None), default=None)


class Worker:
    """Wake-ups carry no data, and merge."""

    def __init__(self, name: str, step: Step, board: Board) -> None:
        self.name = name
        self._step = step
        self._board = board
        self._woken = threading.Event()
        self._stopped = False
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, wait: float = 0) -> None:
        self._stopped = True
        self.wake()
        self._thread.join(wait)

    def is_alive(self) -> bool:
        since = self._busy_since
        return self._thread.is_alive() and (since is None or time.monotonic() - since < _STUCK_AFTER)

    def _run(self) -> None:
        backoff, crashed = Backoff(0.5, 10), False
        while not self._stopped:
            self._woken.clear()
            self._busy_since = time.monotonic()
            try:
                delay = self._step()
                if crashed:
                    self._board.report(f"worker {self.name}")
                    backoff.reset()
                crashed = False
            except Exception as error:  # a bug in one job must not end the others
                if not crashed:
                    log.exception("unexpected error", worker=self.name)
                message = f"the {self.name} failed: {printable(repr(error), 200)}"
                finding = Finding(Kind.INTERNAL_ERROR, self.name, message, "Please report it, with the log")
                self._board.report(f"worker {self.name}", [finding])
                delay, crashed = backoff.next_delay(), True
            self._busy_since = None
            self._woken.wait(delay)
