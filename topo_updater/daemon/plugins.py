"""The running device plugins, started, changed and stopped as the plans say."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import filterfalse
from pathlib import Path

import structlog

from topo_updater.daemon.worker import soonest
from topo_updater.findings import Finding
from topo_updater.kubelet.device_plugin import DevicePlugin
from topo_updater.kubelet.plugin_server import encode_devices
from topo_updater.mock.desired import DesiredResource
from topo_updater.mock.device_list import DeviceList, is_mock_id
from topo_updater.mock.plan import Plan

log = structlog.get_logger()
_KUBELET_PATIENCE = 1.0
_LAST_LIST_SECONDS = 0.1


class Plugins:
    def __init__(self, directory: Path, on_change: Callable[[], None]) -> None:
        self._directory = directory
        self._on_change = on_change
        self._running: dict[str, DevicePlugin] = {}
        self._displaced: set[str] = set()
        self.device_lists: dict[str, DeviceList] = {}
        self.inherited: dict[str, set[str]] = {}

    def counts(self) -> dict[str, int]:
        return {
            name: one.count * one.healthy
            for name, one in self.device_lists.items()
            if name not in self._displaced
        }

    def socket_of(self, name: str) -> Path | None:
        return self._running[name].socket if name in self._running else None

    def findings(self) -> list[Finding]:
        return [plugin.finding for plugin in self._running.values() if plugin.finding]

    def apply(self, name: str, plan: Plan, desired: DesiredResource, *, has_rival: bool) -> None:
        plugin = self._running.get(name)
        if plugin and has_rival:
            # Our stream stays open and silent: kubelet would take its end for the end of the other's.
            self._displaced.add(name)
        elif plugin and name in self._displaced:
            self._displaced.remove(name)
            plugin.disconnect()
        if plan.leave_alone:
            return
        if plan.device_list:
            self._running[name] = plugin = plugin or DevicePlugin(self._directory, name, self._on_change)
            if not plan.entry or plan.entry.count:
                plugin.server.device_specs = [asdict(grant) for grant in desired.device_specs]
            if self.device_lists.get(name) != plan.device_list:
                self.device_lists[name] = plan.device_list
                self.inherited.setdefault(name, set()).update(filterfalse(is_mock_id, plan.device_list.kept))
                plugin.server.send(
                    encode_devices(plan.device_list.devices(), healthy=plan.device_list.healthy)
                )
                log.info(
                    "listing devices",
                    resource=name,
                    count=plan.device_list.count,
                    healthy=plan.device_list.healthy,
                )
        elif plugin:
            plugin.server.send(b"")  # else kubelet would show the old capacity for five more minutes
            time.sleep(_LAST_LIST_SECONDS)
            plugin.disconnect()
            del self._running[name], self.device_lists[name]
            log.info("stopped the device plugin", resource=name)

    def maintain(self, offered: Mapping[str, object], seen_at: float) -> float | None:
        """`offered` is what kubelet offered at `seen_at`."""
        delays = []
        for name, plugin in self._running.items():
            if name in self._displaced:
                continue
            lost = name not in offered and seen_at > plugin.server.sent_at + _KUBELET_PATIENCE
            if lost and plugin.server.has_stream and self.device_lists[name].healthy:
                log.info("kubelet dropped the resource and kept the stream; registering again", resource=name)
                plugin.disconnect()
            delays.append(plugin.maintain())
        return soonest(*delays)

    def close(self) -> None:
        with ThreadPoolExecutor() as pool:
            pool.map(DevicePlugin.disconnect, self._running.values())
