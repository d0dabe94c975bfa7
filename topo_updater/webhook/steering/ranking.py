"""The order in which nodes are tried for a nomination. It is quick, and says nothing certain about room.

The scheduler does not score a nominated node, so the pod's own preferences have to count here. Among equals
the fullest node comes first, which leaves empty zones to larger pods.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from topo_updater.cluster.preferences import read_preferences
from topo_updater.topology.requests import peak
from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod


class _Node(NamedTuple):
    name: str
    labels: Mapping[str, str]
    lacks_a_free_zone: bool
    """Such a node mostly has no room. So the model, which is slow, is asked about it last."""
    preference: int
    free_share: float


class Ranking:
    """The order for the pods that have one `waiting_kind` and equal preferences, during one pass."""

    def __init__(self, index: ClusterIndex, pod: WatchedPod, candidates: Iterable[str]) -> None:
        assert pod.waiting
        self._index = index
        self._preferences = read_preferences(pod.waiting.preferences_text)
        self._scores: Counter[tuple[str, str]] = Counter()
        """By a Node's label and its value, the sum of the weights of the matching pods there."""
        states = (index.read(name).state for name in candidates)
        self._nodes = [_describe(state, pod) for state in states if state]
        self._names: list[str] | None = None
        for name in index.node_names() if self._preferences and self._nodes else ():
            if totals := index.read(name).totals:
                self._count((*totals.pods.values(), *totals.nominees), totals.node.labels)

    def note_nomination(self, pod: WatchedPod, node_name: str) -> None:
        """Counts a pod that the index does not have on that node yet."""
        if self._preferences and (totals := self._index.read(node_name).totals):
            self._count([pod], totals.node.labels)
            self._names = None

    def names(self) -> list[str]:
        """The best node comes first. A node whose zones are not known is left out."""
        if self._names is None:
            self._names = [node.name for node in sorted(self._nodes, key=self._rank)]
        return self._names

    def _count(self, pods: Iterable[WatchedPod], node_labels: Mapping[str, str]) -> None:
        for pod in pods:
            for preference in self._preferences:
                value = node_labels.get(preference.topology_key)
                if value is not None and preference.pods.matches(pod.namespace, pod.labels):
                    self._scores[preference.topology_key, value] += preference.weight

    def _rank(self, node: _Node) -> tuple[bool, int, float, str]:
        keys = {preference.topology_key for preference in self._preferences}
        score = node.preference + sum(self._scores[key, node.labels.get(key, "")] for key in keys)
        return node.lacks_a_free_zone, -score, node.free_share, node.name


def _describe(state: NodeState, pod: WatchedPod) -> _Node:
    assert pod.waiting
    need = peak(state.taken_by(pod.shape))
    has_free_zone = not need
    free: Counter[str] = Counter()
    allocatable: Counter[str] = Counter()
    for zone in state.published.topology.zones:
        amounts = {name: zone.resources[name] for name in need if name in zone.resources}
        has_free_zone |= all(name in amounts and amounts[name].available >= need[name] for name in need)
        for name, amount in amounts.items():
            free[name] += amount.available
            allocatable[name] += amount.allocatable
    node = state.node
    return _Node(
        name=state.name,
        labels=node.labels,
        lacks_a_free_zone=not has_free_zone,
        preference=pod.waiting.filters.preference_for(state.name, node.labels, node.taints),
        free_share=sum(free[name] / total for name, total in allocatable.items() if total),
    )
