"""A pod's own required anti-affinity, as far as it keeps two pods off one node."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.cluster.label_selector import LabelSelector

_LONGEST_CACHED_TERM = 4096


class AntiAffinityTerm(NamedTuple):
    """One term. Its topology key does not matter here, since one node is in one domain of every key."""

    selector: LabelSelector
    namespaces: frozenset[str] | None
    """None stands for every namespace."""

    def matches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """Whether the term keeps its pod away from this one."""
        return (self.namespaces is None or namespace in self.namespaces) and self.selector.matches(labels)


def own_anti_affinity(pod: Mapping[str, Any]) -> tuple[AntiAffinityTerm, ...]:
    """The pod's terms without ours. Namespaces that a term selects by their labels are left out."""
    anti_affinity = (pod["spec"].get("affinity") or {}).get("podAntiAffinity") or {}
    terms = []
    for term in anti_affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or ():
        text = json.dumps(term)
        if term.get("labelSelector") is not None and BLOCKS_PREFIX not in text:
            read = _read_cached if len(text) <= _LONGEST_CACHED_TERM else _read
            terms.append(read(text, pod["metadata"].get("namespace", "")))
    return tuple(terms)


def _read(text: str, own_namespace: str) -> AntiAffinityTerm:
    return read_term(json.loads(text), own_namespace)


def read_term(term: Mapping[str, Any], own_namespace: str) -> AntiAffinityTerm:
    """Reads which pods a term of any kind is about. The term must have a labelSelector."""
    selector = LabelSelector.of(term["labelSelector"])
    namespaces = frozenset(term.get("namespaces") or ())
    namespace_selector = term.get("namespaceSelector")
    if namespace_selector is None:
        return AntiAffinityTerm(selector, namespaces or frozenset([own_namespace]))
    selects_all = not LabelSelector.of(namespace_selector).requirements
    return AntiAffinityTerm(selector, None if selects_all else namespaces)


_read_cached = lru_cache(maxsize=1024)(_read)
