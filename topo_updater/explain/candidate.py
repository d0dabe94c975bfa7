"""Turns what the API server has about a node into the node that `explain` assesses."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from topo_updater.admission.decision import MAX_MACHINE_STATES
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.node_view import NO_USAGE, NodeView
from topo_updater.explain.assessment import Candidate
from topo_updater.explain.what_if import NO_CHANGE, Hardware, Today, WhatIf, view_under
from topo_updater.fleet.belief import Standing, may_be_made_from
from topo_updater.fleet.holders import allocations, holdings_by_pod
from topo_updater.fleet.node import FleetNode
from topo_updater.nrt.attributes import HARDWARE, parse_hardware
from topo_updater.nrt.published import PublishedTopology
from topo_updater.parsing.text import some
from topo_updater.slots.annotation import empty_node_slots
from topo_updater.topology.requests import Amounts, PodRequests, is_extended
from topo_updater.topology.snapshot import Dra
from topo_updater.topology.usage import NodeUsage

FOREIGN_NOTE = (
    "Another exporter wrote the object. It does not give kubelet's policy options, memory that is in use "
    "across zones, devices without a zone, or what only init containers hold."
)


def candidate(fleet_node: FleetNode, what_if: WhatIf = NO_CHANGE) -> Candidate:
    """The node as it is, or as it would be with other policies."""
    node = fleet_node.node
    topology = fleet_node.topology or PublishedTopology(None, {}, ())
    if what_if and topology.config:
        config = what_if.with_topology_manager(topology.config)
        topology = replace(topology, config=config)
        view = _node_view(fleet_node, topology)
        view = view_under(what_if, view, Today(config, _hardware(topology), _unpinned(fleet_node, view)))
    else:
        view = _node_view(fleet_node, topology)
    slots = empty_node_slots(node)
    empty_node_key = (
        topology.config,
        topology.is_ours,
        topology.attributes.get("reservedCpus"),
        topology.attributes.get("excludedResources"),
        node.kubelet_minor,
        node.millicpus,
        view.unknown,
        _zone_sizes(topology),
        tuple({**node.allocatable, **slots}.items()),
    )
    labels = [(label, pod) for pod in fleet_node.unfinished_pods for label, _ in pod.own_labels]
    return Candidate(
        view=view,
        cards=fleet_node.cards,
        empty_node_slots=slots,
        labels=node.labels,
        taints=node.scheduling_taints,
        empty_node_key=empty_node_key,
        labelled_pods=[(label, pod.key) for label, pod in labels if not pod.is_our_daemon],
        labels_of_daemon={label for label, pod in labels if pod.is_our_daemon},
    )


def _node_view(fleet_node: FleetNode, topology: PublishedTopology) -> NodeView:
    node = fleet_node.node
    # Only the object's sum has the requests of a static pod that the API server does not show.
    pods = None if topology.listed("podsWithoutMirror") else fleet_node.pods
    has_dra = any(name.startswith("dra/") for zone in topology.zones for name in zone.attributes)
    has_totals = node.allocatable and not node.unreadable

    @cache
    def machine_states(wanted: frozenset[str]) -> list[MachineState]:
        states = topology.machines(node.capacity, node.kubelet_minor, wanted)
        return list(islice(states, MAX_MACHINE_STATES + 1))  # enough for the model to see that it is too many

    def usage() -> NodeUsage:
        if not fleet_node.pods:
            return NO_USAGE
        return replace(NO_USAGE, allocations=tuple(allocations(holdings_by_pod(fleet_node))))

    return NodeView(
        name=fleet_node.name,
        machines=lambda wanted: machine_states(frozenset(wanted)),
        plugin_resources=topology.plugin_resources(),
        capacity=node.capacity,
        allocatable={**node.allocatable, "cpu": node.millicpus} if has_totals else None,
        pods=[pod for pod in pods or () if not pod.finished],
        kubelet_minor=node.kubelet_minor,
        dra=Dra(is_complete=not has_dra),
        requested=_sum_of_requests(fleet_node, topology) if pods is None else {},
        usage=usage,
        doubt=partial(_doubt, fleet_node, topology),
        unknown=_why_unusable(fleet_node),
    )


def _sum_of_requests(fleet_node: FleetNode, topology: PublishedTopology) -> Amounts | None:
    """The object's sum, or None if the pods show that it is out of date."""
    if fleet_node.pods is None:
        return topology.requested
    is_current = may_be_made_from(topology, fleet_node.unfinished_pods, fleet_node.finished_keys)
    return topology.requested if is_current else None


