"""The changes to a pod's requests that may mend one refusal. advice.py checks them against the model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from topo_updater.admission.allocation_state import within
from topo_updater.admission.cpu_manager import exclusive_cpus
from topo_updater.admission.decision import SMT_ALIGNMENT_ERROR, Rejection
from topo_updater.admission.device_manager import is_device
from topo_updater.admission.machine_state import MachineState, Zones
from topo_updater.admission.masks import masks_of
from topo_updater.admission.prediction import Prediction
from topo_updater.admission.topology_policy import widths_of
from topo_updater.admission.totals import InsufficientResource
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.snapshot import is_memory

MILLICPUS_PER_CPU = 1000
_LESS_THAN_WHOLE = 100
"""A request that is so many thousandths below a whole CPU runs in the shared pool."""
_GIB = 1 << 30
_MAX_MASKS = 4
_Differences = Mapping[str, int]
"""What to add to each resource. CPU is in thousandths."""


def smaller_pods(requests: PodRequests, refusal: Prediction, *, keeps_devices: bool) -> Iterator[PodRequests]:
    """For each zone, the pod without what that zone lacks. What the whole node lacks goes in any case."""
    node_cuts: dict[str, int] = {}
    cuts_by_zone: dict[int, dict[str, int]] = {}
    for shortage in refusal.short:
        cuts = node_cuts if shortage.zone is None else cuts_by_zone.setdefault(shortage.zone, {})
        cuts[shortage.resource] = -_excess(shortage)
    if not node_cuts and refusal.reason == SMT_ALIGNMENT_ERROR:
        node_cuts = {"cpu": -MILLICPUS_PER_CPU}  # with a CPU less, the request may be whole cores

    choices = [node_cuts | zone_cuts for zone_cuts in cuts_by_zone.values()]
    if node_cuts and not choices:
        choices = [node_cuts]
    refused_container = refusal.rejection.container if refusal.rejection else ""
    for cuts in choices:
        is_allowed = not (keeps_devices and any("/" in resource for resource in cuts))
        if is_allowed and (smaller := _changed(requests, refused_container, cuts)):
            yield smaller


def equally_wide_pods(
    requests: PodRequests, rejection: Rejection, machine: MachineState
) -> Iterator[PodRequests]:
    """The pod with each resource sized for as many zones as its devices need, if that is more than one.

    kubelet aligns a container only if all of its resources need the same number of zones. So the way to keep
    eight GPUs may be to ask for more CPUs than one zone has.
    """
    widths = widths_of(machine, rejection.wanted)
    of_devices = [width for name, width in widths.items() if is_device(name)]
    width = max(of_devices or widths.values(), default=0)
    if width < 2 or machine.config.policy == "single-numa-node":
        return
    masks = masks_of(machine.zones)
    wanted = {name: rejection.wanted[name] for name in widths}
    for name in wanted:
        if widths[name] < width:
            narrower = masks.each(masks.of_width[width - 1])
            largest = max(within(machine.pools[name].size, mask) for mask in narrower)
            wanted[name] = _next_above(largest, name, machine)
    fitted = (_within_mask(wanted, rejection, mask) for mask in masks.each(masks.of_width[width]))
    for amounts in islice(filter(None, fitted), _MAX_MASKS):
        differences = {
            name: (amount - rejection.wanted[name]) * (MILLICPUS_PER_CPU if name == "cpu" else 1)
            for name, amount in amounts.items()
            if amount != rejection.wanted[name]
        }
        if differences and (changed := _changed(requests, rejection.container, differences)):
            yield changed


def unpinned_pods(requests: PodRequests, rejection: Rejection) -> Iterator[PodRequests]:
    """The pod with CPUs that are not whole: in the refused container, and in all of them."""
    if "cpu" not in rejection.wanted or requests.pod_level:
        return
    pinned = {
        container.name for container in requests.containers if exclusive_cpus(container.amounts.get("cpu", 0))
    }
    for names in dict.fromkeys([frozenset(pinned & {rejection.container}), frozenset(pinned)]):
        containers = tuple(
            replace(
                container, amounts={**container.amounts, "cpu": container.amounts["cpu"] - _LESS_THAN_WHOLE}
            )
            if container.name in names
            else container
            for container in requests.containers
        )
        if names:
            yield replace(requests, containers=containers)


def _next_above(amount: int, resource: str, machine: MachineState) -> int:
    """The next amount that a person would write: whole cores, or whole GiB."""
    step = _GIB if is_memory(resource) else 1
    if resource == "cpu" and machine.cpu_topology:
        step = machine.cpu_topology.cpus_per("core")
    return math.ceil((amount + 1) / step) * step


def _within_mask(wanted: Mapping[str, int], rejection: Rejection, mask: Zones) -> dict[str, int]:
    """The amounts, lowered to what these zones have free. It is empty if they lack a device."""
    amounts = {}
    for name, amount in wanted.items():
        free = within(rejection.state.usable(name), mask)
        if free < amount and is_device(name):
            return {}
        amounts[name] = amount if amount <= free else _round_down(free)
    return amounts


def _excess(shortage: InsufficientResource) -> int:
    """How much more the pod asks for than is free, in the unit of a container's requests."""
    if shortage.resource == "cpu":
        return (shortage.wanted - shortage.free) * (MILLICPUS_PER_CPU // shortage.scale)
    if "/" in shortage.resource:
        return shortage.wanted - shortage.free
    return shortage.wanted - _round_down(shortage.free)


def _round_down(size: int) -> int:
    """Rounds bytes down to whole GiB, or else MiB, which is what a person would write."""
    for unit in (_GIB, 1 << 20):
        if size >= unit:
            return size // unit * unit
    return size


def _changed(requests: PodRequests, refused_container: str, differences: _Differences) -> PodRequests | None:
    """The pod with other requests, or None if that would take all of a request, or a pod-level resource.

    The differences go to the refused container. If the pod was refused as a whole, each goes to the container
    that asks for most of that resource.
    """
    by_container = {container.name: dict(container.amounts) for container in requests.containers}
    for resource, difference in differences.items():
        amounts = by_container.get(refused_container)
        if not amounts:
            amounts = max(by_container.values(), key=lambda amounts: amounts.get(resource, 0))
        if resource in requests.pod_level or resource not in amounts or amounts[resource] + difference <= 0:
            return None
        amounts[resource] += difference
    containers = tuple(
        replace(container, amounts=by_container[container.name]) for container in requests.containers
    )
    return replace(requests, containers=containers)
