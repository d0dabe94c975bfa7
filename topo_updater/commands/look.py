"""A look at the node for a command: as much as can be seen, with findings for the rest."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from topo_updater.base.findings import Finding, FindingError, Kind
from topo_updater.cluster.client import Client, NoCredentialsError
from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.config.file import rules_of
from topo_updater.config.settings import Settings
from topo_updater.daemon.doubt import UnsettledError
from topo_updater.daemon.inputs import ConfigFile, KubeletConfigSource
from topo_updater.daemon.observer import Observer
from topo_updater.topology.nrt import zone_resource_names
from topo_updater.topology.snapshot import Snapshot

_PATIENCE = 6  # for a kubelet that is starting
_NO_API = Finding(
    Kind.API_UNREACHABLE,
    "API server",
    "no API server is configured, so finished pods and what only an init container holds cannot be seen",
    "Give --kubeconfig, or run this in the daemon's pod",
)


class Look:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.config = ConfigFile(settings).value
        self.rules = rules_of(settings, self.config)
        self.client = self.watches = None
        try:
            self.client = Client(settings.kubeconfig)
            self.watches = NodeWatches(self.client, settings.node_name, lambda: None, lambda: None)
        except NoCredentialsError:
            pass
        self._kubelet_config = KubeletConfigSource(settings, self.watches)
        self.observer = Observer(settings, self.watches, every_device=True)

    def snapshot(self) -> Snapshot:
        if self.watches:
            with ThreadPoolExecutor() as pool:  # a dead API server costs one deadline, not three
                list(pool.map(lambda watch: watch.read_once(), self.watches.all))
        self._kubelet_config.refresh()
        return self.again()

    def again(self) -> Snapshot:
        """Without asking the API server anew."""
        snapshot = self._observe()
        self.observer.ask_for_gpus()
        if self.observer.nvidia.is_asking:
            self.observer.nvidia.wait()
            snapshot = self._observe()
        api = self.watches.findings() if self.watches else [_NO_API]
        return replace(snapshot, findings=(*snapshot.findings, *api, *self._kubelet_config.findings))

    def _observe(self) -> Snapshot:
        config = self._kubelet_config.value(self.config)
        published = self.watches.nrt.view.only if self.watches else None
        zone_bound = zone_resource_names(published.content) if published else set()
        ends_at = time.monotonic() + _PATIENCE
        while True:
            try:
                return self.observer.observe(config, self.rules.inference, zone_bound)
            except UnsettledError:
                pass
            except FindingError as error:
                if error.finding.kind is not Kind.KUBELET_STARTING or time.monotonic() > ends_at:
                    hardware = self.observer.hardware(config)
                    return replace(hardware, findings=(*hardware.findings, error.finding))
            time.sleep(0.05)
