"""The Prometheus registry, and the metrics that reconcilers count into. The names are public."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.metrics import disable_created_metrics

from topo_updater import __version__

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
_counter, _gauge = partial(Counter, registry=REGISTRY), partial(Gauge, registry=REGISTRY)
_histogram = partial(Histogram, buckets=(0.005, 0.02, 0.1, 0.5, 2, 10), registry=REGISTRY)

SCAN_SECONDS = _histogram("topo_updater_scan_duration_seconds", "Time of each good scan.")
WRITE_SECONDS = _histogram("topo_updater_write_duration_seconds", "Time of each good write.")
SCAN_ERRORS = [
    _counter(f"{prefix}_scan_errors_total", "Scans that gave no result.")
    for prefix in ("topo_updater", "nfd_topology_updater")
]
WRITE_ERRORS = _counter("topo_updater_write_errors_total", "Writes that failed.")
_BUILD_INFO = _gauge("nfd_topology_updater_build_info", "Start time, by version.", ["version"])
_BUILD_INFO.labels(__version__).set_to_current_time()
