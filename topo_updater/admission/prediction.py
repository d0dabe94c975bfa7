"""Predicts kubelet's decision on one pod and says why."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Literal

from topo_updater.admission import versions
from topo_updater.admission.budget import Budget
from topo_updater.admission.causes import cause_of, short_resources, unequal_widths
from topo_updater.admission.decision import (
    MAX_MACHINE_STATES,
    UNEXPECTED_ADMISSION_ERROR,
    AdmitResult,
    Placement,
    Rejection,
    UndecidedError,
    bounded,
)
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.pod_spec import CRITICAL_PRIORITY, PodManifest
from topo_updater.admission.topology_manager import admit
from topo_updater.admission.totals import InsufficientResource, insufficient_resources
from topo_updater.parsing.text import some
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.usage import NodeUsage, zone_name

_DEVICE_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
_NODE_IS_FULL = "the requests of this node's pods would exceed its allocatable"


@dataclass(frozen=True)
class Prediction:
    """What kubelet would do with a pod."""

    verdict: Literal["admitted", "refused", "unknown"]
    cause: str = ""
    reason: str = ""
    """As kubelet would write it into the pod's status."""
    short: Sequence[InsufficientResource] = ()
    placements: Mapping[str, set[Placement]] = field(default_factory=dict)
    rejection: Rejection | None = None
    """Where the managers refuse the pod, and not the Node's totals."""
    widths: Mapping[str, int] = field(default_factory=dict)
    """The zones that each resource needs, where the pod is refused because those numbers differ."""


def predict(manifest: PodManifest, node: NodeView, budget: Budget | None = None) -> Prediction:
    """Runs kubelet's two checks in its order: alignment to zones, and then the Node's totals."""
    if node.unknown:
        return Prediction("unknown", node.unknown)
    for_dra = requests_for_dra(manifest, node)
    try:
        requests = requests_for_kubelet(manifest.requests, node, for_dra)
        machines = bounded(node.machines(requests.total().keys()), MAX_MACHINE_STATES)
        result = admit(requests, machines, budget or Budget())
    except UndecidedError as error:
        return Prediction("unknown", str(error))
    is_admitted = result.rejection is None
    if doubt := node.doubt(requests, is_admitted):
        return Prediction("unknown", doubt)
    if rejection := result.rejection:
        short = list(short_resources(rejection, machines[0], node.usage()))
        cause = cause_of(rejection, requests, machines[0], short)
        widths = unequal_widths(rejection, machines[0])
        return Prediction("refused", cause, rejection.reason, short, rejection=rejection, widths=widths)
    prediction = _against_totals(requests, manifest.priority, node, result)
    if prediction.verdict != "admitted":
        return prediction
    # A claim that the scheduler has allocated tells nothing about another node.
    allocated_here = manifest.served_by_dra if manifest.node_name in ("", node.name) else frozenset()
    if manifest.has_claims or for_dra - allocated_here:
        return replace(prediction, verdict="unknown", cause=_unchecked_claims(node.usage()))
    if doubt := dra_doubt(node.absent_resources(requests.total()), node):
        return Prediction("unknown", doubt)
    if manifest.doubt:
        return Prediction("unknown", manifest.doubt)
    return prediction


def requests_for_kubelet(requests: PodRequests, node: NodeView, for_dra: Set[tuple[str, str]]) -> PodRequests:
    """The requests as this kubelet sees them. Raises UndecidedError."""
    if lingering := {name for _, name in for_dra if name in node.plugin_resources}:
        raise UndecidedError(f"DRA serves {some(lingering)}, but kubelet still knows its device plugin")
    requests = requests.without(for_dra)
    return requests if _reads_pod_level_resources(node) else requests.without_pod_level()


def _reads_pod_level_resources(node: NodeView) -> bool:
    return versions.READS_POD_LEVEL_RESOURCES.holds_in(node.kubelet_minor or versions.DEFAULT_MINOR)


def dra_doubt(absent: Set[str], node: NodeView) -> str:
    """Why a pod may run although the Node lacks these resources, or an empty string."""
    if absent and not node.dra.is_complete:
        return f"DRA may serve {some(absent)}, and its objects were not read"
    return ""


def requests_for_dra(manifest: PodManifest, node: NodeView) -> set[tuple[str, str]]:
    """The container and the resource of each request that kubelet does not see, since DRA serves it."""
    return served_by_dra(manifest.requests, node) | manifest.served_by_dra


