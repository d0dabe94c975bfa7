"""An autoscaler's kwok provider only creates Node objects. This puts a real kubelet behind each of them."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from tests.testbed.cluster import Cluster
from tests.testbed.karpenter import NODES
from tests.testbed.worker import Worker

_FIRST_NUMBER = 10


class Cloud:
    def __init__(self, bed: Cluster, *daemon_flags: str, **kubelet: Any) -> None:
        self._bed = bed
        self._daemon_flags = daemon_flags
        self._kubelet = kubelet
        self._ends = threading.Event()
        self._threads = ThreadPoolExecutor(16)
        self._lives: list[Future[None]] = []
        self.launched: list[str] = []
        self.daemon_delay = 0.0
        """The seconds by which a new node's daemon comes after its GPUs, as after a slow pull."""

    def __enter__(self) -> Self:
        self._lives.append(self._threads.submit(self._watch))
        return self

    def __exit__(self, *_: Any) -> None:
        self._ends.set()
        self._threads.shutdown()
        for life in self._lives:
            life.result()

    def nodes(self) -> list[str]:
        listed = self._bed.api.get(NODES)["items"]
        return [node["metadata"]["name"] for node in listed if "kwok" in node["spec"].get("providerID", "")]

    def _watch(self) -> None:
        while not self._ends.wait(0.2):
            for name in set(self.nodes()).difference(self.launched):
                worker = Worker(self._bed, _FIRST_NUMBER + len(self.launched), name=name, **self._kubelet)
                self.launched.append(name)
                self._lives.append(self._threads.submit(self._live, worker))

    def _live(self, worker: Worker) -> None:
        with worker:
            worker.load_busybox()
            worker.start_plugin()
            time.sleep(self.daemon_delay)
            worker.start_daemon(*self._daemon_flags)
            while worker.name in self.nodes() and not self._ends.wait(0.5):
                pass