def _why_unusable(fleet_node: FleetNode) -> str:
    """Why nothing can be predicted on this node, whatever the pod."""
    if stale_because := fleet_node.why(Standing.STALE):
        return f"the node's object is stale: {stale_because}"
    return fleet_node.belief.cause


def _zone_sizes(topology: PublishedTopology) -> Hashable:
    """The cores and the amounts of each zone, without what is available now."""
    sizes: list[Hashable] = []
    for zone in topology.zones:
        amounts = [(name, info.capacity, info.allocatable) for name, info in zone.resources.items()]
        sizes.append((zone.attributes.get("cores"), zone.attributes.get(HARDWARE), *amounts))
    for name, pools in topology.devices.items():
        sizes.append((name, *((zones, info.capacity) for zones, info in pools.items())))
    return tuple(sizes)


def _hardware(topology: PublishedTopology) -> Hardware:
    """The sizes of the zones. Another exporter may give them as the capacity of each resource."""
    hardware: dict[str, dict[int, int]] = {}
    for zone in topology.zones:
        if topology.is_ours:
            try:
                sizes = parse_hardware(zone.attributes.get(HARDWARE, ""))
            except ValueError:
                return {}
        else:
            sizes = {name: info.capacity for name, info in zone.resources.items() if "/" not in name}
        for name, size in sizes.items():
            hardware.setdefault(name, {})[zone.id] = size
    return hardware


def _unpinned(fleet_node: FleetNode, view: NodeView) -> Amounts:
    """The requests of the Guaranteed pods, or of all pods where only their sum is known."""
    if view.requested:
        return view.requested
    unpinned = Counter[str]()
    for pod in fleet_node.pods or ():
        if pod.by_container.guaranteed:
            unpinned.update(pod.requests)
    return unpinned


def _doubt(
    fleet_node: FleetNode, topology: PublishedTopology, requests: PodRequests, is_admitted: bool
) -> str:
    """What the object leaves out, if that could turn the decision on this pod."""
    if excluded := some(requests.total().keys() & topology.listed("excludedResources")):
        return f"the config keeps {excluded} out of the node's object"
    # The rules that another exporter leaves out are further causes to refuse a pod, so a refusal stands.
    if is_admitted and not topology.is_ours:
        return _doubt_about_foreign_object(fleet_node, topology, requests)
    return ""


def _doubt_about_foreign_object(
    fleet_node: FleetNode, topology: PublishedTopology, requests: PodRequests
) -> str:
    """Why kubelet may refuse a pod that fits according to another exporter's object."""
    config = topology.config
    if not config:
        return ""
    unlisted = {name for name in requests.total() if is_extended(name)} - topology.plugin_resources()
    only_on_node = unlisted & fleet_node.node.allocatable.keys()
    if only_on_node and config.policy != "none":
        return f"another exporter's object does not say whether kubelet aligns {some(only_on_node)}"

    exclusive = requests.exclusive()
    pins_cpus = config.manages_cpu and "cpu" in exclusive
    if pins_cpus and _asks_for_odd_cpus(requests):
        return "another exporter's object does not say whether full-pcpus-only refuses an odd number of CPUs"

    pins_memory = config.manages_memory and "memory" in exclusive
    may_span_zones = config.policy != "single-numa-node"
    if pins_memory and may_span_zones and _has_memory_in_use(topology):
        return "another exporter's object does not say which zones' memory is in use together"
    return ""


def _asks_for_odd_cpus(requests: PodRequests) -> bool:
    """Whether a container asks for an odd number of whole CPUs. The amounts are in thousandths."""
    return any(container.amounts.get("cpu", 0) % 2000 == 1000 for container in requests.containers)


def _has_memory_in_use(topology: PublishedTopology) -> bool:
    memories = (zone.resources["memory"] for zone in topology.zones if "memory" in zone.resources)
    return any(memory.available < memory.allocatable for memory in memories)
