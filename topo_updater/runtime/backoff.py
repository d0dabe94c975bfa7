"""Back-off and rate limits, and the two errors by which a reconciler asks to run again."""

import math
import random
from collections import Counter
from dataclasses import dataclass

from topo_updater.findings import Finding
from topo_updater.runtime.clock import Clock
from topo_updater.runtime.timings import MAX_RETRY_AFTER, Backoff, Rate


@dataclass
class RetryError(Exception):
    """A reconciler failed. Its loop reports the finding, and runs it again after the next back-off delay."""

    backoff: Backoff
    finding: Finding | None = None
    retry_after: float = 0
    """What the server asked for. It is added to the delay, with jitter, and nothing cuts it short."""
    reset: bool = False
    """Start again from the shortest delay, since this failure has nothing to do with the earlier ones."""


@dataclass
class RequeueError(Exception):
    """A reconciler cannot act yet. That is neither success nor failure, so its back-off and finding stay."""

    after: float = math.inf
    """A wake-up runs it sooner."""


def jitter(seconds: float, fraction: float) -> float:
    """Shortens a delay by up to `fraction`, so that nodes that start together do not stay in step."""
    return seconds * random.uniform(1 - fraction, 1)


class RetryTimer:
    """Counts failures in a row, and holds the time of the next attempt."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._failures: Counter[Backoff] = Counter()
        self._due_at = -math.inf

    def remaining(self) -> float:
        """The seconds until the next attempt is due."""
        return max(0, self._due_at - self._clock.now())

    def wait(self, seconds: float) -> None:
        """Sets the next attempt without counting a failure."""
        self._due_at = self._clock.now() + seconds

    def fail(self, backoff: Backoff, retry_after: float = 0) -> None:
        """Counts a failure, and sets the next attempt by the back-off."""
        ceiling = min(backoff.first * 2 ** min(self._failures[backoff], 30), backoff.longest)
        self._failures[backoff] += 1
        asked_for = min(retry_after, MAX_RETRY_AFTER) * random.uniform(1, 1.5)
        self.wait(asked_for + jitter(ceiling, 0.5))

    def reset(self) -> None:
        """Forgets the failures, and makes the next attempt due now."""
        self._failures.clear()
        self.wait(0)


class RateLimiter:
    """A token bucket."""

    def __init__(self, clock: Clock, rate: Rate) -> None:
        self._clock, self._rate = clock, rate
        self._tokens, self._counted_at = float(rate.burst), clock.now()

    def acquire(self, or_requeue_after: float | None = None) -> None:
        """Takes a token, or raises RequeueError with the time until there is one, or the sooner one given."""
        if not self.try_acquire():
            raise RequeueError(min((1 - self._tokens) / self._rate.per_second, or_requeue_after or math.inf))

    def try_acquire(self) -> bool:
        """Takes a token if there is one."""
        self._refill()
        if has_token := self._tokens >= 1:
            self._tokens -= 1
        return has_token

    def is_full(self) -> bool:
        """Whether it is as good as a new one."""
        self._refill()
        return self._tokens >= self._rate.burst

    def _refill(self) -> None:
        now, (per_second, burst) = self._clock.now(), self._rate
        self._tokens, self._counted_at = min(burst, self._tokens + (now - self._counted_at) * per_second), now
