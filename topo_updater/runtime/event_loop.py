"""An asyncio event loop that goes by a Clock."""

import asyncio
from selectors import BaseSelector

from topo_updater.runtime.clock import Clock


class EventLoop(asyncio.SelectorEventLoop):
    """The loop's sleeps and deadlines use the same time as the code that runs on it."""

    def __init__(self, clock: Clock, selector: BaseSelector | None = None) -> None:
        self._clock = clock
        super().__init__(selector)

    def time(self) -> float:
        """Seconds on the Clock."""
        return self._clock.now()
