"""Fills a node with pods of the shapes that a cluster runs, to see which devices are left over, and why.

This is an estimate, and no verdict on any pod. It uses the model of admission, but it only counts CPUs, and
it follows one of kubelet's choices where there are several. So it is quick, and equal nodes share their
answers.

A free device is stranded if it is still free once the node is as full as those shapes can make it. The search
for the fullest node tries the shapes that need least for each device first. It ends when no device is left,
or after a number of steps.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from topo_updater.admission.allocation_state import AllocationState, within
from topo_updater.admission.budget import Budget
from topo_updater.admission.decision import Rejection, UndecidedError
from topo_updater.admission.machine_state import MachineState, Zones
from topo_updater.admission.managers import managed
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.topology_manager import Admission
from topo_updater.topology.requests import Amounts, PodRequests, is_extended
from topo_updater.topology.snapshot import STRICT_POLICIES

MAX_DEVICES = 256
"""A resource with more counts shares of something, such as memory."""
_MAX_SHAPES_TRIED = 16
_MAX_PODS_TRIED = 300
_MAX_REMEMBERED = 40_000
_NO_LIMIT = 2**62


@dataclass(frozen=True, eq=False)
class Shape:
    """The requests of a pod, as an object that equal pods can share."""

    requests: PodRequests

    @cached_property
    def total(self) -> Amounts:
        """What counts against the Node's allocatable, the pod itself included."""
        return {**self.requests.total(), "pods": 1}

    @cached_property
    def key(self) -> str:
        """It is equal for pods that differ only in the names of their containers."""
        requests = self.requests
        containers = [
            (
                container.role,
                sorted(container.amounts.items()),
                container.guaranteed,
                container.has_fractional_memory,
            )
            for container in requests.containers
        ]
        return repr(
            (containers, requests.guaranteed, requests.pod_level, requests.overhead, requests.must_be_aligned)
        )

    @cached_property
    def may_be_aligned(self) -> bool:
        """Whether a manager of kubelet's could give it anything."""
        return self.requests.guaranteed or any(map(is_extended, self.total))


class Room(NamedTuple):
    """What a node has left."""

    machine: MachineState
    machine_key: str
    state: AllocationState
    unrequested: Amounts
    """Of the Node's allocatable. A resource that is not named here is not checked."""

    @classmethod
    def of(cls, node: NodeView, resources: Set[str]) -> "Room":
        """What a node has free of these resources now. Its view must allow a prediction."""
        machine = next(iter(node.machines(resources)))
        config = replace(machine.config, options=frozenset())
        machine = replace(machine, config=config, cpu_topology=None, free_cpus=frozenset())
        sizes = sorted((name, sorted(pool.size.items())) for name, pool in machine.pools.items())
        key = repr(
            (config.policy, config.scope, config.pod_level_managers, machine.minor, machine.zones, sizes)
        )
        # The device manager decides on a plugin's resource. Slots and shares only mirror other resources.
        allocatable = {
            name: amount for name, amount in (node.allocatable or {}).items() if not is_extended(name)
        }
        requested = Counter(node.requested)
        for pod in node.pods:
            requested.update({**pod.requests, "pods": 1})
        return cls(machine, key, AllocationState.of(machine), allocatable).without(requested)

    def without(self, amounts: Amounts) -> "Room":
        """The room once these amounts are taken from the Node's totals, and from no zone."""
        unrequested = {name: left - amounts.get(name, 0) for name, left in self.unrequested.items()}
        return self._replace(unrequested=unrequested)

    def short_of(self, shape: Shape) -> list[str]:
        """The resources of which the Node's totals have too little."""
        return [
            name for name, amount in shape.total.items() if amount > self.unrequested.get(name, _NO_LIMIT)
        ]


class Leftover(NamedTuple):
    """The stranded devices of one resource in one place."""

    zones: Zones
    devices: int
    lacks: tuple[str, ...]
    """What the nearest shape is short of there. It is the resource itself if too few of them are together."""


