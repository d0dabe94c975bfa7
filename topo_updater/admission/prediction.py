"""Predicts kubelet's decision on one pod against a Snapshot, and says why."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from topo_updater.admission.admit import TOPOLOGY_AFFINITY_ERROR, Rejection, UndecidedError, admit
from topo_updater.admission.allocation_state import within
from topo_updater.admission.hints import splits_a_group
from topo_updater.admission.machine_state import MachineState, Zones, possible_machine_states
from topo_updater.admission.manifests import PodManifest
from topo_updater.admission.totals import InsufficientResource, insufficient_resources, is_plugin_resource
from topo_updater.findings import Kind
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import Snapshot, is_memory
from topo_updater.topology.usage import NodeUsage, zone_name


@dataclass(frozen=True)
class Prediction:
    """What kubelet would do with a pod."""

    verdict: Literal["admitted", "refused", "unknown"]
    cause: str = ""
    reason: str = ""
    """As kubelet would write it into the pod's status."""
    short: Sequence[InsufficientResource] = ()
    zones: Mapping[str, set[Zones]] = field(default_factory=dict)


def predict(requests: PodRequests, snapshot: Snapshot, rules: Rules) -> Prediction:
    """Runs kubelet's two checks in its order: alignment to zones, and then the Node's totals."""
    if snapshot.allocatable is None:
        return Prediction("unknown", "kubelet was not reached")
    if snapshot.config is None:
        return Prediction("unknown", "kubelet's policy is not known")
    for finding in snapshot.findings:
        if finding.kind is Kind.KUBELET_CONFIG_UNCERTAIN:
            return Prediction("unknown", finding.message)
    # kubelet excludes nothing, and does not align what we placed.
    usage = compute_usage(snapshot, Rules(inference=rules.inference, list_unmanaged=False))
    try:
        result = admit(requests, possible_machine_states(snapshot, usage, set(requests.total())))
    except UndecidedError as error:
        return Prediction("unknown", str(error))
    if rejection := result.rejection:
        machine = next(possible_machine_states(snapshot, usage, set(requests.total())))
        short = list(_short(rejection, machine, usage))
        return Prediction("refused", _cause(rejection, machine, short), rejection.reason, short)
    if short := list(insufficient_resources(requests, snapshot)):
        cause = "the requests of this node's pods would exceed its allocatable"
        return Prediction("refused", cause, f"OutOf{short[0].resource}", short)
    return Prediction("admitted", zones=result.zones)


def _cause(rejection: Rejection, machine: MachineState, short: list[InsufficientResource]) -> str:
    who = f"the container {rejection.container}" if rejection.container else "the pod as a whole"
    is_unaligned = rejection.reason == TOPOLOGY_AFFINITY_ERROR
    if not is_unaligned:
        cause = f"kubelet cannot give {who} what it asks for"
    elif machine.config.policy == "single-numa-node":
        cause = f"no single zone has all that {who} needs"
    else:
        cause = f"{who} cannot have each resource from the same zones, and from as few as on an empty node"
    if not any(map(is_memory, rejection.wanted)):
        return cause
    if grouped := [
        zone_name(zone) for zone, group in sorted(rejection.state.memory_groups) if len(group) > 1
    ]:
        return f"{cause}. Memory of {', '.join(grouped)} is in use across zones, so none of them serves alone"
    only_memory = all(is_memory(one.resource) for one in short)
    if only_memory and not is_unaligned and splits_a_group(rejection.state, machine.zones):
        return f"{cause}. A zone whose memory is in use on its own cannot join others"
    return cause


def _short(rejection: Rejection, machine: MachineState, usage: NodeUsage) -> Iterator[InsufficientResource]:
    is_unaligned = rejection.reason == TOPOLOGY_AFFINITY_ERROR
    for zone in (*machine.zones, None):
        for name, wanted in sorted(rejection.wanted.items()):
            usable = rejection.state.usable(name)
            by_zone = any(machine.pools[name].size) and (is_unaligned or is_memory(name))
            free = usable.total() if zone is None else within(usable, (zone,))
            if free < wanted and by_zone == (zone is not None):
                holders: Counter[str] = Counter()
                for held in usage.allocations:
                    if held.resource == name and (zone is None or zone in held.zones):
                        holders[held.pod] += held.amount
                yield InsufficientResource(name, wanted, free, holders, zone)


def caveats(manifest: PodManifest, snapshot: Snapshot) -> Iterator[str]:
    """What else may stop the pod, and what the prediction did not check."""
    if snapshot.allocatable is None:
        return
    if snapshot.node_allocatable is None:
        yield "The Node was not read, so its totals are not checked."
    elif snapshot.pods and not any(pod.uid for pod in snapshot.pods):
        yield "The other pods' requests were not read, so the Node's totals may still refuse it."
    if unlimited := manifest.without_limit:
        yield f"The API server refuses this pod: give {', '.join(unlimited)} a limit that equals its request."
    for name in sorted(manifest.requests.total()):
        known = name in (snapshot.node_allocatable or ()) or is_plugin_resource(name, snapshot)
        if "/" in name and not known:
            yield f"This node has no {name}. kubelet ignores that, but the default scheduler does not."
    running = {pod.key for pod in snapshot.pods if not pod.finished}
    if manifest.kind == "Pod" and f"{manifest.namespace}/{manifest.name}" in running:
        yield "A pod of this name already runs here. This is the verdict on a second one beside it."
    if manifest.has_claims:
        yield "DRA claims are not checked."