def served_by_dra(requests: PodRequests, node: NodeView) -> set[tuple[str, str]]:
    """By container and resource. The scheduler turns to DRA where the Node's allocatable is absent or 0."""
    served = {name for name in node.dra.extended_resources if not (node.allocatable or {}).get(name)}
    return {
        (container.name, name)
        for container in requests.containers
        for name in container.amounts
        if name in served or name.startswith(_DEVICE_CLASS_PREFIX)
    }


def _against_totals(requests: PodRequests, priority: int, node: NodeView, result: AdmitResult) -> Prediction:
    """The second check, for a pod that the managers have admitted."""
    short = list(insufficient_resources(requests, node, node.pods, with_devices=result.defers_devices))
    if not short:
        if doubt := _doubt_about_totals(requests, node):
            return Prediction("unknown", doubt)
        return Prediction("admitted", placements=result.placements)
    if priority < CRITICAL_PRIORITY:
        return Prediction("refused", _NODE_IS_FULL, f"OutOf{short[0].resource}", short)

    # For a critical pod, kubelet makes room itself (`HandleAdmissionFailure` in `preemption`).
    knows_every_pod = node.requested == {}
    if not knows_every_pod:
        return Prediction(
            "unknown", "it is a critical pod on a full node, and the other pods' priorities were not read"
        )
    staying = [pod for pod in node.pods if pod.priority >= priority]
    if any(insufficient_resources(requests, node, staying, with_devices=result.defers_devices)):
        cause = f"{_NODE_IS_FULL}, even if kubelet evicted every pod of lower priority"
        return Prediction("refused", cause, UNEXPECTED_ADMISSION_ERROR, short)
    cause = "it is a critical pod and the node is too full, so kubelet evicts other pods to admit it"
    return Prediction("admitted", cause, short=short, placements=result.placements)


def _doubt_about_totals(requests: PodRequests, node: NodeView) -> str:
    """Why the Node may be fuller than we know, or an empty string."""
    if node.requested is None:
        return "the zones have room, but the other pods' requests were not read"
    # kubelet ends a static pod's name with the node's. A pod without a UID is one that the API server lacks.
    unmirrored = [pod.key for pod in node.pods if not pod.uid and pod.key.endswith(f"-{node.name}")]
    has_read_pods = any(pod.uid for pod in node.pods)
    if unmirrored and has_read_pods and requests.total():
        return f"the static pod {some(unmirrored)} has no mirror pod, so its requests are not known"
    return ""


def _unchecked_claims(usage: NodeUsage) -> str:
    cause = (
        "kubelet would admit it, but its DRA claims are not checked: the scheduler decides whether they fit"
    )
    free = [
        f"{amount.available} of {amount.capacity} of {driver} on {zone_name(zone.id)}"
        for zone in usage.zones
        for driver, amount in zone.dra.items()
        if amount.capacity
    ]
    return f"{cause}. Free now are {some(free, 8)}" if free else cause


def already_bound(node_name: str) -> str:
    """The caveat for a pod that exists, and so counts against itself."""
    return f"A pod of this name is already bound to {node_name}. This is the verdict on a second one like it."


def caveats(manifest: PodManifest, node: NodeView) -> Iterator[str]:
    """What else may stop the pod, and what the prediction did not check."""
    yield from manifest.notes
    if not node.is_reached:
        return
    if node.allocatable is None:
        yield "The Node was not read, so its totals are not checked."
    elif node.pods and not any(pod.uid for pod in node.pods):
        yield "The other pods' requests were not read, so the Node's totals may still refuse it."
    if unlimited := manifest.without_limit:
        yield f"The API server refuses this pod: give {', '.join(unlimited)} a limit that equals its request."
    for_dra = requests_for_dra(manifest, node)
    if for_dra:
        yield (
            f"DRA serves the request for {some({name for _, name in for_dra})}, "
            "so kubelet does not count or align it."
        )
    if manifest.requests.has_lost_its_class and _reads_pod_level_resources(node):
        yield "An empty spec.resources makes the pod BestEffort, so it gets no exclusive CPUs. Remove it."
    if manifest.requests.pod_level and not node.kubelet_minor:
        yield "kubelet's version is not known. Before 1.34 it ignores pod-level resources."
    running = {pod.key for pod in node.pods}
    if manifest.kind == "Pod" and f"{manifest.namespace}/{manifest.name}" in running:
        yield already_bound(node.name)
    if manifest.has_claims:
        yield "kubelet does not align the devices of DRA claims with the pod's CPUs."
