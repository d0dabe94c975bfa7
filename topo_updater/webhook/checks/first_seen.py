"""A check's memory of when it first met something."""

from collections import OrderedDict
from collections.abc import Hashable

_MAX_KEYS = 10_000


class FirstSeen:
    """One thread notes, and any may ask. Past a limit, the keys that were noted longest ago are forgotten."""

    def __init__(self, forgets_after: float = float("inf")) -> None:
        """A key that has not been noted for `forgets_after` seconds starts anew."""
        self._forgets_after = forgets_after
        self._first_and_last: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def age(self, key: Hashable, now: float) -> float:
        """The seconds since the key was first noted, or 0 if it is not known."""
        first, last = self._first_and_last.get(key, (now, now))
        return 0 if now - last > self._forgets_after else now - first

    def note(self, key: Hashable, now: float) -> None:
        """Says that the key was met."""
        self._first_and_last[key] = (now - self.age(key, now), now)
        self._first_and_last.move_to_end(key)
        if len(self._first_and_last) > _MAX_KEYS:
            self._first_and_last.popitem(last=False)
