"""Keeps large reviews from holding up the others, and bounds the memory of all that are being read.

Any tenant can have the API server send us a pod of 3 MiB, which takes seconds to work through.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from aiohttp import web

from topo_updater.runtime import timings
from topo_updater.webhook import metrics

MAX_REQUEST_BYTES = 4 << 20
"""The API server itself takes no object of more than 3 MiB."""
_T = TypeVar("_T")


class Lane:
    """Reviews of about one size, which wait only for each other."""

    def __init__(self, max_bytes: int, places: int | None, has_thread: bool) -> None:
        self.max_bytes = max_bytes
        self.places = places
        self.taken = 0
        self._thread = ThreadPoolExecutor(1) if has_thread else None

    async def run(self, work: Callable[[], _T]) -> _T:
        """Does work that grows with the review's size. Raises an HTTP error once nobody waits for it."""
        if self._thread is None:
            return work()
        try:
            async with asyncio.timeout(timings.HTTP_TIMEOUT):
                return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except TimeoutError:
            raise _busy() from None


class Lanes:
    """The lanes live on the server's event loop."""

    def __init__(self) -> None:
        self._lanes = (
            # Nearly all reviews are this small. A thread would cost them more than their work does.
            Lane(32 << 10, places=None, has_thread=False),
            Lane(256 << 10, places=128, has_thread=True),
            Lane(MAX_REQUEST_BYTES, places=4, has_thread=True),
        )

    @contextmanager
    def place_for(self, size: int) -> Iterator[Lane]:
        """Holds a place in the lane for that many bytes. Raises an HTTP error if there is none."""
        lane = next((lane for lane in self._lanes if size <= lane.max_bytes), None)
        if lane is None:
            raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, size)
        if lane.taken == lane.places:
            raise _busy()
        lane.taken += 1
        try:
            yield lane
        finally:
            lane.taken -= 1


def _busy() -> web.HTTPException:
    metrics.TURNED_AWAY.labels("busy").inc()
    return web.HTTPServiceUnavailable(text="the webhook has too many reviews of this size\n")
