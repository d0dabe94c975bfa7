"""PodDisruptionBudgets, as the scheduler's preemption reads them (`filterPodsWithPDBViolation`)."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from topo_updater.cluster.label_selector import LabelSelector
from topo_updater.fleet.pod import BoundPod

BUDGETS_PATH = "/apis/policy/v1/poddisruptionbudgets"


class DisruptionBudget(NamedTuple):
    """One PodDisruptionBudget."""

    namespace: str
    name: str
    selector: LabelSelector
    allowed: int
    """How many more of its pods may be evicted."""
    disrupted: frozenset[str]
    """The names of the pods whose eviction `allowed` already counts."""

    @classmethod
    def of(cls, budget: Mapping[str, Any]) -> "DisruptionBudget":
        """Reads a PodDisruptionBudget object."""
        status = budget.get("status") or {}
        return cls(
            namespace=budget["metadata"]["namespace"],
            name=budget["metadata"]["name"],
            selector=LabelSelector.of(budget["spec"].get("selector") or {}),
            allowed=status.get("disruptionsAllowed", 0),
            disrupted=frozenset(status.get("disruptedPods") or ()),
        )

    def covers(self, name: str, labels: Mapping[str, str]) -> bool:
        """Whether a pod of its namespace counts against it. To the scheduler, an empty selector has none."""
        is_selected = bool(labels and self.selector.requirements) and self.selector.matches(labels)
        return is_selected and name not in self.disrupted


Coverage = Mapping[str, tuple[DisruptionBudget, ...]]
"""By short UID, the budgets of those of a node's pods that have any."""


class DisruptionBudgets:
    """The budgets of a cluster at one moment."""

    def __init__(self, budgets: Iterable[DisruptionBudget]) -> None:
        self._by_namespace: dict[str, list[DisruptionBudget]] = {}
        for budget in budgets:
            self._by_namespace.setdefault(budget.namespace, []).append(budget)

    def namespaces_that_differ(self, other: "DisruptionBudgets") -> set[str]:
        """The namespaces that have other budgets there."""
        return {
            namespace
            for namespace in self._by_namespace.keys() | other._by_namespace.keys()
            if self._by_namespace.get(namespace) != other._by_namespace.get(namespace)
        }

    def allow_evicting(self, pods: Iterable[BoundPod]) -> bool:
        """Whether the Eviction API lets all of them go.

        Unlike the scheduler, it takes an empty selector for every pod, and refuses a pod with two budgets.
        """
        evicted = Counter[DisruptionBudget]()
        for pod in pods:
            in_namespace = self._by_namespace.get(pod.key.partition("/")[0], ())
            budgets = [budget for budget in in_namespace if budget.selector.matches(pod.labels)]
            if len(budgets) > 1:
                return False
            evicted.update(budgets)
        return all(count <= budget.allowed for budget, count in evicted.items())

    def coverage(self, pods: Iterable[BoundPod]) -> Coverage:
        """The budgets of these pods. A pod that was evicted already costs its budget no more."""
        coverage = {}
        for pod in pods:
            namespace, _, name = pod.key.partition("/")
            in_namespace = self._by_namespace.get(namespace, ())
            budgets = tuple(budget for budget in in_namespace if budget.covers(name, pod.labels))
            if budgets and not pod.is_preempted:
                coverage[pod.short_uid] = budgets
        return coverage


def violating(victims: Iterable[BoundPod], coverage: Coverage) -> set[str]:
    """The short UIDs of the victims that break a budget, if they are evicted in this order."""
    evicted = Counter[DisruptionBudget]()
    uids = set()
    for victim in victims:
        for budget in coverage.get(victim.short_uid, ()):
            evicted[budget] += 1
            if evicted[budget] > budget.allowed:
                uids.add(victim.short_uid)
    return uids
