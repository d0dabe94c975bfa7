"""The anti-affinity term that keeps a pod away from the blocking pods of its shape."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from topo_updater.admission.node_filters import BLOCKS_PREFIX

NO_NAMESPACE = "topo-updater-none"
"""The name of a namespace that does not exist."""
SHELVED_LABEL = "topo-updater.io/shelved"
"""On a waiting pod, it keeps every node closed. See shelver.py."""
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_Json = dict[str, Any]


def term_for(digest: str) -> _Json:
    """The term of a shape. It does nothing until some pod has the label."""
    return {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchExpressions": [{"key": BLOCKS_PREFIX + digest, "operator": "Exists"}]},
        "namespaceSelector": {},
        # The scheduler goes by the empty selector, which means every namespace. The descheduler reads only
        # this list, and evicts a running pod beside a blocking pod of these namespaces, or else of its own.
        "namespaces": [NO_NAMESPACE],
    }


def has_term_for(spec: Mapping[str, Any], digest: str) -> bool:
    """Whether a PodSpec has the term of a shape."""
    return BLOCKS_PREFIX + digest in map(_avoided_label, _required_terms(spec))


def has_any_term(spec: Mapping[str, Any]) -> bool:
    """Whether a PodSpec has the term of some shape."""
    return any(_avoided_label(term).startswith(BLOCKS_PREFIX) for term in _required_terms(spec))


def repels_shelved_pods(spec: Mapping[str, Any]) -> bool:
    """Whether a PodSpec has the term that the chart gives the replicas."""
    return SHELVED_LABEL in map(_avoided_label, _required_terms(spec))


def our_labels(labels: Mapping[str, str]) -> list[str]:
    """Those of a pod's labels that only the webhook may set."""
    return [label for label in labels if label.startswith(BLOCKS_PREFIX) or label == SHELVED_LABEL]


def patch_for(pod: Mapping[str, Any], wanted_term: _Json | None) -> list[_Json]:
    """The JSON patch after which a new pod has this term of ours and no other, and none of our labels.

    A pod may be a copy of a running one, with its labels. And the API server asks again if a later webhook
    has changed the pod, whose shape may then be another.
    """
    patch: list[_Json] = []
    for label in our_labels(pod["metadata"].get("labels") or {}):
        pointer = label.replace("~", "~0").replace("/", "~1")
        patch.append({"op": "remove", "path": f"/metadata/labels/{pointer}"})
    present = _required_terms(pod["spec"])
    terms = [term for term in present if not _avoided_label(term).startswith(BLOCKS_PREFIX)]
    if wanted_term:
        terms.append(wanted_term)
    if terms != present:
        affinity = deepcopy(pod["spec"].get("affinity") or {})
        affinity["podAntiAffinity"] = {**(affinity.get("podAntiAffinity") or {}), _REQUIRED: terms}
        patch.append({"op": "add", "path": "/spec/affinity", "value": affinity})
    return patch


def _required_terms(spec: Mapping[str, Any]) -> list[_Json]:
    anti_affinity = (spec.get("affinity") or {}).get("podAntiAffinity") or {}
    return list(anti_affinity.get(_REQUIRED) or ())


def _avoided_label(term: _Json) -> str:
    """Empty for a term that has not exactly one expression, as ours have."""
    expressions = (term.get("labelSelector") or {}).get("matchExpressions") or []
    return str(expressions[0]["key"]) if len(expressions) == 1 else ""
