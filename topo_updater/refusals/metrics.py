"""The metrics of refused pods. The names are public."""

from topo_updater.admission.decision import MANAGER_REASONS, TOPOLOGY_AFFINITY_ERROR
from topo_updater.runtime.metrics import counter

OTHER_REASON = "OutOfResource"  # a pod can name any resource, and a label must not take every name
REASONS = (*MANAGER_REASONS, "OutOfcpu", "OutOfmemory", "OutOfpods", OTHER_REASON)
REFUSALS = counter("topo_updater_refusals_total", "Pods that kubelet has refused.", ["reason"])
REFUSALS.labels(TOPOLOGY_AFFINITY_ERROR)  # from 0, so that the first refusal is an increase
UNPREDICTED_REFUSALS = counter(
    "topo_updater_refusals_unpredicted_total", "Those that our model would have admitted."
)
