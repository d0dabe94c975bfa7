"""The scanner: it takes a Snapshot, and computes the NodeResourceTopology that the node should have."""

from dataclasses import dataclass

import structlog

from topo_updater.agent import metrics
from topo_updater.cluster.node_informers import Expectations, NodeInformers
from topo_updater.collect.collector import Collector
from topo_updater.config.file import Config, rules_of, with_overrides
from topo_updater.config.settings import Settings
from topo_updater.findings import FindingError, Kind
from topo_updater.formats.nrt import Nrt, build_nrt
from topo_updater.runtime import (
    Manager,
    RateLimiter,
    RequeueError,
    RetryError,
    Schedule,
    Value,
    Wakeup,
    soonest,
    timings,
)
from topo_updater.runtime.malloc import trim_heap
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import KubeletConfig, Snapshot
from topo_updater.topology.usage import NodeUsage

log = structlog.get_logger()


@dataclass(frozen=True)
class Scan:
    """One good scan: when it began, what it saw, and what follows from that."""

    began: float
    snapshot: Snapshot
    rules: Rules
    usage: NodeUsage
    nrt: Nrt
    awaits_gpus: bool
    """Whether the NVIDIA driver has yet to give its first answer about the GPUs in it."""


@dataclass
class Scanner:
    """The reconciler that publishes `scan`, `desired_nrt` and `problem`. It writes nothing outside."""

    manager: Manager
    settings: Settings
    collector: Collector
    informers: NodeInformers
    config: Value[Config]
    kubelet_config: Value[KubeletConfig | None]
    node_event: Wakeup
    """Set by a change of pods or devices, which kubelet's replies may show only a little later."""
    full_scan: Wakeup
    """Set when the next scan must use no cache."""

    def __post_init__(self) -> None:
        self._clock = clock = self.manager.clock
        self._limiter, self._rescans = RateLimiter(clock, timings.SCAN_RATE), Schedule(clock, timings.RESCANS)
        self._listed_pods = Expectations(self.informers, self.informers.pods)
        self._event_at = clock.now()
        self.scan: Value[Scan | None] = Value(None)
        self.desired_nrt: Value[Nrt | None] = Value(None)
        """The last object that is fit to publish. It stays while there is a problem."""
        self.problem: Value[str | None] = Value("the first scan has not finished")

    def reconcile(self) -> float | None:
        """Scans once, and asks for a few more scans after an event."""
        if self.node_event.take():
            self._event_at = self._clock.now()
            self._rescans.start()
        self.collector.wait_for_bound_pods()
        self._limiter.acquire()
        self._rescans.drop_due()
        if self.full_scan.take():
            self.collector.clear_caches()
        try:
            scan = self._scan()
        except FindingError as error:
            raise self._failure(error) from None
        except Exception as error:
            if not isinstance(error, RequeueError):
                self.problem.set("the last scan met an unexpected error")
            raise
        took = self._clock.now() - scan.began
        metrics.SCAN_SECONDS.observe(took)
        log.debug("scanned", pods=len(scan.snapshot.pods), seconds=round(took, 4))
        if took > timings.SLOW_SCAN:
            trim_heap()
        recheck = self._listed_pods.check(pod.key for pod in scan.snapshot.pods if not pod.uid)
        return soonest(self._rescans.next_in(), self.collector.allocatable.expires_in(), recheck)

    def _scan(self) -> Scan:
        began, config, is_synced = self._clock.now(), self.config.value, self.informers.synced.value
        rules = rules_of(self.settings, config)
        kubelet_config = with_overrides(self.kubelet_config.value, self.settings, config)
        snapshot = self.collector.collect(kubelet_config, rules.inference, self.desired_nrt.value)
        if (last := self.scan.value) and (last.snapshot, last.rules) == (snapshot, rules):
            snapshot, usage, nrt = last.snapshot, last.usage, last.nrt
        else:
            nrt = build_nrt(snapshot, usage := compute_usage(snapshot, rules), rules)
        scan = Scan(began, snapshot, rules, usage, nrt, self.collector.awaits_gpus)
        early = Kind.DEVICE_UNPLACED if scan.awaits_gpus else None  # else every start would warn
        self.manager.findings.report("usage", (one for one in usage.findings if one.kind is not early))
        if kubelet_config is None and not self.settings.no_publish:
            # An object without its policy would switch the scheduler's filter off.
            self.problem.set("kubelet's configuration has not been read")
        elif not (is_synced or self.settings.no_publish):
            self.problem.set("the API server has not answered")
        else:
            self.desired_nrt.set(nrt)
            self.problem.set(None)
        self.scan.set(scan)
        return scan

    def _failure(self, error: FindingError) -> RetryError:
        finding, backoff = error.finding, timings.SCAN_BACKOFF
        self.problem.set(finding.message)
        for counter in metrics.SCAN_ERRORS:
            counter.inc()
        is_recent = self._clock.now() - self._event_at < timings.KUBELET_START_WINDOW
        if finding.kind is Kind.KUBELET_REPLY_TOO_LARGE:  # each try costs kubelet seconds
            backoff = timings.UNTIL_WOKEN
        elif finding.kind is Kind.KUBELET_STARTING and is_recent:
            backoff = timings.KUBELET_START_POLL
        return RetryError(backoff, finding)
