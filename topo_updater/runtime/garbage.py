"""Keeps Python's garbage collector from slowing down a long list."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 200_000
"""More than a page of pods has."""
_lock = threading.Lock()
_earlier_thresholds: list[int] = []
"""One for each user. The first is from before them all."""


@contextmanager
def rare_collections() -> Iterator[None]:
    """Pages that outlive a young collection would cause one walk through the whole heap after another.

    At other times, rare collections would let garbage pile up for hours. Several threads may use it at once.

    What was listed stays for long, and a walk through it stops every thread. So the last user walks it once,
    and then sets it aside until the next list.
    """
    with _lock:
        _earlier_thresholds.append(gc.get_threshold()[0])
        gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(_earlier_thresholds.pop())
            if not _earlier_thresholds:
                gc.unfreeze()
                gc.collect()
                gc.freeze()
