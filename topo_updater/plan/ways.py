"""Compares the ways to align a cluster's pods, and recommends one.

A strict policy is never the recommendation. With the webhook it aligns no pod that `required` does not, and
it turns each failure of the webhook into a failed pod. No way that is recommended needs a change to a pod.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from topo_updater.admission.machine_state import MachineState
from topo_updater.explain.what_if import WhatIf
from topo_updater.fleet.holders import has_holdings
from topo_updater.parsing.text import some
from topo_updater.plan.nodes import PlanNode
from topo_updater.plan.outputs import RecommendationV1, SplitV1, Way, WayV1, WorkloadV1
from topo_updater.plan.replay import Outcome, Replay
from topo_updater.topology.cpus import FULL_PCPUS_ONLY
from topo_updater.topology.snapshot import STRICT_POLICIES, Policy

COMPARED_POLICIES: tuple[Policy, ...] = ("best-effort", "restricted", "single-numa-node")
_WORKLOADS_NAMED = 3
_FOR_REQUIRED = (
    "These nodes have a strict policy today, and this way keeps their pods aligned too. "
    "While the webhook is down, a pod that lacks aligned room then runs split and does not fail."
)


def way_rows(
    nodes: Sequence[PlanNode],
    what_if: WhatIf,
    split_today: Sequence[SplitV1],
    shut_out: Mapping[Policy, list[WorkloadV1]],
) -> list[WayV1]:
    """One row for each way. There are no rows if nothing can be predicted on any node."""
    usable = _usable(nodes, what_if)
    if not usable:
        return []

    def row(way: Way, policy: Policy, outcome: Outcome | None) -> WayV1:
        return {
            "way": way,
            "policy": policy,
            "webhook": way not in ("none", "best-effort"),
            "splitPods": outcome.split if outcome else None,
            "podsNotRunning": outcome.not_running if outcome else None,
            "shutOut": shut_out.get(policy, []),
        }

    # Under `none` kubelet takes any free devices, so only the pods that run under it show the result.
    shows_none = all(_policy_today(node) == "none" and has_holdings(node.published) for node in usable)
    today = Outcome(sum(bool(pod["fitsOneZone"]) for pod in split_today), 0) if shows_none else None
    replay = Replay(usable, what_if)
    alone, preferred = replay.alone_and_preferred()
    return [
        row("none", "none", today),
        row("best-effort", "best-effort", alone),
        row("preferred", "best-effort", preferred),
        row("required", "best-effort", replay.required("best-effort")),
        row("restricted", "restricted", replay.required("restricted")),
        row("single-numa-node", "single-numa-node", replay.required("single-numa-node")),
    ]


def recommendation(nodes: Sequence[PlanNode], what_if: WhatIf, rows: Sequence[WayV1]) -> RecommendationV1:
    """The way to take, with the reasons as whole sentences."""
    usable = _usable(nodes, what_if)
    if not usable:
        return {"way": "unknown", "reasons": ["No node has an object that can be used."]}
    machines = [_machine(node, what_if) for node in {node.kind: node for node in usable}.values()]
    if not any(map(_has_something_to_align, machines)):
        reason = (
            "No node that was read has several zones and a resource that kubelet aligns. That takes devices "
            "whose plugin gives their zones, the CPU manager's policy static, or the memory manager's Static."
        )
        return {"way": "none" if len(usable) == len(nodes) else "unknown", "reasons": [reason]}
    by_way = {row["way"]: row for row in rows}
    is_strict_today = all(_policy_today(node) in STRICT_POLICIES for node in usable)
    reasons = [_FOR_REQUIRED] if is_strict_today else list(_for_preferred(by_way))
    reasons += _against_strict_policies(by_way)
    reasons += _remaining_refusals(machines)
    return {"way": "required" if is_strict_today else "preferred", "reasons": reasons}


def _usable(nodes: Sequence[PlanNode], what_if: WhatIf) -> list[PlanNode]:
    return [node for node in nodes if not node.kind.bare(what_if).view.unknown]


def _policy_today(node: PlanNode) -> Policy:
    topology = node.published.topology
    assert topology and topology.config
    return topology.config.policy


def _machine(node: PlanNode, what_if: WhatIf) -> MachineState:
    """One state of the bare node, with all that its managers hand out."""
    view = node.kind.bare(replace(what_if, policy="best-effort")).view
    return next(iter(view.machines({"cpu", "memory", *view.plugin_resources})))


def _has_something_to_align(machine: MachineState) -> bool:
    return len(machine.zones) > 1 and any(pool.has_topology for pool in machine.pools.values())


def _for_preferred(by_way: Mapping[Way, WayV1]) -> Iterator[str]:
    yield "A pod goes to a node that aligns it if there is one, and never waits for alignment."
    if by_way["preferred"]["splitPods"]:
        yield (
            "Some pods would still run split. Give the label topo-updater.io/alignment=required to those "
            "that should wait instead."
        )


def _against_strict_policies(by_way: Mapping[Way, WayV1]) -> Iterator[str]:
    admitted_nowhere = by_way["best-effort"]["shutOut"]
    policies_by_names: dict[str, list[str]] = {}
    for row in by_way.values():
        titles = [
            f"{workload['kind']} {workload['namespace']}/{workload['name']}"
            for workload in row["shutOut"]
            if workload not in admitted_nowhere
        ]
        if titles:
            policies_by_names.setdefault(some(titles, _WORKLOADS_NAMED), []).append(row["policy"])
    for names, policies in policies_by_names.items():
        yield f"{names} can run unchanged under best-effort, and not under {' or '.join(policies)}."


def _remaining_refusals(machines: Sequence[MachineState]) -> Iterator[str]:
    causes = []
    if any("memory" in machine.pools for machine in machines):
        causes.append("the memory manager")
    if any("cpu" in machine.pools and FULL_PCPUS_ONLY in machine.config.options for machine in machines):
        causes.append(f"the option {FULL_PCPUS_ONLY}")
    if causes:
        yield (
            f"With {' and '.join(causes)}, kubelet can refuse a pod under best-effort too. "
            "The webhook makes such a pod wait."
        )
