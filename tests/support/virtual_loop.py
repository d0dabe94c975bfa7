"""An event loop in virtual time, with no thread."""

import asyncio
import selectors

from topo_updater.runtime.event_loop import EventLoop


class Hangs(Exception):
    """A made-up call raises it to say that it would never return."""


class _SkippingSelector(selectors.DefaultSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        assert timeout is not None, "the loop would wait for ever"
        self._clock.sleep(timeout)
        return []


class VirtualLoop(EventLoop):
    """Runs at once what another thread would run, and advances the clock whenever all tasks wait."""

    def __init__(self, clock):
        super().__init__(clock, _SkippingSelector(clock))
        self.executors = {}
        """By the name of each function that was handed to another thread, the executor."""

    def run_in_executor(self, executor, function, *arguments):
        self.executors[getattr(function, "__name__", "")] = executor
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Hangs:
            pass
        except Exception as error:
            future.set_exception(error)
        return future


def run_virtually(clock, coroutine):
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(clock)) as runner:
        return runner.run(coroutine)


async def later(seconds, action):
    await asyncio.sleep(seconds)
    action()
