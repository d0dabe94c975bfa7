"""Wire the jobs of the mock together: advertising, writing the status, and lifting the startup taint."""

from collections.abc import Callable, Iterable
from pathlib import Path

from topo_updater.cluster.client import Client
from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.cluster.node_writer import NodeWriter
from topo_updater.config.settings import Settings
from topo_updater.daemon.advertiser import Advertiser
from topo_updater.daemon.board import Board
from topo_updater.daemon.inputs import ConfigFile
from topo_updater.daemon.mock_inputs import MockInputs, read_device_config
from topo_updater.daemon.node_status import NodeStatus
from topo_updater.daemon.plugins import Plugins
from topo_updater.daemon.scanner import Scanner
from topo_updater.daemon.standings import Standings
from topo_updater.daemon.taint import TaintLifter
from topo_updater.daemon.worker import Worker


class MockJobs:
    def __init__(
        self,
        settings: Settings,
        config: ConfigFile,
        client: Client,
        watches: NodeWatches,
        scanner: Scanner,
        board: Board,
        object_problem: Callable[[], str | None],
        watch_folders: Callable[[Iterable[Path]], None],
    ) -> None:
        if settings.device_config_file and settings.device_config_file.exists():
            read_device_config(settings.device_config_file)  # at the start there is no good value to keep
        writer = NodeWriter(client, settings.node_name)
        self.inputs = MockInputs(settings, client, self.wake)
        self._plugins = Plugins(settings.plugins_dir, self.wake)
        status = NodeStatus(writer, watches, board, self.wake)
        lifter = TaintLifter(config, watches, writer, board, lambda: self.advertiser.wanted, object_problem)
        self._lifting = Worker("lifter of the startup taint", lifter.step, board)
        self.advertiser: Advertiser = Advertiser(
            config,
            watches,
            scanner,
            self.inputs,
            Standings(settings.plugins_dir),
            self._plugins,
            status,
            board,
            watch_folders,
            self._lifting.wake,
        )
        self._advertising = Worker("advertiser of mock resources", self.advertiser.step, board)
        self.workers = [self._advertising, status.worker, self._lifting]

    def wake(self) -> None:
        self._advertising.wake()
        self._lifting.wake()

    def close(self) -> None:
        """Values in the Node's status stay. The plugins go in an order that lets a successor take over."""
        self._advertising.stop(wait=1)
        self._plugins.close()