class Packer:
    """Places pods on any number of nodes, and remembers each step."""

    def __init__(self, shapes: Iterable[Shape]) -> None:
        """`shapes` are those that the cluster runs."""
        by_key = {shape.key: shape for shape in shapes if shape.may_be_aligned}
        different = [by_key[key] for key in sorted(by_key)]
        self._leanest = cache(partial(_leanest_shapes, different))
        self._outcomes: dict[tuple[str, str, AllocationState], AllocationState | None] = {}
        self.resources = frozenset(name for shape in different for name in shape.total)

    def devices_to_count(self, aligned: Iterable[str], capacity: Amounts) -> list[str]:
        """Of a node's aligned resources, those that some shape asks for, unless it has too many devices."""
        return [name for name in aligned if name in self.resources and capacity.get(name, 0) <= MAX_DEVICES]

    def with_pod(self, room: Room, shape: Shape) -> Room | None:
        """The room after one more pod, or None if that is not certain to be admitted."""
        if room.short_of(shape):
            return None
        question = (room.machine_key, shape.key, room.state)
        try:
            state = self._outcomes[question]
        except KeyError:
            if len(self._outcomes) >= _MAX_REMEMBERED:
                self._outcomes.clear()
            state = _state_after(room, shape)
            self._outcomes[question] = state
        return None if state is None else room.without(shape.total)._replace(state=state)

    def stranded(self, room: Room, resource: str) -> list[Leftover]:
        """The free devices that no mix of the shapes gets. Some shape must ask for the resource."""
        fullest = self.fullest(room, resource)
        return [
            Leftover(zones, devices, _lacks(fullest, zones, self._leanest(resource), resource))
            for zones, devices in sorted(fullest.state.free(resource).items())
        ]

    def fullest(self, room: Room, resource: str) -> Room:
        """The room after the mix that takes most of the resource. Each mix is tried in one order only."""
        shapes = self._leanest(resource)
        fullest = room
        fewest_free = room.state.total(resource)
        to_try = [(room, 0)]
        for _ in range(_MAX_PODS_TRIED):
            if not to_try or not fewest_free:
                break
            before, index = to_try.pop()
            if index + 1 < len(shapes):
                to_try.append((before, index + 1))
            if after := self.with_pod(before, shapes[index]):
                to_try.append((after, index))
                if after.state.total(resource) < fewest_free:
                    fullest = after
                    fewest_free = after.state.total(resource)
        return fullest


def _state_after(room: Room, shape: Shape) -> AllocationState | None:
    try:
        outcomes = Admission(shape.requests, room.machine, Budget()).states_after(room.state)
    except UndecidedError:
        return None
    states = [outcome for outcome in outcomes if not isinstance(outcome, Rejection)]
    return states[0] if len(states) == len(outcomes) else None


def _leanest_shapes(shapes: Iterable[Shape], resource: str) -> list[Shape]:
    """Those that ask for the resource, without each that needs more than another for as many devices."""

    def needs_per_device(shape: Shape) -> tuple[float, float, int]:
        devices = shape.total[resource]
        return shape.total.get("cpu", 0) / devices, shape.total.get("memory", 0) / devices, -devices

    leanest: list[Shape] = []
    for shape in sorted((shape for shape in shapes if resource in shape.total), key=needs_per_device):
        if not any(_stands_in_for(leaner, shape, resource) for leaner in leanest):
            leanest.append(shape)
    # If there are too many, each number of devices keeps its leanest shape.
    first_by_count = {shape.total[resource]: shape for shape in reversed(leanest)}
    kept = sorted(leanest, key=lambda shape: shape not in first_by_count.values())[:_MAX_SHAPES_TRIED]
    return sorted(kept, key=needs_per_device)


def _stands_in_for(leaner: Shape, shape: Shape, resource: str) -> bool:
    """Whether some pods of the leaner shape take the same devices, wherever one of the other fits."""
    pods, rest = divmod(shape.total[resource], leaner.total[resource])
    if rest or (leaner.requests.guaranteed and not shape.requests.guaranteed):
        return False
    return all(pods * amount <= shape.total.get(name, 0) for name, amount in leaner.requests.total().items())


def _lacks(room: Room, zones: Zones, shapes: Sequence[Shape], resource: str) -> tuple[str, ...]:
    """The nearest shape is one that has enough devices there, and then one that lacks fewest things."""
    by_shape = [sorted({*room.short_of(shape), *_short_in_zones(room, zones, shape)}) for shape in shapes]
    return tuple(min(by_shape, key=lambda short: (not short, resource in short, len(short))))


def _short_in_zones(room: Room, zones: Zones, shape: Shape) -> Iterator[str]:
    machine = room.machine
    must_align = bool(zones) and machine.config.policy in STRICT_POLICIES
    wanted = managed(shape.total, machine, pinned=shape.requests.guaranteed)
    for name, amount in wanted.items():
        is_aligned = must_align and machine.pools[name].has_topology
        free = within(room.state.free(name), zones) if is_aligned else room.state.total(name)
        if free < amount:
            yield name
