"""Finds the pods whose devices or CPUs span zones today, where that need not be, or would not be allowed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from topo_updater.admission.machine_state import Zones
from topo_updater.admission.prediction import Prediction
from topo_updater.explain.what_if import WhatIf
from topo_updater.fleet.holders import holdings_by_uid, place_name
from topo_updater.plan.nodes import PlanNode
from topo_updater.plan.outputs import SplitV1, WorkloadV1
from topo_updater.plan.pods import ClusterPod
from topo_updater.topology.snapshot import is_memory
from topo_updater.topology.usage import Holding


def split_rows(
    nodes: Iterable[PlanNode], what_if: WhatIf, workload_of: Callable[[ClusterPod], WorkloadV1]
) -> Iterator[SplitV1]:
    """One row for each such pod. A pod that needs several zones, and may have them, is none."""
    # Under these settings, kubelet admits exactly the pods that one zone holds.
    in_one_zone = replace(what_if, policy="single-numa-node", scope="pod")
    for node in nodes:
        holdings = holdings_by_uid(node.published)
        for pod in node.pods:
            held = _cpus_and_devices(holdings[pod.short_uid]) if pod.short_uid in holdings else {}
            if not _spans_zones(held.keys()):
                continue
            fits_one_zone = _is_admitted(node.kind.predict(pod, in_one_zone))
            is_admitted = _is_admitted(node.kind.predict(pod, what_if))
            if fits_one_zone is False and is_admitted:
                continue
            yield {
                **workload_of(pod),
                "pod": pod.name,
                "node": node.name,
                "zones": {place_name(zones): held[zones] for zones in sorted(held)},
                "fitsOneZone": fits_one_zone,
                "refused": None if is_admitted is None else not is_admitted,
            }


def _cpus_and_devices(holding: Holding) -> dict[Zones, dict[str, int]]:
    """By the zones that they sit on. A device without a topology is left out."""
    held: dict[Zones, dict[str, int]] = {(zone,): {"cpu": len(cpus)} for zone, cpus in holding.cpus.items()}
    for (resource, zones), amount in holding.amounts.items():
        if zones and not is_memory(resource):
            held.setdefault(zones, {})[resource] = amount
    return held


def _spans_zones(places: Iterable[Zones]) -> bool:
    """Whether no zone has a part in all of them. A device may sit on several zones."""
    zone_sets = [set(zones) for zones in places]
    return bool(zone_sets) and not set.intersection(*zone_sets)


def _is_admitted(prediction: Prediction | None) -> bool | None:
    if prediction is None or prediction.verdict == "unknown":
        return None
    return prediction.verdict == "admitted"
