"""The metrics that the daemon's reconcilers count into. The names are public."""

from functools import partial

from prometheus_client import Gauge, Histogram

from topo_updater import __version__
from topo_updater.admission.decision import MANAGER_REASONS, TOPOLOGY_AFFINITY_ERROR
from topo_updater.runtime.metrics import REGISTRY, counter

_histogram = partial(Histogram, buckets=(0.005, 0.02, 0.1, 0.5, 2, 10), registry=REGISTRY)

SCAN_SECONDS = _histogram("topo_updater_scan_duration_seconds", "Time of each good scan.")
WRITE_SECONDS = _histogram("topo_updater_write_duration_seconds", "Time of each good write.")
SCAN_ERRORS = [
    counter(f"{prefix}_scan_errors_total", "Scans that gave no result.")
    for prefix in ("topo_updater", "nfd_topology_updater")
]
WRITE_ERRORS = counter("topo_updater_write_errors_total", "Writes that failed.")
_BUILD_INFO = Gauge(
    "nfd_topology_updater_build_info", "Start time, by version.", ["version"], registry=REGISTRY
)
_BUILD_INFO.labels(__version__).set_to_current_time()

OTHER_REASON = "OutOfResource"  # a pod can name any resource, and a label must not take every name
REASONS = (*MANAGER_REASONS, "OutOfcpu", "OutOfmemory", "OutOfpods", OTHER_REASON)
REFUSALS = counter("topo_updater_refusals_total", "Pods that kubelet has refused.", ["reason"])
REFUSALS.labels(TOPOLOGY_AFFINITY_ERROR)  # from 0, so that the first one is an increase
UNPREDICTED_REFUSALS = counter(
    "topo_updater_refusals_unpredicted_total", "Those that our model would have admitted."
)
