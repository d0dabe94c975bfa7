"""Admits pods one after the other. Where kubelet has a free choice, the worst one counts."""

from collections.abc import Iterable, Set
from dataclasses import replace
from typing import NamedTuple

from topo_updater.admission.alignment import refusing_a_split
from topo_updater.admission.allocation_state import AllocationState
from topo_updater.admission.budget import Budget
from topo_updater.admission.decision import Rejection, UndecidedError, bounded
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.managers import managed
from topo_updater.admission.topology_manager import Admission
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.snapshot import STRICT_POLICIES

MAX_STATES = 16
"""Followed at a time. Two zones have a few at most, and eight may have thousands."""


class Repetition(NamedTuple):
    """How many equal pods kubelet's managers are certain to admit, and what stops the next."""

    admitted: int
    stop: Rejection | UndecidedError | None = None
    """None if they admit as many as were asked for."""


def states_with(
    machine: MachineState, bound: Iterable[PodRequests], budget: Budget, *, for_alignment: bool = False
) -> set[AllocationState]:
    """The states that may follow once kubelet has decided on these pods. Raises UndecidedError.

    `for_alignment` says that a later pod must be aligned, so that the zones matter under `best-effort` too.
    """
    varied = _varied(refusing_a_split(machine) if for_alignment else machine, pins_memory=True)
    states = {AllocationState.of(machine)}
    for requests in bound:
        admission = Admission(requests, machine, budget, varied)
        next_states = set()
        for state in states:
            for outcome in admission.states_after(state):
                # A refused pod leaves the node as it was.
                next_states.add(state if isinstance(outcome, Rejection) else outcome)
        states = set(bounded(next_states, MAX_STATES))
    return states


def machines_with(
    machine: MachineState, bound: Iterable[PodRequests], budget: Budget, *, for_alignment: bool = False
) -> list[MachineState]:
    """`states_with`, with each state as a machine. Raises UndecidedError."""
    machines = []
    for state in states_with(machine, bound, budget, for_alignment=for_alignment):
        pools = {name: replace(pool, free=state.free(name)) for name, pool in machine.pools.items()}
        machines.append(
            replace(machine, pools=pools, memory_groups=state.memory_groups, free_cpus=state.free_cpus)
        )
    return machines


def admit_repeatedly(
    requests: PodRequests, machine: MachineState, states: Set[AllocationState], most: int, budget: Budget
) -> Repetition:
    """Counts up to `most` pods, starting from any of the states. A refusal in any state ends the count."""
    if requests.must_be_aligned:
        machine = refusing_a_split(machine)
    varied = _varied(machine, pins_memory=requests.guaranteed)
    if _counting_cpus_is_enough(requests, machine, varied):
        machine = replace(machine, cpu_topology=None)
    admitted = 0
    try:
        admission = Admission(requests, machine, budget, varied)
        while admitted < most:
            if len(states) > MAX_STATES:
                raise UndecidedError("kubelet has too many ways to place them to follow all")
            outcomes = [outcome for state in states for outcome in admission.states_after(state)]
            rejections = [outcome for outcome in outcomes if isinstance(outcome, Rejection)]
            if rejections:
                return Repetition(admitted, min(rejections, key=lambda rejection: rejection.state.sort_key()))
            next_states = {outcome for outcome in outcomes if isinstance(outcome, AllocationState)}
            if next_states == states:  # the managers give such a pod nothing, so they admit any number
                break
            states = next_states
            admitted += 1
    except UndecidedError as error:
        return Repetition(admitted, error)
    return Repetition(most)


def _varied(machine: MachineState, *, pins_memory: bool) -> set[str]:
    """The resources whose zones can decide on a later pod.

    Under `best-effort`, only memory refuses a pod by zone, but every resource has a say in that zone.
    """
    policy = machine.config.policy
    memory_can_refuse = policy == "best-effort" and pins_memory and "memory" in machine.pools
    if policy in STRICT_POLICIES or memory_can_refuse:
        return set(machine.pools)
    return set()


def _counting_cpus_is_enough(requests: PodRequests, machine: MachineState, varied: Set[str]) -> bool:
    """Whether it makes no difference which CPUs kubelet takes. Picking them is the slowest step.

    It does under a policy option, after an init container with CPUs of its own, and where a container's CPUs
    may come from several zones and a later pod can tell.
    """
    if machine.config.options:
        return False
    for container in requests.containers:
        if container.role == "init" and "cpu" in managed(container.amounts, machine, pinned=True):
            return False
    return machine.config.policy == "single-numa-node" or not varied
