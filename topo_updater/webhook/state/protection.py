"""What protects a pod from our label: a PodDisruptionBudget, its namespace, or a refusal of the write."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from topo_updater.fleet.budgets import DisruptionBudgets
from topo_updater.webhook.state.pod import WatchedPod


class Protection(NamedTuple):
    """The cluster's budgets and namespaces at one moment."""

    budgets: DisruptionBudgets
    selected_namespaces: Set[str]
    """The namespaces for which the API server calls us."""
    unlabellable: Set[str] = frozenset()
    """The short UIDs of the pods on which our label was refused."""

    def spares(self, pod: WatchedPod) -> bool:
        """Whether we must never label the pod."""
        return pod.is_spared or pod.namespace not in self.selected_namespaces

    def spared_uids(self, pods: Iterable[WatchedPod]) -> frozenset[str]:
        """The short UIDs of those pods that we must not or cannot label."""
        return frozenset(
            pod.short_uid for pod in pods if self.spares(pod) or pod.short_uid in self.unlabellable
        )
