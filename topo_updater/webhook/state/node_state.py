"""One node at one moment, and what the model of admission says about it."""

from collections import Counter
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from topo_updater.admission import versions
from topo_updater.admission.allocation_state import AllocationState
from topo_updater.admission.budget import Budget
from topo_updater.admission.decision import MAX_MACHINE_STATES, Rejection, UndecidedError, bounded
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.node_filters import NodeFilters
from topo_updater.admission.release import released
from topo_updater.admission.repetition import admit_repeatedly
from topo_updater.admission.shape import Shape
from topo_updater.admission.topology_manager import admit
from topo_updater.parsing.text import some
from topo_updater.topology.requests import ContainerRequests, PodRequests
from topo_updater.webhook.state.pod import WatchedNode, WatchedObject, WatchedPod


class Blockers(NamedTuple):
    """The result of one search for a shape's blocking pods, as short UIDs."""

    labelled: tuple[str, ...]
    """The pods that had the label then, which the search prefers."""
    found: tuple[str, ...] | None
    """None if the model cannot tell."""


@dataclass(slots=True)
class Answers:
    """What the model has said about a node. It holds until the Node, its object or a holder changes."""

    refusals: dict[Shape, bool] = field(default_factory=dict)
    blockers: dict[Shape, Blockers] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class NodeState:
    """A node whose object the model can use. Each change gives a new state."""

    name: str
    watched: WatchedNode
    published: WatchedObject
    pods: Mapping[str, WatchedPod]
    """By short UID, those that are bound here and have not finished."""
    released_uids: Set[str]
    """Pods that the object has shown earlier, and shows no longer."""
    recorded_at: float
    """When we first saw the record of the pods in flight."""
    answers: Answers
    _machines: dict[frozenset[str], list[MachineState]] = field(default_factory=dict)

    def taken_by(self, shape: Shape) -> list[ContainerRequests]:
        """What a pod of this shape takes from the zones here."""
        assert self.published.kind
        return self.published.kind.taken_by(shape, self.watched.node.kubelet_minor)

    def machines(self, requests: PodRequests) -> list[MachineState]:
        """The states that kubelet's managers may be in. Raises UndecidedError."""
        wanted = frozenset(requests.total())
        if wanted not in self._machines:
            node = self.watched.node
            topology = self.published.topology
            if excluded := wanted & topology.listed("excludedResources"):
                raise UndecidedError(f"the config keeps {some(excluded)} out of the node's object")
            states = topology.machines(node.capacity, node.kubelet_minor, wanted)
            self._machines[wanted] = bounded(states, MAX_MACHINE_STATES)
        return self._machines[wanted]

    def rejection(
        self, requests: PodRequests, ended: Collection[str] = (), budget: Budget | None = None
    ) -> Rejection | None:
        """Why kubelet refuses the pod once the `ended` holders are gone, or None. Raises UndecidedError."""
        machines = self.machines(requests)
        if ended:
            holdings = [self.published.holdings[uid] for uid in ended]
            machines = [released(machine, holdings) for machine in machines]
        return admit(self._as_kubelet_sees(requests), machines, budget or Budget()).rejection

    def refuses(self, shape: Shape) -> bool:
        """Whether kubelet is certain to refuse the shape now."""
        refusals = self.answers.refusals
        if shape not in refusals:
            try:
                refusals[shape] = self.rejection(shape.requests) is not None
            except UndecidedError:
                refusals[shape] = False
        return refusals[shape]

    def refuses_without(self, shape: Shape, ended: Collection[str]) -> bool:
        """Whether kubelet is certain to refuse the shape once these holders are gone."""
        if not ended:
            return self.refuses(shape)
        try:
            return self.rejection(shape.requests, ended) is not None
        except UndecidedError:
            return False

    def admits_in_a_row(self, shape: Shape, count: int) -> bool:
        """Whether kubelet is certain to admit so many pods of the shape."""
        requests = self._as_kubelet_sees(shape.requests)
        try:
            machines = self.machines(requests)
        except UndecidedError:
            return False
        budget = Budget()
        for machine in machines:
            repetition = admit_repeatedly(requests, machine, {AllocationState.of(machine)}, count, budget)
            if repetition.admitted < count:
                return False
        return True

    def totals_take(self, requests: PodRequests) -> bool:
        """Whether the scheduler finds room for these requests in the Node's allocatable."""
        unrequested = self._unrequested
        return all(amount <= unrequested[name] for name, amount in {**requests.total(), "pods": 1}.items())

    def allocatable_takes(self, requests: PodRequests) -> bool:
        """Whether the scheduler would find room if the node had no pod."""
        return all(amount <= self._allocatable[name] for name, amount in requests.total().items())

    def is_open_to(self, pod: WatchedPod) -> bool:
        """Whether the totals, the labels and the taints let the scheduler choose this node for the pod."""
        assert pod.waiting
        return self.totals_take(pod.requests) and self.passes(pod.waiting.filters)

    def has_room_for(self, pod: WatchedPod) -> bool:
        """Whether the node is open to a waiting pod, and kubelet is not certain to refuse it."""
        return self.is_open_to(pod) and not self.refuses(pod.shape)

    def passes(self, filters: NodeFilters) -> bool:
        """Whether the node's labels and taints let a pod in."""
        node = self.watched.node
        if self.watched.is_cordoned:
            return False
        return filters.selects(self.name, node.labels) and all(map(filters.tolerates, node.taints))

    def terminating_holders(self) -> list[str]:
        """The pods whose holdings may be free at any moment."""
        return [uid for uid in self.published.holdings if uid in self.pods and self.pods[uid].terminating]

    @cached_property
    def _allocatable(self) -> Counter[str]:
        node = self.watched.node
        return Counter({**node.allocatable, "cpu": node.millicpus})

    @cached_property
    def _unrequested(self) -> Counter[str]:
        unrequested = self._allocatable.copy()
        unrequested["pods"] -= len(self.pods)
        for pod in self.pods.values():
            unrequested.subtract(pod.requests.total())
        return unrequested

    def _as_kubelet_sees(self, requests: PodRequests) -> PodRequests:
        minor = self.watched.node.kubelet_minor or versions.DEFAULT_MINOR
        return (
            requests if versions.READS_POD_LEVEL_RESOURCES.holds_in(minor) else requests.without_pod_level()
        )
