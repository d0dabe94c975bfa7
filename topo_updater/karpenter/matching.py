"""Which nodes a NodeOverlay may apply to, and which overlays Karpenter finds in conflict."""

from collections.abc import Mapping, Sequence
from typing import Any

Spec = Mapping[str, Any]


def may_select(spec: Spec, labels: Mapping[str, str]) -> bool:
    """Whether an overlay's requirements allow these labels. Those about other labels pass."""
    terms = spec.get("requirements") or ()
    return all(_allows(term, labels[term["key"]]) for term in terms if term["key"] in labels)


def contested(ours: Spec, other: Spec) -> set[str]:
    """The resources that both may set for one instance type at one weight. Karpenter then drops one."""
    if ours.get("weight", 0) != other.get("weight", 0):
        return set()
    for term in ours["requirements"]:
        if not any(may_select(other, {term["key"]: value}) for value in term["values"]):
            return set()
    return set(ours["capacity"]) & set(other.get("capacity") or ())


def selected(spec: Spec, key: str) -> Sequence[str]:
    """The values to which an overlay of ours narrows a label."""
    return next(
        (term.get("values") or () for term in spec.get("requirements") or () if term["key"] == key), ()
    )


def _allows(term: Spec, value: str) -> bool:
    is_listed = value in (term.get("values") or ())
    return {"In": is_listed, "NotIn": not is_listed, "DoesNotExist": False}.get(term["operator"], True)
