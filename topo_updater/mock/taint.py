"""What a startup taint waits for, and which pods it keeps off the node."""

from collections.abc import Mapping
from typing import Any

from topo_updater.mock.config import StartupTaint
from topo_updater.mock.desired import DesiredResource


def missing_resources(
    taint: StartupTaint,
    resources: Mapping[str, DesiredResource],
    labels: Mapping[str, str],
    allocatable: Mapping[str, int],
) -> list[str]:
    """Each with its reason, where one is known."""
    expected = {one.name: "" for one in taint.also_expect if one.selects(labels)}
    expected |= {
        name: desired.why for name, desired in resources.items() if desired.expected or name in expected
    }
    return [
        f"{name} ({why})" if why else name
        for name, why in sorted(expected.items())
        if not allocatable.get(name)
    ]


def tolerates(pod_spec: Mapping[str, Any], taint: Mapping[str, str]) -> bool:
    return taint.get("effect") == "PreferNoSchedule" or any(
        (one.get("key") or taint["key"]) == taint["key"]
        and (one.get("effect") or taint.get("effect")) == taint.get("effect")
        and (one.get("operator") == "Exists" or one.get("value", "") == taint.get("value", ""))
        for one in pod_spec.get("tolerations") or ()
    )


def runs_on(pod_spec: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    """By its nodeSelector and required node affinity. Gt, Lt and matchFields count as met."""
    affinity = (pod_spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get(
        "nodeSelectorTerms"
    ) or [{}]
    return (pod_spec.get("nodeSelector") or {}).items() <= labels.items() and any(
        all(_is_met(rule, labels) for rule in term.get("matchExpressions") or ()) for term in terms
    )


def _is_met(rule: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    exists, listed = rule["key"] in labels, labels.get(rule["key"]) in (rule.get("values") or ())
    return {"In": listed, "NotIn": not listed, "Exists": exists, "DoesNotExist": not exists}.get(
        rule["operator"], True
    )
