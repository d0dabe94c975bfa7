"""The scheduler's filters that need only the Node: nodeSelector, required node affinity and tolerations.

Of a pod's anti-affinity, only the term of our own webhook is read.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field

from topo_updater.parsing.model import ForeignModel
from topo_updater.parsing.text import whole_number

_Text = Annotated[str, Field(coerce_numbers_to_str=True)]
Taint = Mapping[str, str]
BLOCKS_PREFIX = "blocks.topo-updater.io/"
"""With a shape's digest, it is the label of a blocking pod, which the webhook's term avoids."""
_HIGHEST_WEIGHT = 100


def blocked_shapes(labels: Mapping[str, str]) -> dict[str, str]:
    """Of a pod's labels, those that mark it as a blocking pod: their values by the shape's digest."""
    return {
        key.removeprefix(BLOCKS_PREFIX): value
        for key, value in labels.items()
        if key.startswith(BLOCKS_PREFIX)
    }


def filters_as_text(spec: Mapping[str, Any]) -> str:
    """The part of a PodSpec that keeps it off some nodes, whichever pods they have. Many pods share it."""
    node_affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    return json.dumps(
        {
            "nodeSelector": spec.get("nodeSelector") or {},
            "affinity": {"nodeAffinity": node_affinity},
            "tolerations": spec.get("tolerations") or [],
        }
    )


class _Requirement(ForeignModel):
    """One expression of a node selector term."""

    key: str
    operator: str
    values: tuple[_Text, ...] = ()

    def is_met(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("Gt", "Lt"):
            number = whole_number(value or "")
            bound = whole_number("".join(self.values))
            if number is None or bound is None:
                return False
            return number > bound if self.operator == "Gt" else number < bound
        if self.operator == "In":
            return value in self.values
        if self.operator == "NotIn":
            return value not in self.values
        if self.operator == "Exists":
            return value is not None
        return value is None


class _Term(ForeignModel):
    """Requirements that must all be met."""

    match_expressions: tuple[_Requirement, ...] = ()
    match_fields: tuple[_Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """To the scheduler, a term with no requirement matches no node."""
        met = [requirement.is_met(labels) for requirement in self.match_expressions]
        met += [requirement.is_met({"metadata.name": name}) for requirement in self.match_fields]
        return bool(met) and all(met)


class _NodeSelector(ForeignModel):
    """Terms of which one must be met."""

    node_selector_terms: tuple[_Term, ...] = ()


class _PreferredTerm(ForeignModel):
    """A term that adds to the score of the nodes that meet it."""

    weight: int = 0
    preference: _Term = Field(default_factory=_Term)


class _NodeAffinity(ForeignModel):
    """A pod's `affinity.nodeAffinity`."""

    required_during_scheduling_ignored_during_execution: _NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[_PreferredTerm, ...] = ()


class _PodAffinityTerm(ForeignModel):
    """One term of a pod's anti-affinity."""

    label_selector: _Term = Field(default_factory=_Term)


class _PodAntiAffinity(ForeignModel):
    """A pod's `affinity.podAntiAffinity`."""

    required_during_scheduling_ignored_during_execution: tuple[_PodAffinityTerm, ...] = ()


class _Affinity(ForeignModel):
    """A pod's `affinity`."""

    node_affinity: _NodeAffinity = Field(default_factory=_NodeAffinity)
    pod_anti_affinity: _PodAntiAffinity = Field(default_factory=_PodAntiAffinity)


class _Toleration(ForeignModel):
    """One of a pod's `tolerations`."""

    key: str = ""
    operator: str = ""
    value: _Text = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        """An empty key or effect stands for any."""
        if self.key not in ("", taint["key"]) or self.effect not in ("", taint.get("effect")):
            return False
        return self.operator == "Exists" or self.value == taint.get("value", "")


class NodeFilters(ForeignModel):
    """The fields of a PodSpec that keep it off some nodes."""

    node_selector: Mapping[str, _Text] = Field(default_factory=dict)
    affinity: _Affinity = Field(default_factory=_Affinity)
    tolerations: tuple[_Toleration, ...] = ()

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        """Whether the nodeSelector and the required affinity allow a node."""
        required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        is_allowed = required is None or any(
            term.matches(name, labels) for term in required.node_selector_terms
        )
        return is_allowed and self.node_selector.items() <= labels.items()

    def preference_for(self, name: str, labels: Mapping[str, str], taints: Iterable[Taint]) -> int:
        """The weights of the preferred terms that a node meets, less 100 for each untolerated taint."""
        terms = self.affinity.node_affinity.preferred_during_scheduling_ignored_during_execution
        score = sum(term.weight for term in terms if term.preference.matches(name, labels))
        for taint in taints:
            if not any(toleration.tolerates(taint) for toleration in self.tolerations):
                score -= _HIGHEST_WEIGHT
        return score

    def blocking_labels(self) -> set[str]:
        """The labels of the pods that the webhook's term keeps this pod away from."""
        terms = self.affinity.pod_anti_affinity.required_during_scheduling_ignored_during_execution
        keys = (requirement.key for term in terms for requirement in term.label_selector.match_expressions)
        return {key for key in keys if key.startswith(BLOCKS_PREFIX)}

    def label_keys(self) -> set[str]:
        """The labels that `selects` looks at."""
        required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        terms = required.node_selector_terms if required else ()
        in_terms = {requirement.key for term in terms for requirement in term.match_expressions}
        return in_terms.union(self.node_selector)

    def names_nodes(self) -> bool:
        """Whether `selects` looks at the node's name."""
        required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        return required is not None and any(term.match_fields for term in required.node_selector_terms)

    def tolerates(self, taint: Taint) -> bool:
        """Whether a taint lets the pod onto its node."""
        if taint.get("effect") == "PreferNoSchedule":
            return True
        return any(toleration.tolerates(taint) for toleration in self.tolerations)
