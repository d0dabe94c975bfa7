"""When to try again, and how often to act."""

import random
import time


class Backoff:
    """Doubling delays with jitter, so that a fleet that failed together does not return together."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = self._ceiling = first
        self._longest = longest

    def next_delay(self, at_least: float = 0) -> float:
        delay = at_least + self._ceiling * random.uniform(0.5, 1)
        self._ceiling = min(self._ceiling * 2, self._longest)
        return min(delay, self._longest)

    def reset(self) -> None:
        self._ceiling = self._first


class TokenBucket:
    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second = per_second
        self._burst = burst
        self._tokens = float(burst)
        self._counted_at = time.monotonic()

    def take(self) -> float:
        """Take a token and return 0, or return the seconds until there is one."""
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._per_second)
        self._counted_at = now
        if self._tokens < 1:
            return (1 - self._tokens) / self._per_second
        self._tokens -= 1
        return 0
