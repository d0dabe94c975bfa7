"""Builds the public report of `plan`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from topo_updater.cluster.client import Client
from topo_updater.explain.what_if import WhatIf
from topo_updater.findings import FindingError, Kind
from topo_updater.fleet.holders import has_holdings
from topo_updater.fleet.reader import FleetReader
from topo_updater.nodes.idle import idle_devices
from topo_updater.nodes.waiting_pods import waiting_kinds
from topo_updater.parsing.text import printable, some
from topo_updater.plan.instance_types import instance_type_rows
from topo_updater.plan.never_fit import NeverFitSearch
from topo_updater.plan.nodes import INSTANCE_TYPE_LABELS, PlanNode, plan_nodes
from topo_updater.plan.outputs import PlanV1
from topo_updater.plan.pods import ClusterPod, ClusterPods
from topo_updater.plan.split import split_rows
from topo_updater.plan.stranding import stranding_rows
from topo_updater.plan.ways import COMPARED_POLICIES, recommendation, way_rows

_KUBELETS_MOST_ZONES = 8


def plan_report(client: Client, selector: str, what_if: WhatIf, progress: Callable[[str], object]) -> PlanV1:
    """Reads the cluster, and says what the policies would do to it. Raises FindingError or BadInputError."""
    cluster = ClusterPods(client, progress)
    cluster.read()
    label_keys = [*cluster.label_keys(), *INSTANCE_TYPE_LABELS]
    fleet_nodes = FleetReader(client, progress, pods="none").read(selector, label_keys=label_keys)
    nodes_by_name = {node.name: node for node in plan_nodes(fleet_nodes, cluster.pods)}
    nodes = list(nodes_by_name.values())
    if not nodes:
        message = "the cluster has no node with these labels" if selector else "the cluster has no node"
        raise FindingError(Kind.NODE_MISSING, selector, message, "Check -l and --context")

    progress("Trying each workload on the empty nodes")
    search = NeverFitSearch(nodes_by_name, what_if, is_whole_cluster=not selector)
    never_fit, unknown = search.rows(cluster.pods, cluster.workload_of)
    progress("Looking for pods that span zones")
    split = list(split_rows(nodes, what_if, cluster.workload_of))
    progress("Comparing the ways to align pods")
    shut_out = search.shut_out(cluster.pods, cluster.workload_of, COMPARED_POLICIES)
    ways = way_rows(nodes, what_if, split, shut_out)

    waiting = waiting_kinds(client)
    idle = None if waiting is None else idle_devices((node.published for node in nodes), waiting)

    pods = [pod for pod in cluster.pods if _counts(pod, nodes_by_name, is_whole_cluster=not selector)]
    shapes = [pod.shape for pod in pods if not pod.stays_on_node]
    stranded = stranding_rows(nodes, {pod.shape for pod in pods}, what_if, progress)
    progress("Filling each instance type")
    return {
        "whatIf": what_if.as_kubelet_config(),
        "nodes": len(nodes),
        "pods": len([pod for pod in pods if pod.name]),
        "idle": idle,
        "ways": ways,
        "recommendation": recommendation(nodes, what_if, ways),
        "neverFit": never_fit,
        "unknown": unknown,
        "split": sorted(split, key=lambda row: (row["namespace"], row["name"], row["pod"])),
        "stranded": stranded,
        "instanceTypes": list(instance_type_rows(nodes, shapes, what_if)),
        "notes": [*_notes_on_nodes(nodes, what_if), *_notes_on_pods(cluster)],
    }


def _counts(pod: ClusterPod, selected: Collection[str], *, is_whole_cluster: bool) -> bool:
    """Whether its shape is one that the selected nodes have to serve."""
    return pod.node in selected if pod.node else is_whole_cluster


def _notes_on_pods(cluster: ClusterPods) -> Iterator[str]:
    if any(not pod.name for pod in cluster.pods):
        yield (
            "A workload that has no pod now is judged by its template, without what a LimitRange, a "
            "RuntimeClass or a webhook would add. `kubectl topo explain` counts those."
        )
    yield from cluster.notes
    yield from cluster.notes_on_owners()


def _notes_on_nodes(nodes: Sequence[PlanNode], what_if: WhatIf) -> Iterator[str]:
    names_by_note = defaultdict(list)
    for node in nodes:
        for note in _notes_on_node(node, what_if):
            names_by_note[note].append(node.name)
    for note, names in names_by_note.items():
        yield f"On {some(names, 3)}, {note}."


def _notes_on_node(node: PlanNode, what_if: WhatIf) -> Iterator[str]:
    topology = node.published.topology
    if cause := node.kind.bare(what_if).view.unknown:
        yield f"nothing is predicted: {cause}"
        return
    assert topology
    if (
        len(topology.zones) > _KUBELETS_MOST_ZONES
        and "topologyManagerMaxNUMANodes" not in topology.attributes
    ):
        yield "kubelet starts under another policy than none only with the option max-allowable-numa-nodes"
    if not has_holdings(node.published):
        yield "pods that span zones cannot be found, since the object does not say what each pod holds"
    asked = {name for pod in node.pods if pod.shape.may_be_aligned for name in pod.shape.total}
    for resource in sorted(asked & topology.devices.keys()):
        if not any(topology.devices[resource]):  # the key of devices without a topology is the empty tuple
            yield f"no policy aligns {printable(resource, 80)}, since its plugin gives kubelet no zones"
