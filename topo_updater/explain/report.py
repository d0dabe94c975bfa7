"""Builds the public report of `explain` on one node."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from topo_updater.admission.decision import Placement
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.pod_spec import PodManifest
from topo_updater.admission.prediction import caveats
from topo_updater.admission.totals import InsufficientResource
from topo_updater.dump.report import finding_report
from topo_updater.dump.saved import SavedSnapshot
from topo_updater.explain.advice import Choice, smallest_change
from topo_updater.explain.assessment import Assessor, Candidate
from topo_updater.explain.outputs import ChoiceV1, ExplainV1, PlacementV1, PodV1, ShortV1
from topo_updater.explain.what_if import Today, WhatIf, view_under
from topo_updater.explain.wish import wish_of
from topo_updater.parsing.cpuset import format_cpu_list
from topo_updater.parsing.text import some
from topo_updater.slots.counts import differences
from topo_updater.topology.accounting import unmanaged_hardware
from topo_updater.topology.usage import zone_name


def explain_report(
    manifests: Iterable[PodManifest], skipped: Sequence[str], seen: SavedSnapshot, what_if: WhatIf
) -> ExplainV1:
    """A prediction for each pod, as if none of the other pods were started."""
    snapshot = seen.snapshot
    config = what_if.with_topology_manager(snapshot.config) if snapshot.config else None
    empty_node_slots = {
        name: slots.empty_node for name, slots in seen.slots.items() if slots.empty_node is not None
    }
    node = Candidate(_node_view(seen, what_if), seen.cards, empty_node_slots)
    return {
        "node": snapshot.node_name,
        "policy": config.policy if config else None,
        "scope": config.scope if config else None,
        "whatIf": what_if.as_kubelet_config(),
        "pods": [
            pod_report(Assessor(manifest, wish=wish_of(manifest, None)), node, _slot_notes(manifest, seen))
            for manifest in manifests
        ],
        "skipped": list(skipped),
        "findings": [finding_report(finding) for finding in sorted(set(snapshot.findings))],
    }


def _node_view(seen: SavedSnapshot, what_if: WhatIf) -> NodeView:
    snapshot = seen.snapshot
    view = NodeView.of(snapshot, seen.rules)
    offered = snapshot.allocatable
    if not (what_if and snapshot.config and offered):
        return view
    config = replace(snapshot.config, manages_cpu=bool(offered.cpus), manages_memory=bool(offered.memory))
    # A Snapshot does not say which pods are Guaranteed.
    requested = Counter[str]()
    for pod in view.pods:
        requested.update(pod.requests)
    return view_under(what_if, view, Today(config, unmanaged_hardware(snapshot), requested))


def pod_report(assessor: Assessor, node: Candidate, notes: Iterable[str] = ()) -> PodV1:
    """Assesses the assessor's pod on a node, and gives the result in the form of the output."""
    manifest = assessor.manifest
    assessment = assessor.assess(node)
    prediction = assessment.prediction
    if blocking := some(node.blocking_pods(manifest)):
        notes = [*notes, f"The webhook has labelled the pods that are in its way here: {blocking}."]
    alignment = assessment.alignment
    wish = assessor.wish
    if wish.note and alignment and alignment.verdict == "split":
        notes = [*notes, wish.note]
    if wish.fault:
        notes = [*notes, wish.fault]
    return {
        "kind": manifest.kind,
        "namespace": manifest.namespace,
        "name": manifest.name,
        "schedulable": assessment.schedulable,
        "schedulerCause": assessment.obstacle,
        "verdict": prediction.verdict,
        "reason": prediction.reason,
        "cause": prediction.cause,
        "containers": [_placement(name, options) for name, options in prediction.placements.items()],
        "short": [shortage_report(shortage) for shortage in assessment.short],
        "replicas": manifest.replicas,
        "replicasThatFit": assessment.replicas_that_fit,
        "fitsEmptyNode": assessment.fits_when_empty,
        "smallestChange": smallest_change(assessment.advice),
        "advice": advice_report(assessment.advice),
        "zonesNeeded": dict(prediction.widths),
        "alignment": alignment.verdict if alignment else None,
        "alignmentCause": alignment.cause if alignment else "",
        "alignmentAsked": wish.alignment.value if wish.alignment else None,
        "notes": [*caveats(manifest, node.view), *notes],
    }


def advice_report(choices: Iterable[Choice]) -> list[ChoiceV1]:
    """Advice in the form of the output."""
    return [{"change": choice.change, "givesUp": choice.gives_up} for choice in choices]


def _slot_notes(manifest: PodManifest, seen: SavedSnapshot) -> Iterator[str]:
    """A warning for each slot that the pod asks for without having that slot's shape."""
    shapes = {name: slots.shape for name, slots in seen.slots.items()}
    for name, how in differences(manifest.requests, shapes, seen.snapshot).items():
        yield f"It asks for {name} and differs from that shape: {how}. A free slot says nothing about it."


def _placement(container: str, options: set[Placement]) -> PlacementV1:
    """Every set of zones that kubelet may choose. The CPUs are given only if all options have the same."""
    zone_sets = sorted({option.zones for option in options})
    cpu_sets = {option.cpus for option in options}
    return {
        "name": container,
        "zones": [list(map(zone_name, zones)) for zones in zone_sets],
        "cpus": format_cpu_list(cpu_sets.pop()) if len(cpu_sets) == 1 else "",
    }


def shortage_report(shortage: InsufficientResource) -> ShortV1:
    """A shortage in the form of the output."""

    def scaled(amount: int) -> float:
        """A whole amount stays an integer, so that it is printed as 2 and not as 2.0."""
        if amount % shortage.scale == 0:
            return amount // shortage.scale
        return amount / shortage.scale

    largest_first = sorted(shortage.holders, key=lambda pod: -shortage.holders[pod])
    return {
        "zone": None if shortage.zone is None else zone_name(shortage.zone),
        "resource": shortage.resource,
        "needs": scaled(shortage.wanted),
        "free": scaled(shortage.free),
        "heldBy": [{"pod": pod, "amount": scaled(shortage.holders[pod])} for pod in largest_first],
    }
