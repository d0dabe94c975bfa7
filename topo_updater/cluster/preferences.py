"""Which pods a pod wants to be near or away from: its affinities, anti-affinities and spread constraints."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.cluster.anti_affinity import AntiAffinityTerm, read_term

_REQUIRED_WEIGHT = 10_000
_SPREAD_WEIGHT = 100
"""That is the highest weight that a preferred term may have."""


class Preference(NamedTuple):
    """A node gains the weight for each matching pod on the nodes that have the same value of the label."""

    weight: int
    topology_key: str
    pods: AntiAffinityTerm


def preferences_as_text(pod: Mapping[str, Any]) -> str:
    """The pod's preferences in a form that many pods share. The text is empty if it has none."""
    weighted = [
        (weight, term)
        for weight, term in _weighted_terms(pod["spec"])
        if term.get("labelSelector") is not None and BLOCKS_PREFIX not in str(term["labelSelector"])
    ]
    return json.dumps([pod["metadata"]["namespace"], weighted]) if weighted else ""


def read_preferences(text: str) -> list[Preference]:
    """The reverse of `preferences_as_text`."""
    namespace, weighted = json.loads(text) if text else ("", [])
    return [Preference(weight, term["topologyKey"], read_term(term, namespace)) for weight, term in weighted]


def _weighted_terms(spec: Mapping[str, Any]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    for kind, sign in (("podAffinity", 1), ("podAntiAffinity", -1)):
        terms = (spec.get("affinity") or {}).get(kind) or {}
        for term in terms.get("requiredDuringSchedulingIgnoredDuringExecution") or ():
            yield sign * _REQUIRED_WEIGHT, term
        for preferred in terms.get("preferredDuringSchedulingIgnoredDuringExecution") or ():
            yield sign * preferred["weight"], preferred["podAffinityTerm"]
    for constraint in spec.get("topologySpreadConstraints") or ():
        is_required = constraint["whenUnsatisfiable"] == "DoNotSchedule"
        yield -(_REQUIRED_WEIGHT if is_required else _SPREAD_WEIGHT), constraint
