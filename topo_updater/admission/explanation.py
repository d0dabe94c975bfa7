"""What `explain` says about one pod, as plain data. Its JSON form is public, so keys are only ever added."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from topo_updater.admission.fit import UNALIGNED, Refusal, UndecidedError, judge
from topo_updater.admission.hints import splits_a_group
from topo_updater.admission.manifests import Candidate
from topo_updater.admission.stock import within
from topo_updater.admission.supply import Supply, possible_supplies
from topo_updater.admission.totals import is_plugin_resource, lacks
from topo_updater.topology.accounting import account
from topo_updater.topology.ledger import Ledger, zone_name
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import Snapshot, is_memory

Explanation = dict[str, Any]


def explain(candidate: Candidate, snapshot: Snapshot, rules: Rules) -> Explanation:
    about = {"kind": candidate.kind, "namespace": candidate.namespace, "name": candidate.name}
    blank = {"verdict": "unknown", "reason": "", "cause": "", "containers": [], "short": []}
    try:
        outcome = _outcome(candidate, snapshot, rules)
    except UndecidedError as error:
        outcome = {"cause": str(error)}
    return {**about, **blank, **outcome, "notes": list(_notes(candidate, snapshot))}


def _outcome(candidate: Candidate, snapshot: Snapshot, rules: Rules) -> Explanation:
    if snapshot.allocatable is None:
        raise UndecidedError("kubelet was not reached")
    if snapshot.config is None:
        raise UndecidedError("kubelet's policy is not known")
    demand = candidate.demand
    # kubelet excludes nothing, and does not align what we placed.
    ledger = account(snapshot, Rules(inference=rules.inference, list_unmanaged=False))
    wanted = set(demand.total())
    verdict = judge(demand, possible_supplies(snapshot, ledger, wanted))
    if refusal := verdict.refusal:
        supply = next(possible_supplies(snapshot, ledger, wanted))
        short = list(_short(refusal, supply, ledger))
        return {
            "verdict": "refused",
            "reason": refusal.reason,
            "cause": _cause(refusal, supply, short),
            "short": short,
        }
    if found := list(lacks(demand, snapshot)):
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


def _cause(refusal: Refusal, supply: Supply, short: list[Explanation]) -> str:
    who = f"the container {refusal.container}" if refusal.container else "the pod as a whole"
    grouped = [zone for zone, group in sorted(refusal.stock.memory_groups) if len(group) > 1]
    if refusal.reason != UNALIGNED:
        cause = f"kubelet cannot give {who} what it asks for"
    elif supply.config.policy == "single-numa-node":
        cause = f"no single zone has all that {who} needs"
    else:
        cause = f"{who} cannot have each resource from the same zones, and from as few as on an empty node"
    if not any(map(is_memory, refusal.wanted)):
        return cause
    if grouped:
        names = ", ".join(map(zone_name, grouped))
        return f"{cause}. Memory of {names} is in use across zones, so none of them serves alone"
    only_memory = all(is_memory(one["resource"]) for one in short)
    if only_memory and refusal.reason != UNALIGNED and splits_a_group(refusal.stock, supply.zones):
        return f"{cause}. A zone whose memory is in use on its own cannot join others"
    return cause


def _short(refusal: Refusal, supply: Supply, ledger: Ledger) -> Iterator[Explanation]:
    for zone in (*supply.zones, None):
        for name, wanted in sorted(refusal.wanted.items()):
            usable = refusal.stock.usable(name)
            by_zone = any(supply.pools[name].size) and (refusal.reason == UNALIGNED or is_memory(name))
            free = usable.total() if zone is None else within(usable, (zone,))
            if free < wanted and by_zone == (zone is not None):
                holders: Counter[str] = Counter()
                for held in ledger.holdings:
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


def _notes(candidate: Candidate, snapshot: Snapshot) -> Iterator[str]:
    if snapshot.allocatable is None:
        return
    if snapshot.node_allocatable is None:
        yield "The Node was not read, so its totals are not checked."
    elif snapshot.pods and not any(pod.uid for pod in snapshot.pods):
        yield "The other pods' requests were not read, so the Node's totals may still refuse it."
    if unlimited := candidate.without_limit:
        yield f"The API server refuses this pod: give {', '.join(unlimited)} a limit that equals its request."
    for name in sorted(candidate.demand.total()):
        known = name in (snapshot.node_allocatable or ()) or is_plugin_resource(name, snapshot)
        if "/" in name and not known:
            yield f"This node has no {name}. kubelet ignores that, but the default scheduler does not."
    if candidate.kind == "Pod" and any(
        (pod.namespace, pod.name) == (candidate.namespace, candidate.name) and not pod.finished
        for pod in snapshot.pods
    ):
        yield "A pod of this name already runs here. This is the verdict on a second one beside it."
    if candidate.has_claims:
        yield "DRA claims are not checked."
