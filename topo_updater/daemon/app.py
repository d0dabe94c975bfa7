"""Wire the jobs together, and run the loop that wakes them."""

import random
import selectors
import signal
import socket
import time
from collections.abc import Iterable
from pathlib import Path

import structlog

from topo_updater import __version__
from topo_updater.cluster.client import Client, NoCredentialsError
from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.cluster.node_writer import NodeWriter
from topo_updater.cluster.nrt_writer import NrtWriter
from topo_updater.config.file import Config
from topo_updater.config.settings import Settings
from topo_updater.daemon.board import Board
from topo_updater.daemon.endpoints import Endpoints, probe_page
from topo_updater.daemon.events import Events
from topo_updater.daemon.inputs import ConfigFile, KubeletConfigSource
from topo_updater.daemon.metrics import Metrics
from topo_updater.daemon.mock_jobs import MockJobs
from topo_updater.daemon.observer import Observer
from topo_updater.daemon.publisher import Publisher
from topo_updater.daemon.scanner import Scanner
from topo_updater.daemon.worker import Step, Worker
from topo_updater.findings import FindingError
from topo_updater.host.file_events import FileEvents
from topo_updater.host.udev import HotplugEvents
from topo_updater.kubelet.configuration import file_of
from topo_updater.mock.config import Mock
from topo_updater.topology.nrt import Nrt

log = structlog.get_logger()
_ONESHOT_SECONDS = 15


