"""Finds the running pods that are split over zones, although the empty node would have aligned them.

kubelet keeps no record of its hints. So this compares the zones that a pod really has with those that the
model gives it on the empty node. The model is asked only about a pod that has several zones, and most pods
have one or none.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from topo_updater.admission import versions
from topo_updater.admission.budget import Budget
from topo_updater.admission.decision import MAX_MACHINE_STATES, UndecidedError, bounded
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.topology_manager import admit
from topo_updater.topology.accounting import real_zones_of
from topo_updater.topology.allocations import pod_allocations
from topo_updater.topology.cpus import zone_of_cpus
from topo_updater.topology.devices import aligned_zones
from topo_updater.topology.requests import ContainerRequests, PodRequests
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import STRICT_POLICIES, Pod, Resources, Snapshot, count_ids

Machines = Callable[[Set[str]], Iterable[MachineState]]
"""The states that the node may be in, for a pod that asks for these resources."""


class SplitPod(NamedTuple):
    """A pod that has more zones than it needs."""

    key: str
    devices: Mapping[str, int]
    """What the whole pod holds of each resource whose devices have zones."""


def split_pods(
    snapshot: Snapshot, rules: Rules, machines: Machines, requests_of: Callable[[str], PodRequests | None]
) -> Iterator[SplitPod]:
    """`requests_of` gives the requests of `namespace/name`, where the API server has shown that pod.

    Under the policy `none`, the pods count that `best-effort` would align on the empty node.
    """
    config = snapshot.config
    if not config or config.policy in STRICT_POLICIES:
        return
    zones = _Zones(snapshot, rules)
    for allocation in pod_allocations(snapshot, rules):
        pod = allocation.pod
        if config.scope == "pod":
            width = zones.count(pod.all_resources)
            widths = {container.name: width for container in pod.containers}
        else:
            widths = {container.name: zones.count([container.resources]) for container in pod.containers}
        if max(widths.values(), default=0) <= 1:
            continue
        requests = requests_of(pod.key) or _as_listed(pod)
        needed = _widths_on_empty_node(requests, machines, snapshot.kubelet_minor)
        if any(width > needed[name] for name, width in widths.items() if name in needed):
            yield SplitPod(pod.key, zones.devices_with_zones(pod))


class _Zones:
    """Tells the zones of what kubelet has given out on one node."""

    def __init__(self, snapshot: Snapshot, rules: Rules) -> None:
        self._excluded = rules.excluded_resources
        self._zone_of = {} if "cpu" in self._excluded else zone_of_cpus(snapshot.machine)
        self._real_zones = real_zones_of(snapshot)

    def count(self, given: Sequence[Resources]) -> int:
        """The number of zones that these have. A device that sits on several needs just one of them."""
        zones: set[int] = set()
        places: set[tuple[int, ...]] = set()
        for resources in given:
            zones.update(self._zone_of[cpu] for cpu in resources.cpus if cpu in self._zone_of)
            zones.update(*(block.zones for block in resources.memory if block.resource not in self._excluded))
            for name in resources.devices.keys() - self._excluded:
                places.update(aligned_zones(group, self._real_zones) for group in resources.devices[name])
        for place in sorted(places, key=lambda place: (len(place), place)):
            if place and zones.isdisjoint(place):
                zones.add(place[0])
        return len(zones)

    def devices_with_zones(self, pod: Pod) -> dict[str, int]:
        """The number of the pod's devices that sit on some zone, by resource."""
        devices = Counter[str]()
        for container in pod.containers:
            for name, groups in container.resources.devices.items():
                if name not in self._excluded:
                    devices[name] += count_ids(
                        group for group in groups if aligned_zones(group, self._real_zones)
                    )
        return dict(+devices)


def _as_listed(pod: Pod) -> PodRequests:
    """The requests that give what List shows. List does not show init containers."""
    containers = []
    for container in pod.containers:
        held = container.resources
        amounts = Counter({name: count_ids(groups) for name, groups in held.devices.items()})
        amounts["cpu"] = 1000 * len(held.cpus)
        for block in held.memory:
            amounts[block.resource] += block.size
        containers.append(ContainerRequests(container.name, "app", dict(+amounts), guaranteed=True))
    return PodRequests(tuple(containers), guaranteed=True)


def _widths_on_empty_node(requests: PodRequests, machines: Machines, minor: int | None) -> dict[str, int]:
    """The number of zones for each aligned container. It is empty unless the pod is certain to be aligned."""
    if not versions.READS_POD_LEVEL_RESOURCES.holds_in(minor or versions.DEFAULT_MINOR):
        requests = requests.without_pod_level()
    try:
        empty = [
            replace(machine.emptied(), config=replace(machine.config, policy="restricted"))
            for machine in bounded(machines(requests.total().keys()), MAX_MACHINE_STATES)
        ]
        placements = admit(requests, empty, Budget()).placements
    except UndecidedError:
        return {}
    widths = {name: max(len(option.zones) for option in options) for name, options in placements.items()}
    return {name: width for name, width in widths.items() if width}
