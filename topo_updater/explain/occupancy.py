"""A node as it will be once some pods have ended or come."""

from collections.abc import Collection, Set
from dataclasses import replace
from functools import cache

from topo_updater.admission.budget import COUNTING_STEPS, Budget
from topo_updater.admission.decision import MAX_MACHINE_STATES, bounded
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.release import released
from topo_updater.admission.repetition import machines_with
from topo_updater.cluster.objects import ApiPod
from topo_updater.explain.assessment import Candidate
from topo_updater.fleet.holders import holdings_by_uid
from topo_updater.fleet.node import FleetNode


def without_pods(node: Candidate, fleet_node: FleetNode, ended: Collection[str]) -> Candidate:
    """The node once the pods with these short UIDs have ended. The webhook then takes its labels off."""
    holdings = holdings_by_uid(fleet_node)
    freed = [holdings[uid] for uid in ended if uid in holdings]
    keys = {pod.key for pod in fleet_node.unfinished_pods if pod.short_uid in ended}
    view = replace(
        node.view,
        machines=lambda wanted: [released(machine, freed) for machine in node.view.machines(wanted)],
        pods=[pod for pod in node.view.pods if pod.key not in keys],
    )
    return replace(node, view=view, labelled_pods=(), labels_of_daemon=frozenset())


def with_pod(node: Candidate, pod: ApiPod) -> Candidate:
    """The node once kubelet has admitted this pod."""

    @cache
    def machines(wanted: frozenset[str]) -> list[MachineState]:
        following = (
            after
            for machine in node.view.machines(wanted | pod.requests.keys())
            for after in machines_with(
                machine, [pod.by_container], Budget(COUNTING_STEPS), for_alignment=True
            )
        )
        return bounded(following, MAX_MACHINE_STATES)

    def machines_for(wanted: Set[str]) -> list[MachineState]:
        return machines(frozenset(wanted))

    return replace(node, view=replace(node.view, machines=machines_for, pods=[*node.view.pods, pod]))
