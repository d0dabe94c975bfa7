"""One node at one moment, and what the model of admission says about it."""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace

from topo_updater.admission import versions
from topo_updater.admission.allocation_state import AllocationState
from topo_updater.admission.any_order import admits_in_any_order
from topo_updater.admission.budget import Budget
from topo_updater.admission.decision import (
    MAX_MACHINE_STATES,
    TOPOLOGY_AFFINITY_ERROR,
    Rejection,
    UndecidedError,
    bounded,
)
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.node_kind import NodeKind
from topo_updater.admission.release import released
from topo_updater.admission.repetition import admit_repeatedly, machines_with
from topo_updater.admission.shape import Shape
from topo_updater.admission.topology_manager import admit
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.parsing.text import some
from topo_updater.topology.requests import ContainerRequests, PodRequests
from topo_updater.webhook.state.answers import Answers
from topo_updater.webhook.state.node_totals import NodeTotals
from topo_updater.webhook.state.pod import WatchedPod


@dataclass(frozen=True, eq=False)
class NodeState(NodeTotals):
    """A node with an object that the model can use. Each change gives a new state."""

    published: PublishedObject
    kind: NodeKind
    answers: Answers
    _machines: dict[frozenset[str], list[MachineState]] = field(default_factory=dict)

    def taken_by(self, shape: Shape) -> list[ContainerRequests]:
        """What a pod of this shape takes from the zones here."""
        return self.kind.taken_by(shape, self.node.kubelet_minor)

    def machines(self, wanted: Iterable[str]) -> list[MachineState]:
        """The states that kubelet's managers may be in, for these resources. Raises UndecidedError."""
        wanted = frozenset(wanted)
        if wanted not in self._machines:
            topology = self.published.topology
            if excluded := wanted & topology.listed("excludedResources"):
                raise UndecidedError(f"the config keeps {some(excluded)} out of the node's object")
            states = topology.machines(self.node.capacity, self.node.kubelet_minor, wanted)
            self._machines[wanted] = bounded(states, MAX_MACHINE_STATES)
        return self._machines[wanted]

    def rejection(
        self, requests: PodRequests, ended: Collection[str] = (), budget: Budget | None = None
    ) -> Rejection | None:
        """Why kubelet refuses the pod once the `ended` pods are gone, or None. Raises UndecidedError."""
        machines = self._released(self.machines(requests.total()), ended)
        return admit(self._as_kubelet_sees(requests), machines, budget or Budget()).rejection

    def admits_all(
        self,
        shapes: Sequence[Shape],
        ended: Collection[str] = (),
        budget: Budget | None = None,
        first: Shape | None = None,
    ) -> bool:
        """Whether kubelet admits a pod of each shape in turn, once the `ended` pods are gone.

        A pod of the shape `first` is admitted before those have ended. Raises UndecidedError.
        """
        budget = budget or Budget()
        earlier = [first] if first else []
        machines = self.machines(name for shape in (*earlier, *shapes) for name in shape.requests.total())
        for_alignment = any(shape.requests.must_be_aligned for shape in shapes)
        if first:
            machines = self._after(machines, first, budget, for_alignment)
        machines = self._released(machines, ended)
        for previous, shape in zip((None, *shapes), shapes, strict=False):
            if previous:
                machines = self._after(machines, previous, budget, for_alignment)
            if admit(self._as_kubelet_sees(shape.requests), machines, budget).rejection:
                return False
        return True

    def rejection_after(
        self, earlier: Sequence[Shape], requests: PodRequests, ended: Collection[str]
    ) -> Rejection | None:
        """`rejection`, once kubelet has admitted or refused the `earlier` pods. Raises UndecidedError."""
        budget = Budget()
        wanted = {name for shape in earlier for name in shape.requests.total()}.union(requests.total())
        machines = self._released(self.machines(wanted), ended)
        for shape in earlier:
            machines = self._after(machines, shape, budget, requests.must_be_aligned)
        return admit(self._as_kubelet_sees(requests), machines, budget).rejection

    def is_split(self, rejection: Rejection) -> bool:
        """Whether a rejection only means that kubelet would split a pod which must be aligned."""
        return self.kind.config.policy == "best-effort" and rejection.reason == TOPOLOGY_AFFINITY_ERROR

    def can_align(self, shape: Shape) -> bool:
        """Whether kubelet would align a shape that must be aligned, if this node were empty."""
        return self.answers.alignable.of(shape, self._aligns_when_empty)

    def is_certain_to_admit(
        self, shapes: Sequence[Shape], ended: Collection[str] = (), first: Shape | None = None
    ) -> bool:
        """`admits_all`, or False where the model cannot tell."""
        try:
            return self.admits_all(shapes, ended, first=first)
        except UndecidedError:
            return False

    def takes_all(self, group: Sequence[WatchedPod], gone: Set[str] = frozenset()) -> bool:
        """Whether the totals and the zones are certain to take these pods without the `gone` ones."""
        shapes = [member.shape for member in group]
        return self.totals_take(group, gone) and self.is_certain_to_admit(shapes, gone | self.ended_holders())

    def refuses(self, shape: Shape) -> bool:
        """Whether kubelet is certain to refuse the shape now."""
        return self.answers.refusals.of(shape, self._is_certain_to_refuse)

    def refuses_without(self, shape: Shape, ended: Collection[str]) -> bool:
        """Whether kubelet is certain to refuse the shape once these holders are gone."""
        return self._is_certain_to_refuse(shape, ended) if ended else self.refuses(shape)

    def admits_in_a_row(self, shape: Shape, count: int) -> bool:
        """Whether kubelet is certain to admit so many pods of the shape."""
        requests = self._as_kubelet_sees(shape.requests)
        try:
            machines = self.machines(requests.total())
        except UndecidedError:
            return False
        budget = Budget()
        for machine in machines:
            repetition = admit_repeatedly(requests, machine, {AllocationState.of(machine)}, count, budget)
            if repetition.admitted < count:
                return False
        return True

    def admits_in_any_order(
        self, shapes: Sequence[Shape], ended: Collection[str] = (), may_end: bool = False
    ) -> bool:
        """Whether the zones have so much room that kubelet admits a pod of each shape in every order.

        `may_end` says that further pods may end meanwhile.
        """
        containers = (container for shape in shapes for container in shape.requests.containers)
        if any(container.has_fractional_memory for container in containers):
            return False
        if any(shape.requests.pod_level for shape in shapes):
            return False
        try:
            machines = self.machines({name for shape in shapes for name in shape.requests.total()})
        except UndecidedError:
            return False
        taken = list(map(self.taken_by, shapes))
        return all(
            admits_in_any_order(machine, taken, may_end) for machine in self._released(machines, ended)
        )

    def zones_decide(self, shape: Shape) -> bool:
        """Whether the zones may decide something about the shape that the totals do not.

        Without a strict policy, a lack of devices or CPUs is one of the totals, which the scheduler sees.
        """
        if not self.kind.may_refuse(shape):
            return False
        part = self.kind.zone_bound_part(shape)
        return part == shape or self.totals_take_requests(shape.requests) or self.refuses(part)

    def refuses_when_empty(self, shape: Shape) -> bool:
        """Whether kubelet is certain to refuse the shape even if no pod held anything."""
        return self.refuses_without(shape, self.published.holdings)

    def nominees_ahead_of(self, pod: WatchedPod) -> list[WatchedPod]:
        """The other nominees that the scheduler counts as present when it tries the pod here.

        Those that the node can never take are left out, since no room has to be kept for them.
        """
        return [
            nominee
            for nominee in self.nominees
            if nominee.uid != pod.uid and nominee.priority >= pod.priority
            if not self.refuses_when_empty(nominee.shape)
        ]

    def ended_holders(self) -> Set[str]:
        """The short UIDs of the pods that have ended, and that the object still shows."""
        return self.published.holdings.keys() - self.pods.keys()

    def terminating_holders(self) -> list[str]:
        """The pods whose holdings may be free at any moment."""
        return [uid for uid in self.published.holdings if uid in self.pods and self.pods[uid].terminating]

    def _is_certain_to_refuse(self, shape: Shape, ended: Collection[str] = ()) -> bool:
        try:
            return self.rejection(shape.requests, ended) is not None
        except UndecidedError:
            return False

    def _aligns_when_empty(self, shape: Shape) -> bool:
        try:
            machines = [machine.emptied() for machine in self.machines(shape.requests.total())]
            is_admitted = not admit(self._for_this_kubelet(shape.requests), machines, Budget()).rejection
        except UndecidedError:
            return False
        return is_admitted and self.kind.config.policy != "none"

    def _released(self, machines: list[MachineState], ended: Collection[str]) -> list[MachineState]:
        holdings = [self.published.holdings[uid] for uid in ended if uid in self.published.holdings]
        return [released(machine, holdings) for machine in machines] if holdings else machines

    def _after(
        self, machines: list[MachineState], shape: Shape, budget: Budget, for_alignment: bool
    ) -> list[MachineState]:
        bound = [self._as_kubelet_sees(shape.requests)]
        following = (
            after
            for machine in machines
            for after in machines_with(machine, bound, budget, for_alignment=for_alignment)
        )
        return bounded(following, MAX_MACHINE_STATES)

    def _as_kubelet_sees(self, requests: PodRequests) -> PodRequests:
        """A pod that even the empty node would not align is bound as it would be without us."""
        if requests.must_be_aligned and not self.can_align(Shape.of(requests)):
            requests = replace(requests, must_be_aligned=False)
        return self._for_this_kubelet(requests)

    def _for_this_kubelet(self, requests: PodRequests) -> PodRequests:
        minor = self.node.kubelet_minor or versions.DEFAULT_MINOR
        return (
            requests if versions.READS_POD_LEVEL_RESOURCES.holds_in(minor) else requests.without_pod_level()
        )
