"""The cycle: observe, decide, and hand the result to the publisher."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

import structlog

from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.config.file import rules_of
from topo_updater.config.settings import Settings
from topo_updater.daemon.allocator import hand_back_memory
from topo_updater.daemon.board import Board
from topo_updater.daemon.doubt import UnsettledError
from topo_updater.daemon.inputs import ConfigFile, KubeletConfigSource
from topo_updater.daemon.metrics import Metrics
from topo_updater.daemon.observer import Observer
from topo_updater.daemon.worker import soonest
from topo_updater.findings import FindingError, Kind
from topo_updater.parsing.pacing import Backoff, TokenBucket
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.nrt import Nrt, build_nrt, zone_resource_names
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import Snapshot
from topo_updater.topology.usage import NodeUsage

log = structlog.get_logger()
_SECOND_LOOKS = (0.02, 0.1, 0.4, 1.5)
"""After a wake-up. A file changes, or a pod leaves the API server, a little before List says so."""
_UNSETTLED_PAUSE = 0.025
_WATCH_LAG = 1.0
_SLOW_SCAN = 0.05


@dataclass
class Scanner:
    settings: Settings
    observer: Observer
    config: ConfigFile
    kubelet_config: KubeletConfigSource
    watches: NodeWatches | None
    board: Board
    metrics: Metrics
    publish: Callable[[Nrt], None]
    on_snapshot: Callable[[], None]

    def __post_init__(self) -> None:
        self._pace = TokenBucket(per_second=25, burst=5)  # all clients share kubelet's 100 calls a second
        self._backoff = Backoff(0.05, 5)
        self._nudged_at = 0.0
        self._forget = False
        self._decided: tuple[tuple[Snapshot, Rules], NodeUsage, Nrt] | None = None
        self._zone_bound: Collection[str] | None = None
        self._unknown_since: dict[str, float] = {}
        self.last_good: tuple[Snapshot | None, float] = (None, 0)
        """With the time at which its scan began."""
        self.is_in_doubt = True
        self.problem: str | None = "the first scan has not finished"

    def nudge(self) -> None:
        self._nudged_at = time.monotonic()

    def forget(self) -> None:
        self._forget = True

    def step(self) -> float | None:
        if self.observer.expects_a_pod():
            return _UNSETTLED_PAUSE
        if wait := self._pace.take():
            return wait
        began = time.monotonic()
        try:
            self._scan()
        except UnsettledError:
            return _UNSETTLED_PAUSE
        except FindingError as error:
            self.is_in_doubt, self.problem = True, error.finding.message
            self.board.report("scan", [error.finding])
            self.metrics.scan_failed()
            if error.finding.kind is Kind.KUBELET_REPLY_TOO_LARGE:  # each try costs kubelet seconds
                return None
            starting = error.finding.kind is Kind.KUBELET_STARTING and began - self._nudged_at < 5
            return 0.1 if starting else self._backoff.next_delay()
        except Exception:
            self.problem = "the last scan met an unexpected error"
            raise
        self._backoff.reset()
        self.board.report("scan")
        took = time.monotonic() - began
        if took > _SLOW_SCAN:
            hand_back_memory()
        looks = (self._nudged_at + after for after in _SECOND_LOOKS)
        next_look = next((max(0, at - time.monotonic()) for at in looks if at > began), None)
        return soonest(next_look, self.observer.expires_in(), self.observer.ask_for_gpus())

    def _scan(self) -> None:
        began = time.monotonic()
        if self._forget:
            self._forget = False
            self.observer.forget()
        config = self.config.value
        rules = rules_of(self.settings, config)
        kubelet_config = self.kubelet_config.value(config)
        heard_from_api = self.settings.no_publish or (self.watches and self.watches.have_answered())
        snapshot = self.observer.observe(kubelet_config, rules.inference, self._bound_resources())
        if self._decided is None or self._decided[0] != (snapshot, rules):
            usage = compute_usage(snapshot, rules)
            self._decided = (snapshot, rules), usage, build_nrt(snapshot, usage, rules)
        (snapshot, _), usage, nrt = self._decided
        self.last_good, self.is_in_doubt = (snapshot, began), False
        early = Kind.DEVICE_UNPLACED if self.observer.awaits_gpus else None  # else every start would warn
        self.board.report("ledger", (finding for finding in usage.findings if finding.kind is not early))
        self.metrics.scanned(usage, time.monotonic() - began)
        log.debug("scanned", pods=len(snapshot.pods), seconds=round(time.monotonic() - began, 4))
        if kubelet_config is None:  # an object without its policy would switch the scheduler's filter off
            self.problem = "kubelet's configuration has not been read"
        elif not heard_from_api:
            self.problem = "the API server has not answered"
        else:
            self._zone_bound = zone_resource_names(nrt)
            self.publish(nrt)
            self.problem = None
        self.on_snapshot()
        self._check_pod_watch(snapshot)

    def _bound_resources(self) -> Collection[str]:
        """After our own restart, the published object remembers them."""
        if self._zone_bound is not None:
            return self._zone_bound
        published = self.watches.nrt.view.only if self.watches else None
        return zone_resource_names(published.content) if published else ()

    def _check_pod_watch(self, snapshot: Snapshot) -> None:
        """A pod that kubelet runs and the watch does not bring shows that the watch is half-open."""
        if not self.watches:
            return
        now, view = time.monotonic(), self.watches.pods.view
        self._unknown_since = {p.key: self._unknown_since.get(p.key, now) for p in snapshot.pods if not p.uid}
        overdue = [key for key, since in self._unknown_since.items() if now - since > _WATCH_LAG]
        if overdue and not view.forbidden:
            self._unknown_since |= dict.fromkeys(overdue, float("inf"))  # a static pod may have no mirror
            self.watches.pods.relist()
