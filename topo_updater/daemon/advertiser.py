"""The cycle of the mock resources: gather, plan, and act through the plugins and the Node's status."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.cluster.objects import ApiNode
from topo_updater.daemon.board import Board
from topo_updater.daemon.inputs import ConfigFile
from topo_updater.daemon.mock_inputs import MockInputs, Wanted
from topo_updater.daemon.node_status import NodeStatus, Target
from topo_updater.daemon.plugins import Plugins
from topo_updater.daemon.scanner import Scanner
from topo_updater.daemon.standings import SIBLING, Standings
from topo_updater.daemon.worker import soonest
from topo_updater.findings import Finding
from topo_updater.mock.desired import DesiredResource, bad_input
from topo_updater.mock.plan import Plan, plan
from topo_updater.mock.record import RECORD_ANNOTATION, Entry, parse_record
from topo_updater.parsing.errors import BadInputError
from topo_updater.topology.snapshot import Snapshot

GATE_PATIENCE = 300.0
"""A gate drops whenever kubelet or HAMi's plugin restarts. kubelet itself waits this long for a plugin."""
_HAND_OVER_PATIENCE = 120.0
_RIVAL_POLL = 1.0  # a plugin that is killed changes no file


@dataclass
class Advertiser:
    config: ConfigFile
    watches: NodeWatches
    scanner: Scanner
    inputs: MockInputs
    standings: Standings
    plugins: Plugins
    status: NodeStatus
    board: Board
    watch_folders: Callable[[Iterable[Path]], None]
    on_wishes: Callable[[], None]

    def __post_init__(self) -> None:
        self._record: dict[str, Entry] = {}
        self._adopted: str | None = None
        self._since: dict[tuple[str, str], float] = {}
        self._lasting: set[tuple[str, str]] = set()
        self.wanted: Wanted | None = None
        self.advertised: Mapping[tuple[str, str], int] = {}
        """By resource and transport."""

    def step(self) -> float | None:
        node, (snapshot, seen_at) = self.watches.node.view.only, self.scanner.last_good
        if node is None or snapshot is None or snapshot.allocatable is None:
            return None
        wanted = self.inputs.wanted(self.config.value.mock, node, {zone.id for zone in snapshot.machine})
        self.watch_folders(wanted.device_folders)
        findings = [*wanted.findings, *self._adopt_record(node)]
        self._lasting = set()
        plans = {
            name: self._advertise(name, wanted, node, snapshot)
            for name in {*wanted.wishes, *self._record, *self.plugins.device_lists}
        }
        self._since = {key: since for key, since in self._since.items() if key in self._lasting}
        delay = soonest(
            self.plugins.maintain(snapshot.allocatable.devices, seen_at),
            _RIVAL_POLL if any(kind == "rival" for kind, _ in self._since) else None,
            *(
                left
                for since in self._since.values()
                if (left := since + GATE_PATIENCE - time.monotonic()) > 0
            ),
        )
        self._write(plans, node)
        findings += [one.finding for one in plans.values() if one.finding]
        self.board.report("mock", [*findings, *self.plugins.findings()])
        self.advertised = {
            **{(name, "device-plugin"): count for name, count in self.plugins.counts().items()},
            **{
                (name, "node-status"): node.allocatable.get(name, 0)
                for name, one in plans.items()
                if one.status
            },
        }
        if wanted != self.wanted:
            self.wanted = wanted
            self.on_wishes()
        return delay

    def _adopt_record(self, node: ApiNode) -> list[Finding]:
        """From an earlier daemon, or from one that runs beside us during an update."""
        text = node.annotations.get(RECORD_ANNOTATION)
        try:
            recorded = parse_record(text)
        except BadInputError as error:
            fix = "It is written anew. Delete from the Node's status any key that only it recorded"
            return [bad_input(f"the Node's annotation {RECORD_ANNOTATION}", error, fix)]
        if text != self._adopted:
            served = {
                name: entry for name, entry in self._record.items() if name in self.plugins.device_lists
            }
            self._record, self._adopted = self._record | recorded | served, text
        return []

    def _advertise(self, name: str, wanted: Wanted, node: ApiNode, snapshot: Snapshot) -> Plan:
        entry, pods = self._record.get(name), self.watches.pods.view.items
        desired = wanted.wishes.get(name, DesiredResource(0))
        if name not in wanted.wishes and entry and entry.hami and wanted.hami_is_unknown:
            desired = DesiredResource(None, transport=entry.transport, from_hami=True)
        if desired.gate_closed and self._lasted("gate", name) >= GATE_PATIENCE:
            desired = replace(desired, count=0)
        observed = self.standings.of(
            name,
            snapshot,
            node,
            None if pods is None else pods.values(),
            entry,
            self.plugins.socket_of(name),
            self.plugins.inherited.get(name, set()),
        )
        result = plan(name, desired, replace(observed, may_write_status=self.status.may_write))
        contested = observed.rival and (desired.count != 0 or entry)
        if contested and self._lasted("rival", name) < _HAND_OVER_PATIENCE and observed.rival == SIBLING:
            result = replace(result, entry=entry, finding=None)
        self.plugins.apply(name, result, desired, has_rival=bool(observed.rival))
        return result

    def _write(self, plans: Mapping[str, Plan], node: ApiNode) -> None:
        amounts: dict[str, int | None] = {name: one.status for name, one in plans.items() if one.status}
        ended = [name for name in self._record if not plans[name].entry and not plans[name].leave_alone]
        amounts |= dict.fromkeys(ended)
        record = {name: one.entry for name, one in plans.items() if one.entry}
        # A key stays ours until it is seen to be gone, and becomes ours only together with its record.
        self._record = {name: self._record[name] for name in ended if name in node.capacity} | {
            name: entry for name, entry in record.items() if name in self._record or not plans[name].status
        }
        self.status.want(Target(node, amounts, record) if plans or self._adopted else None)

    def _lasted(self, state: str, name: str) -> float:
        self._lasting.add((state, name))
        return time.monotonic() - self._since.setdefault((state, name), time.monotonic())
