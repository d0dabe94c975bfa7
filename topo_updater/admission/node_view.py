"""A node as the model of admission sees it. It comes from a Snapshot, or from the published objects."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cache, partial

from topo_updater.admission.machine_state import MachineState, possible_machine_states
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import Pod, Snapshot
from topo_updater.topology.static_pods import identified_pods
from topo_updater.topology.usage import NodeUsage

NO_USAGE = NodeUsage((), (), (), ())


@dataclass(frozen=True)
class NodeView:
    """The states that kubelet's managers may be in, and the rest that a prediction needs."""

    snapshot: Snapshot
    """For kubelet's settings, the Node's totals, and the pods' requests."""
    machines: Callable[[Set[str]], Iterable[MachineState]]
    """The states, for a pod that asks for these resources."""
    usage: Callable[[], NodeUsage] = lambda: NO_USAGE
    """Who holds what."""
    requested: Mapping[str, int] | None = field(default_factory=dict)
    """The sum of the requests of pods that the Snapshot does not name. None where that is not known."""
    doubt: Callable[[PodRequests, bool], str] = lambda _requests, _is_admitted: ""
    """What the source does not tell, if that could turn the managers' decision on a pod."""
    unknown: str = ""
    """Why nothing can be predicted."""

    @classmethod
    def of(cls, snapshot: Snapshot, rules: Rules | None = None) -> "NodeView":
        """kubelet excludes nothing, and does not align what we placed."""
        state = snapshot.state
        in_state = {*(state.cpus or ()), *(state.devices or ()), *(state.memory or ())}
        # Most pods hold nothing of their own, and count only towards the totals.
        holders = replace(
            snapshot, pods=tuple(one for one in identified_pods(snapshot) if _may_hold(one, in_state))
        )
        usage = cache(
            partial(
                compute_usage, holders, Rules(inference=(rules or Rules()).inference, list_unmanaged=False)
            )
        )

        def doubt(requests: PodRequests, _is_admitted: bool) -> str:
            missing = usage().missing
            return next((why for name, why in missing.items() if name in requests.exclusive()), "")

        return cls(
            snapshot, lambda wanted: possible_machine_states(holders, usage(), wanted), usage, doubt=doubt
        )

    def emptied(self, slots: Mapping[str, int]) -> "NodeView":
        """The same node with no pod, every device healthy, and these slots."""
        snapshot, totals = self.snapshot, self.snapshot.node_allocatable
        devices = {name: count for name, count in (snapshot.node_capacity or {}).items() if "/" in name}
        totals = None if totals is None else {**totals, **devices, **slots}

        def machines(wanted: Set[str]) -> Sequence[MachineState]:
            return [one.emptied() for one in self.machines(wanted)]

        return NodeView(
            replace(snapshot, pods=(), node_allocatable=totals),
            machines,
            doubt=self.doubt,
            unknown=self.unknown,
        )


def _may_hold(pod: Pod, in_state: Set[str]) -> bool:
    return pod.uid in in_state or any(one.cpus or one.devices or one.memory for one in pod.all_resources)
