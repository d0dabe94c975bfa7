"""Prometheus metrics."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector

from topo_updater import __version__
from topo_updater.daemon.board import Board
from topo_updater.findings import Kind
from topo_updater.topology.usage import NodeUsage, zone_name

_BUCKETS = (0.005, 0.02, 0.1, 0.5, 2, 10)


class Metrics(Collector):
    def __init__(self, board: Board) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._board = board
        self._ledger: NodeUsage | None = None
        self._scanned_at = time.monotonic()
        self.is_ready: Callable[[], bool] = lambda: False
        self.mock_counts: Callable[[], Mapping[tuple[str, str], int]] = dict
        self.watched_references: Callable[[], int] = int
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self._scan_seconds = Histogram(
            "topo_updater_scan_duration_seconds",
            "Time of each good scan.",
            buckets=_BUCKETS,
            registry=registry,
        )
        self.write_seconds = Histogram(
            "topo_updater_write_duration_seconds",
            "Time of each good write.",
            buckets=_BUCKETS,
            registry=registry,
        )
        self._scan_errors = [
            Counter(f"{prefix}_scan_errors_total", "Scans that gave no result.", registry=registry)
            for prefix in ("topo_updater", "nfd_topology_updater")
        ]
        self.write_errors = Counter(
            "topo_updater_write_errors_total", "Writes that failed.", registry=registry
        )
        build = Gauge(
            "nfd_topology_updater_build_info", "Start time, by version.", ["version"], registry=registry
        )
        build.labels(__version__).set_to_current_time()

    def scanned(self, usage: NodeUsage, seconds: float) -> None:
        self._ledger, self._scanned_at = usage, time.monotonic()
        self._scan_seconds.observe(seconds)

    def scan_failed(self) -> None:
        for counter in self._scan_errors:
            counter.inc()

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        age = time.monotonic() - self._scanned_at
        yield GaugeMetricFamily("topo_updater_last_scan_age_seconds", "Time since the last good scan.", age)
        yield GaugeMetricFamily("topo_updater_ready", "1 while /readyz answers 200.", int(self.is_ready()))
        findings = GaugeMetricFamily("topo_updater_findings", "Findings that hold now.", labels=["kind"])
        counts = Tally(finding.kind for finding in self._board.findings)
        for kind in Kind:
            if counts[kind]:  # zeros would add 100,000 series to a fleet of 5,000 nodes
                findings.add_metric([kind], counts[kind])
        yield findings
        mock = GaugeMetricFamily(
            "topo_updater_mock_count", "What is advertised.", labels=["resource", "transport"]
        )
        for labels, count in sorted(self.mock_counts().items()):
            mock.add_metric(labels, count)
        yield mock
        yield GaugeMetricFamily(
            "topo_updater_watched_references", "ConfigMaps watched.", self.watched_references()
        )
        for field in ("capacity", "allocatable", "available"):
            text = f"A resource's {field} amount in a zone."
            family = GaugeMetricFamily(f"topo_updater_zone_{field}", text, labels=["zone", "resource"])
            for zone in self._ledger.zones if self._ledger else ():
                for resource, amount in zone.resources.items():
                    family.add_metric([zone_name(zone.id), resource], getattr(amount, field))
            yield family
