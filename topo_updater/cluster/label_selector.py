"""The label selectors of the Kubernetes API, as in a PodDisruptionBudget or a webhook's configuration."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class _Requirement(NamedTuple):
    key: str
    values: frozenset[str]
    """Without values, the requirement is about the key alone."""
    is_negated: bool

    def is_met(self, labels: Mapping[str, str]) -> bool:
        has_label = labels.get(self.key) in self.values if self.values else self.key in labels
        return has_label != self.is_negated


class LabelSelector(NamedTuple):
    """Requirements that must all be met. A selector without any matches everything."""

    requirements: tuple[_Requirement, ...] = ()

    @classmethod
    def of(cls, selector: Mapping[str, Any]) -> "LabelSelector":
        """Reads a selector that the API server has validated."""
        requirements = [
            _Requirement(key, frozenset([value]), is_negated=False)
            for key, value in (selector.get("matchLabels") or {}).items()
        ]
        for expression in selector.get("matchExpressions") or ():
            values = frozenset(expression.get("values") or ())
            is_negated = expression["operator"] in ("NotIn", "DoesNotExist")
            requirements.append(_Requirement(expression["key"], values, is_negated))
        return cls(tuple(requirements))

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether an object with these labels is selected."""
        return all(requirement.is_met(labels) for requirement in self.requirements)
