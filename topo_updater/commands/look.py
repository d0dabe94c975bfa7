"""A look at the node for a command: as much as can be seen, with findings for the rest."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

from topo_updater.cluster.client import Client, NoCredentialsError
from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.commands.saved import Saved
from topo_updater.config.file import rules_of
from topo_updater.config.settings import Settings
from topo_updater.daemon.doubt import UnsettledError
from topo_updater.daemon.inputs import ConfigFile, KubeletConfigSource
from topo_updater.daemon.observer import Observer
from topo_updater.findings import Finding, FindingError, Kind
from topo_updater.host.udev import describe_pci
from topo_updater.topology.nrt import zone_resource_names
from topo_updater.topology.snapshot import KubeletConfig, Snapshot

_PATIENCE = 6  # for a kubelet that is starting
_FOLLOW_SECONDS = 1
_NO_API = Finding(
    Kind.API_UNREACHABLE,
    "API server",
    "no API server is configured, so finished pods and what only an init container holds cannot be seen",
    "Give --kubeconfig, or run this in the daemon's pod",
)


class Look:
    def __init__(self, settings: Settings, *, needs_hardware: bool = True) -> None:
        self._needs_hardware = needs_hardware
        self.settings = settings
        self.config = ConfigFile(settings).value
        self.rules = rules_of(settings, self.config)
        self.client = self.watches = None
        self._changed = threading.Event()
        try:
            self.client = Client(settings.kubeconfig)
            self.watches = NodeWatches(self.client, settings.node_name, self._changed.set, self._changed.set)
        except NoCredentialsError:
            pass
        self._kubelet_config = KubeletConfigSource(settings, self.watches)
        self.observer = Observer(settings, self.watches, every_device=True)

    def once(self) -> Saved:
        return self._saved(self.snapshot())

    def follow(self) -> Iterator[Saved]:
        """Now, and then after each change of the pods or the Node, and every second."""
        yield self.once()
        for watch in self.watches.all if self.watches else ():
            watch.start()
        for turn in count(1):
            self._changed.wait(_FOLLOW_SECONDS)
            self._changed.clear()
            time.sleep(0.1)  # all clients share kubelet's 100 calls a second
            if turn % 30 == 0:
                self._kubelet_config.refresh()
                self.observer.forget()
            yield self._saved(self._again())

    def snapshot(self) -> Snapshot:
        if self.watches:
            with ThreadPoolExecutor() as pool:  # a dead API server costs one deadline, not three
                list(pool.map(lambda watch: watch.read_once(), self.watches.all))
        self._kubelet_config.refresh()
        return self._again()

    def _saved(self, snapshot: Snapshot) -> Saved:
        offered = snapshot.allocatable.devices.values() if snapshot.allocatable else ()
        addresses = {group.location.pci_address for groups in offered for group in groups if group.location}
        hardware = {
            address: describe_pci(self.observer.sysfs, address) for address in sorted(addresses - {""})
        }
        return Saved(snapshot, self.rules, hardware)

    def _again(self) -> Snapshot:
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
                    return self._without_kubelet(config, error.finding)
            time.sleep(0.05)

    def _without_kubelet(self, config: KubeletConfig | None, cause: Finding) -> Snapshot:
        try:
            hardware = self.observer.hardware(config)
        except FindingError as error:
            if self._needs_hardware:
                raise
            return Snapshot(self.settings.node_name, (), config, findings=(error.finding,))
        return replace(hardware, findings=(*hardware.findings, cause))
