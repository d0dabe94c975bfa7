"""Predicts whether kubelet would align a pod that it admits, or split it. alignment.py defines the words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from topo_updater.admission.budget import Budget
from topo_updater.admission.causes import cause_of, short_resources
from topo_updater.admission.decision import MAX_MACHINE_STATES, UndecidedError, bounded
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.managers import managed
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.pod_spec import PodManifest
from topo_updater.admission.prediction import Prediction, requests_for_dra, requests_for_kubelet
from topo_updater.admission.topology_manager import admit
from topo_updater.parsing.text import some
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.snapshot import STRICT_POLICIES, is_memory


class AlignmentPrediction(NamedTuple):
    """What becomes of an admitted pod."""

    verdict: Literal["aligned", "split", "neither", "unknown"]
    cause: str = ""
    as_refusal: Prediction = Prediction("admitted")
    """For a split, this is what `restricted` would say."""


def needing_alignment(manifest: PodManifest) -> PodManifest:
    """The same pod, for the questions in which a split counts as a refusal."""
    return replace(manifest, requests=replace(manifest.requests, must_be_aligned=True))


def predict_alignment(manifest: PodManifest, node: NodeView, plain: Prediction) -> AlignmentPrediction | None:
    """`plain` is kubelet's decision. A pod that is not admitted, or takes nothing by zone, gets None."""
    if plain.verdict != "admitted":
        return None
    # A container has zones only if its hint is preferred, which settles most pods with no further work.
    if all(option.zones for options in plain.placements.values() for option in options):
        return AlignmentPrediction("aligned")
    try:
        requests, machines = _question(manifest, node)
        machine = machines[0]
        if not _takes_from_zones(requests, machine):
            return None
        if machine.config.policy == "none":
            return AlignmentPrediction("neither", "kubelet aligns nothing under the policy none")
        if machine.config.policy in STRICT_POLICIES:
            return AlignmentPrediction("aligned")
        rejection = admit(requests, machines, Budget()).rejection
        if not rejection:
            return AlignmentPrediction("aligned")
        if not _aligns_when_empty(requests, machines):
            return AlignmentPrediction("neither", "even the empty node would not align it")
    except UndecidedError as error:
        return AlignmentPrediction("unknown", str(error))
    short = list(short_resources(rejection, machine, node.usage()))
    cause = cause_of(rejection, requests, machine, short)
    refusal = Prediction("refused", cause, rejection.reason, short, rejection=rejection)
    lacking = some({shortage.resource for shortage in short})
    return AlignmentPrediction("split", f"{cause}. Short: {lacking}" if lacking else cause, refusal)


def aligns_when_empty(manifest: PodManifest, node: NodeView) -> bool:
    """Whether the node is under `best-effort`, and is certain to align the pod once it is empty."""
    if node.unknown:
        return False
    try:
        requests, machines = _question(manifest, node)
        return machines[0].config.policy == "best-effort" and _aligns_when_empty(requests, machines)
    except UndecidedError:
        return False


def _question(manifest: PodManifest, node: NodeView) -> tuple[PodRequests, list[MachineState]]:
    requests = needing_alignment(manifest).requests
    requests = requests_for_kubelet(requests, node, requests_for_dra(manifest, node))
    return requests, bounded(node.machines(requests.total().keys()), MAX_MACHINE_STATES)


def _aligns_when_empty(requests: PodRequests, machines: Sequence[MachineState]) -> bool:
    return not admit(requests, [machine.emptied() for machine in machines], Budget()).rejection


def _takes_from_zones(requests: PodRequests, machine: MachineState) -> bool:
    """Whether a manager gives the pod something that sits on a zone."""
    is_passed_over = bool(requests.pod_level) and not machine.config.pod_level_managers
    may_pin = requests.guaranteed and not is_passed_over
    taken = set(managed(requests.pod_level, machine, pinned=may_pin))
    for container in requests.containers:
        taken.update(managed(container.amounts, machine, pinned=may_pin and container.guaranteed))
    return any(is_memory(name) or machine.pools[name].has_topology for name in taken)
