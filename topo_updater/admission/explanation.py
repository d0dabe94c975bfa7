"""What `explain` says about one pod, as plain data. Its JSON form is public, so keys are only ever added."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from topo_updater.admission.admit import TOPOLOGY_AFFINITY_ERROR, Rejection, UndecidedError, admit
from topo_updater.admission.allocation_state import within
from topo_updater.admission.hints import splits_a_group
from topo_updater.admission.machine_state import MachineState, possible_machine_states
from topo_updater.admission.manifests import PodManifest
from topo_updater.admission.totals import insufficient_resources, is_plugin_resource
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import Snapshot, is_memory
from topo_updater.topology.usage import NodeUsage, zone_name

Explanation = dict[str, Any]


def explain(manifest: PodManifest, snapshot: Snapshot, rules: Rules) -> Explanation:
    about = {"kind": manifest.kind, "namespace": manifest.namespace, "name": manifest.name}
    blank = {"verdict": "unknown", "reason": "", "cause": "", "containers": [], "short": []}
    try:
        outcome = _outcome(manifest, snapshot, rules)
    except UndecidedError as error:
        outcome = {"cause": str(error)}
    return {**about, **blank, **outcome, "notes": list(_notes(manifest, snapshot))}


def _outcome(manifest: PodManifest, snapshot: Snapshot, rules: Rules) -> Explanation:
    if snapshot.allocatable is None:
        raise UndecidedError("kubelet was not reached")
    if snapshot.config is None:
        raise UndecidedError("kubelet's policy is not known")
    requests = manifest.requests
    # kubelet excludes nothing, and does not align what we placed.
    usage = compute_usage(snapshot, Rules(inference=rules.inference, list_unmanaged=False))
    wanted = set(requests.total())
    verdict = admit(requests, possible_machine_states(snapshot, usage, wanted))
    if rejection := verdict.rejection:
        machine = next(possible_machine_states(snapshot, usage, wanted))
        short = list(_short(rejection, machine, usage))
        return {
            "verdict": "refused",
            "reason": rejection.reason,
            "cause": _cause(rejection, machine, short),
            "short": short,
        }
    if found := list(insufficient_resources(requests, snapshot)):
        short = [
            _shortfall(
                None,
                lack.resource,
                lack.wanted,
                lack.free,
                lack.holders,
                1000 if lack.resource == "cpu" else 1,
            )
            for lack in found
        ]
        cause = "the requests of this node's pods would exceed its allocatable"
        return {"verdict": "refused", "reason": f"OutOf{found[0].resource}", "cause": cause, "short": short}
    containers = [
        {"name": name, "zones": [[zone_name(zone) for zone in zones] for zones in sorted(options)]}
        for name, options in verdict.zones.items()
    ]
    return {"verdict": "admitted", "containers": containers}


def _cause(rejection: Rejection, machine: MachineState, short: list[Explanation]) -> str:
    who = f"the container {rejection.container}" if rejection.container else "the pod as a whole"
    grouped = [zone for zone, group in sorted(rejection.state.memory_groups) if len(group) > 1]
    if rejection.reason != TOPOLOGY_AFFINITY_ERROR:
        cause = f"kubelet cannot give {who} what it asks for"
    elif machine.config.policy == "single-numa-node":
        cause = f"no single zone has all that {who} needs"
    else:
        cause = f"{who} cannot have each resource from the same zones, and from as few as on an empty node"
    if not any(map(is_memory, rejection.wanted)):
        return cause
    if grouped:
        names = ", ".join(map(zone_name, grouped))
        return f"{cause}. Memory of {names} is in use across zones, so none of them serves alone"
    only_memory = all(is_memory(one["resource"]) for one in short)
    if (
        only_memory
        and rejection.reason != TOPOLOGY_AFFINITY_ERROR
        and splits_a_group(rejection.state, machine.zones)
    ):
        return f"{cause}. A zone whose memory is in use on its own cannot join others"
    return cause


def _short(rejection: Rejection, machine: MachineState, usage: NodeUsage) -> Iterator[Explanation]:
    for zone in (*machine.zones, None):
        for name, wanted in sorted(rejection.wanted.items()):
            usable = rejection.state.usable(name)
            by_zone = any(machine.pools[name].size) and (
                rejection.reason == TOPOLOGY_AFFINITY_ERROR or is_memory(name)
            )
            free = usable.total() if zone is None else within(usable, (zone,))
            if free < wanted and by_zone == (zone is not None):
                holders: Counter[str] = Counter()
                for held in usage.allocations:
                    if held.resource == name and (zone is None or zone in held.zones):
                        holders[held.pod] += held.amount
                yield _shortfall(zone, name, wanted, free, holders)


def _shortfall(
    zone: int | None, resource: str, wanted: int, free: int, holders: Mapping[str, int], unit: int = 1
) -> Explanation:
    def scaled(amount: int) -> float:
        return amount / unit if amount % unit else amount // unit

    return {
        "zone": None if zone is None else zone_name(zone),
        "resource": resource,
        "needs": scaled(wanted),
        "free": scaled(free),
        "heldBy": [{"pod": pod, "amount": scaled(amount)} for pod, amount in Counter(holders).most_common()],
    }


def _notes(manifest: PodManifest, snapshot: Snapshot) -> Iterator[str]:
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
    if manifest.kind == "Pod" and any(
        (pod.namespace, pod.name) == (manifest.namespace, manifest.name) and not pod.finished
        for pod in snapshot.pods
    ):
        yield "A pod of this name already runs here. This is the verdict on a second one beside it."
    if manifest.has_claims:
        yield "DRA claims are not checked."
