"""Which pods the webhook acts on. All others still count as holders."""

from typing import NamedTuple

from topo_updater.admission.alignment import Alignment
from topo_updater.cluster import pods

OPT_OUT_LABEL = "topo-updater.io/webhook"
OPT_OUT_VALUE = "ignore"


class Scope(NamedTuple):
    """The part of the scope that the flags give. The API server applies the namespace selector."""

    own_namespace: str
    schedulers: frozenset[str]
    alignment: Alignment = Alignment.PREFERRED
    is_audit: bool = False

    def covers(self, pod: pods.Pod) -> bool:
        """Whether the pod may get the term, and has its bindings checked."""
        return self.has_scheduler_of(pod) and not (self.spares(pod) or pods.stays_on_node(pod))

    def spares(self, pod: pods.Pod) -> bool:
        """Whether the pod's namespace or its own label asks us to leave it alone."""
        metadata = pod["metadata"]
        has_opted_out = (metadata.get("labels") or {}).get(OPT_OUT_LABEL) == OPT_OUT_VALUE
        return has_opted_out or metadata["namespace"] in ("kube-system", self.own_namespace)

    def has_scheduler_of(self, pod: pods.Pod) -> bool:
        """Whether we check the work of the pod's scheduler."""
        return (pod["spec"].get("schedulerName") or "default-scheduler") in self.schedulers