class Daemon:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._board = board = Board()
        self._metrics = metrics = Metrics(board)
        self._config = ConfigFile(settings)
        self._workers: list[Worker] = []
        self._selector = selectors.DefaultSelector()
        self._files: FileEvents | None = None
        self._mock: MockJobs | None = None
        self._watches = self._publisher = None
        if client := _client(settings, self._config.value):
            on_nrt = None if settings.no_publish else self._on_nrt
            self._watches = NodeWatches(client, settings.node_name, self._on_cluster, on_nrt, self._wake_mock)
            if on_nrt:
                follow_up = settings.follow_up_writes
                self._publisher = Publisher(
                    NrtWriter(client), self._watches, board, metrics, follow_up=follow_up
                )
        self._kubelet_config = KubeletConfigSource(settings, self._watches, self._on_kubelet_config)
        self._reading = self._worker("reader of kubelet's configuration", self._kubelet_config.refresh)
        self._observer = Observer(settings, self._watches, self._rescan, self._reading.wake)
        self._scanner = Scanner(
            settings,
            self._observer,
            self._config,
            self._kubelet_config,
            self._watches,
            board,
            metrics,
            self._offer,
            self._wake_mock,
        )
        self._scanning = self._worker("scanner", self._scanner.step)
        self._publishing = self._worker(
            "publisher", self._publisher.step if self._publisher else lambda: None
        )
        metrics.is_ready = lambda: not self._why_not_ready()
        if client and self._watches and not settings.oneshot:
            board.on_change = self._worker(
                "sender of Events", Events(NodeWriter(client, settings.node_name), board).step
            ).wake
            self._mock = self._mock_jobs(client, self._watches)

    def _mock_jobs(self, client: Client, watches: NodeWatches) -> MockJobs:
        def watch_folders(folders: Iterable[Path]) -> None:
            if self._files:
                self._files.watch(folders, mock.wake, writes=False)

        def object_problem() -> str | None:
            return self._why_not_ready() if self._publisher else None

        mock = MockJobs(
            self._settings,
            self._config,
            client,
            watches,
            self._scanner,
            self._board,
            object_problem,
            watch_folders,
        )
        self._workers += mock.workers
        self._metrics.mock_counts = lambda: mock.advertiser.advertised
        self._metrics.watched_references = lambda: len(mock.inputs.config_maps)
        return mock

    def run(self) -> int:
        """Until SIGTERM or SIGINT. The object stays: a scheduler ignores one that is created anew."""
        self._listen()
        log.info("started", version=__version__, node=self._settings.node_name)
        for watch in self._watches.all if self._watches else ():
            watch.start()
        for worker in self._workers:
            worker.start()
        try:
            return self._once() if self._settings.oneshot else self._loop()
        finally:
            self._observer.nvidia.close()
            if self._mock:
                self._mock.close()

    def _worker(self, name: str, step: Step) -> Worker:
        self._workers.append(Worker(name, step, self._board))
        return self._workers[-1]

    def _listen(self) -> None:
        settings = self._settings
        if settings.port and not settings.oneshot:
            pages = {
                "/healthz": probe_page(self._why_not_alive),
                "/readyz": probe_page(self._why_not_ready),
                "/metrics": lambda: (200, self._metrics.exposition()),
            }
            endpoints = Endpoints(settings.bind_address, settings.port, pages)
            self._selector.register(endpoints, selectors.EVENT_READ, endpoints.accept)
        try:
            hotplug = HotplugEvents()
            self._selector.register(
                hotplug, selectors.EVENT_READ, lambda: self._rescan_all() if hotplug.drain() else None
            )
        except FindingError as error:
            self._board.report("udev", [error.finding])
        try:
            self._files = files = FileEvents()
        except FindingError as error:
            self._board.report("inotify", [error.finding])
            return
        self._selector.register(files, selectors.EVENT_READ, files.dispatch)
        root = settings.kubelet_state_dir
        kubelet = [root, root / "pods"] if root else []
        files.watch(
            [*kubelet, settings.plugins_dir, *(path.parent for path in settings.pod_resources_sockets)],
            self._on_kubelet_file,
        )
        files.watch(_folder_of(settings.config), self._reload)
        files.watch(_folder_of(settings.device_config_file), self._wake_mock)
        files.watch(_folder_of(file_of(settings.kubelet_config_uri)), self._reading.wake)
        self._board.report("inotify", files.findings)

    def _loop(self) -> int:
        signalled, notifier = socket.socketpair()
        notifier.setblocking(False)
        signal.set_wakeup_fd(notifier.fileno())
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        self._selector.register(signalled, selectors.EVENT_READ)
        tick_at = self._next_tick()
        while True:
            for key, _ in self._selector.select(min(3600, max(0, tick_at - time.monotonic()))):
                if key.fileobj is signalled:
                    log.info("stopping")
                    return 0
                key.data()
            if time.monotonic() >= tick_at:
                self._tick()
                tick_at = self._next_tick()

    def _once(self) -> int:
        ends_at = time.monotonic() + _ONESHOT_SECONDS
        while time.monotonic() < ends_at:
            written = not self._publisher or self._publisher.is_done
            if written and not self._why_not_ready() and not self._observer.nvidia.is_asking:
                return 0
            time.sleep(0.05)
        log.error("gave up", reason=self._why_not_ready())
        return 1

    def _next_tick(self) -> float:
        interval = self._settings.sleep_interval
        return time.monotonic() + interval * random.uniform(0.9, 1) if interval > 0 else float("inf")

    def _tick(self) -> None:
        if self._files:
            self._files.renew()
            self._board.report("inotify", self._files.findings)
        if self._publisher:
            self._publisher.tick()
            self._publishing.wake()
        self._reload()
        if self._kubelet_config.is_due():
            self._reading.wake()
        self._rescan_all()

    def _rescan(self) -> None:
        self._scanning.wake()

    def _rescan_all(self) -> None:
        self._scanner.forget()
        self._rescan()

    def _on_kubelet_file(self) -> None:
        self._scanner.nudge()
        self._rescan()
        self._wake_mock()

    def _wake_mock(self) -> None:
        if self._mock:
            self._mock.wake()

    def _on_kubelet_config(self) -> None:
        self._board.report("kubelet config", self._kubelet_config.findings)
        self._rescan()

    def _on_cluster(self) -> None:
        self._on_nrt()
        if self._kubelet_config.has_new_source():
            self._reading.wake()
        self._on_kubelet_file()

    def _on_nrt(self) -> None:
        assert self._watches
        self._board.report("watches", self._watches.findings())
        self._publishing.wake()
        if self._scanner.problem:  # the first result waits for this watch's answer
            self._rescan()

    def _reload(self) -> None:
        before = self._config.value
        self._config.reload()
        self._board.report("config", self._config.findings)
        if self._config.value is not before:
            self._rescan()
            self._wake_mock()

    def _offer(self, nrt: Nrt) -> None:
        if self._publisher and self._publisher.offer(nrt):
            self._publishing.wake()

    def _why_not_alive(self) -> str | None:
        return next(
            (f"the {worker.name} is stuck" for worker in self._workers if not worker.is_alive()), None
        )

    def _why_not_ready(self) -> str | None:
        if self._publisher:
            return self._scanner.problem or self._publisher.problem()
        return self._scanner.problem if self._scanner.is_in_doubt else None


def _client(settings: Settings, config: Config) -> Client | None:
    try:
        return Client(settings.kubeconfig)
    except NoCredentialsError:
        if settings.no_publish and config.mock == Mock() and not settings.device_config_file:
            return None
        raise


def _folder_of(file: Path | None) -> list[Path]:
    """A ConfigMap volume swaps a link, and an editor a file, so the directory is what to watch."""
    return [file.parent] if file else []
