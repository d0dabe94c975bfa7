"""`explain` from the published objects, for a file or for a pod or workload of the cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from topo_updater.admission.pod_spec import PodManifest
from topo_updater.admission.prediction import already_bound
from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.objects import ApiPod
from topo_updater.cluster.pods import is_terminal
from topo_updater.explain.assessment import Assessor
from topo_updater.explain.candidate import FOREIGN_NOTE, candidate
from topo_updater.explain.last_refusal import last_refusal, refusal_of_deleted_pod
from topo_updater.explain.making_room import moves_report
from topo_updater.explain.moves import MAX_PODS_MOVED
from topo_updater.explain.nearest import NearestNodes
from topo_updater.explain.outputs import ClusterExplainV1, NearNodeV1, NodePodsV1, PodV1
from topo_updater.explain.report import pod_report
from topo_updater.explain.waiting import wait_report, waiting_pod_of
from topo_updater.explain.what_if import WhatIf
from topo_updater.explain.wish import wish_of
from topo_updater.findings import FindingError, Kind
from topo_updater.fleet.belief import Standing
from topo_updater.fleet.budgets import DisruptionBudgets
from topo_updater.fleet.node import FleetNode
from topo_updater.fleet.reader import FleetReader
from topo_updater.parsing.errors import BadInputError, prefixed
from topo_updater.parsing.text import printable
from topo_updater.workloads.dry_run import as_created
from topo_updater.workloads.manifests import read_workloads
from topo_updater.workloads.owners import Owners
from topo_updater.workloads.reference import Reference, read_object

MAX_PREDICTIONS = 100_000
_REFUSED_BY_PLUGIN = (
    "there is room, but the prediction does not cover the device plugin, which may refuse it again"
)
_WITH_MORE_RIGHTS = (
    "you may not list the cluster's nodes and noderesourcetopologies. With that right, this command says "
    "what each node lacks and which requests would fit. With the right to list all pods and "
    "PodDisruptionBudgets too, it names the pods in the way and those to move. An administrator can run it "
    "for you."
)
_NO_MOVES = (
    f"No set of up to {MAX_PODS_MOVED} pods was found that can be moved to make room. Such a pod must belong "
    "to a Deployment or a StatefulSet, fit elsewhere, and break no PodDisruptionBudget."
)


@dataclass(frozen=True)
class ClusterQuery:
    """Which nodes to ask, and how."""

    client: Client
    selector: str
    progress: Callable[[str], object]
    for_summary: bool
    """Whether to leave out the counts and changes that the text output does not show."""
    what_if: WhatIf
    has_dry_run: bool
    """Whether to ask the API server what it would add to a workload's pods."""
    kubectl_flags: Sequence[str]
    """The commands that it prints have these, so that they reach the same cluster."""


def explain_manifests(
    manifests: Sequence[PodManifest], skipped: list[str], query: ClusterQuery
) -> ClusterExplainV1:
    """The report for the pods of a file. Raises FindingError or BadInputError."""
    report = _empty_report(query)
    report["skipped"] = skipped
    _add_predictions(manifests, query, report)
    return report


def explain_object(reference: Reference, namespace: str, query: ClusterQuery) -> ClusterExplainV1:
    """The report for a pod or a workload of the cluster, with its last refusal."""
    report = _empty_report(query)
    subject = f"{reference.kind}/{reference.name} in the namespace {namespace}"
    try:
        api_object = read_object(query.client, reference, namespace)
    except ApiError as error:
        failure = _failure(error, subject)
        if reference.is_pod:
            report["refusal"] = refusal_of_deleted_pod(query.client, namespace, reference.name)
        if not report["refusal"]:
            raise failure from None
        report["notes"].append(f"Only its Event was read: {failure.finding.message}.")
        return report

    owners = Owners(query.client, namespace)
    report["refusal"] = last_refusal(query.client, namespace, api_object, owners)
    if owners.unlisted and not report["refusal"]:
        report["notes"].append(
            f"Some pod of this namespace was refused. To tell whether it is this workload's, you need the "
            f"permission to list {', '.join(sorted(owners.unlisted))}."
        )
    with prefixed(subject):
        workloads = read_workloads([api_object], namespace)
    manifests = as_created(workloads.pods, query.client) if query.has_dry_run else workloads.manifests
    if report["refusal"] and report["refusal"]["byPlugin"]:
        manifests = [replace(manifest, doubt=_REFUSED_BY_PLUGIN) for manifest in manifests]
    report["skipped"] = workloads.skipped
    # The daemon's Event says the same, but a pod may have none.
    if (refusal := report["refusal"]) and refusal["webhook"].partition(". ")[0] not in refusal["cause"]:
        report["notes"].append(refusal["webhook"])
    waiting = waiting_pod_of(query.client, namespace, api_object, owners)
    if waiting:
        report["wait"] = wait_report(query.client, waiting)
    is_homeless = reference.is_pod and not _is_bound(api_object)
    try:
        _add_predictions(manifests, query, report, homeless=api_object if is_homeless else waiting)
    except FindingError as error:
        # A user who may not read the nodes still gets what the namespace shows.
        is_forbidden = error.finding.kind is Kind.API_FORBIDDEN
        if not (is_forbidden or report["refusal"] or report["wait"]):
            raise
        if _is_bound(api_object):
            report["notes"].append(f"The pod does not wait. It is on {api_object['spec']['nodeName']}.")
        elif not (report["refusal"] or report["wait"]):
            report["notes"].append("No pod of it waits for a node, or is known to have been refused.")
        more = _WITH_MORE_RIGHTS if is_forbidden else str(error)
        report["notes"].append(f"Where it would fit now is not known: {more}")
        return report
    report["notes"][:0] = _notes_on_object(api_object, manifests)
    return report


def each_pod_fits(report: ClusterExplainV1) -> bool:
    """Whether each pod fits some node. False for a report without predictions."""
    # Every node lists the pods in the same order.
    by_node = [node["pods"] for node in report["nodes"]]
    by_pod = list(zip(*by_node, strict=True))
    if not by_pod:
        return False
    return all(_fits_some_node(predictions) for predictions in by_pod)


def _fits_some_node(predictions: Iterable[PodV1]) -> bool:
    return any(prediction["schedulable"] for prediction in predictions)


def _empty_report(query: ClusterQuery) -> ClusterExplainV1:
    what_if = query.what_if.as_kubelet_config()
    return {
        "refusal": None,
        "wait": None,
        "whatIf": what_if,
        "nodes": [],
        "nearest": [],
        "moves": None,
        "skipped": [],
        "notes": [],
    }


def _is_bound(api_object: Json) -> bool:
    """Whether it is a pod that has a node, and has not ended."""
    has_node = api_object["kind"] == "Pod" and api_object["spec"].get("nodeName")
    return bool(has_node) and not is_terminal(api_object)


def _notes_on_object(api_object: Json, manifests: Sequence[PodManifest]) -> Iterator[str]:
    if _is_bound(api_object):
        yield already_bound(api_object["spec"]["nodeName"])
    for label in sorted({label for manifest in manifests for label in manifest.filters.blocking_labels()}):
        yield (
            "It has the webhook's term, so the scheduler passes over each node that has a blocking pod. "
            f"`kubectl get pods -A -o wide -l {printable(label, 100)}` lists those."
        )


def _failure(error: ApiError, subject: str) -> FindingError:
    """Turns a failed read into an error that names the cause and the fix."""
    if error.status == 404:
        return FindingError(Kind.API_REFUSED, subject, f"there is no {subject}", "Check the name, and -n")
    if error.status == 403:
        fix = "Check -n and --context, or ask for a Role with get on that kind"
        return FindingError(Kind.API_FORBIDDEN, subject, f"you may not read {subject}", fix)
    fix = "Check --kubeconfig and --context"
    return FindingError(Kind.API_UNREACHABLE, subject, f"cannot read {subject}: {error}", fix)


def _add_predictions(
    manifests: Sequence[PodManifest],
    query: ClusterQuery,
    report: ClusterExplainV1,
    *,
    homeless: Json | None = None,
) -> None:
    """`homeless` is a stored pod that has no node. It gets its nearest nodes, and the pods to move."""
    reader = FleetReader(query.client, query.progress)
    # It is not known yet by which labels the pods to move select their nodes.
    label_keys = None if homeless else [key for pod in manifests for key in pod.filters.label_keys()]
    nodes: Iterable[FleetNode] = reader.read(query.selector, label_keys=label_keys)
    if len(manifests) > 1:  # no cluster is too large for a single pod, whose predictions can so begin at once
        nodes = list(nodes)
        if len(nodes) * len(manifests) > MAX_PREDICTIONS:
            raise BadInputError(
                f"{len(manifests)} pods on {len(nodes)} nodes are past the limit of {MAX_PREDICTIONS} "
                "predictions; split the file, or give -l"
            )
    namespaces = {name: reader.namespace_labels(name) for name in {pod.namespace for pod in manifests}}
    assessors = [
        Assessor(manifest, query.for_summary, wish_of(manifest, namespaces[manifest.namespace]))
        for manifest in manifests
    ]
    nearest = None
    if homeless:
        assessor = assessors[0]
        if assessor.manifest.kind != "Pod":  # a workload's pod may differ from its template
            (manifest,) = read_workloads([homeless]).manifests
            assessor = Assessor(
                manifest, True, wish_of(manifest, reader.namespace_labels(manifest.namespace))
            )
        nearest = NearestNodes(assessor, ApiPod.of(homeless), query.what_if)
    report["nodes"] = list(_node_reports(assessors, nodes, query, nearest))
    if nearest and nearest.nodes:
        _add_ways_to_make_room(nearest, reader, query, report)
    if report["nodes"]:
        report["notes"] += reader.notes
    elif query.selector:
        report["notes"].append("The cluster has no node with these labels.")
    else:
        report["notes"].append("The cluster has no node.")


def _add_ways_to_make_room(
    nearest: NearestNodes, reader: FleetReader, query: ClusterQuery, report: ClusterExplainV1
) -> None:
    nodes = reader.with_pods(nearest.nodes)
    budgets = reader.disruption_budgets()
    report["nearest"] = nearest.report(nodes, budgets or DisruptionBudgets(()))
    report["notes"] += _notes_on_preemption(nearest.assessor.manifest, report["nearest"])
    if budgets is None or query.what_if or not report["wait"]:
        return
    query.progress("Looking for pods to move")
    report["moves"] = moves_report(nearest, nodes, reader, budgets, query.kubectl_flags)
    if not report["moves"] and any(near["inTheWay"] for near in report["nearest"]):
        report["notes"].append(_NO_MOVES)


def _notes_on_preemption(manifest: PodManifest, nearest: Sequence[NearNodeV1]) -> Iterator[str]:
    if not manifest.may_preempt:
        yield "Its preemptionPolicy is Never, so it preempts no pod, whatever its priority."
    needs_a_zone = any(short["zone"] for near in nearest if near["mayPreempt"] for short in near["short"])
    if needs_a_zone and not manifest.filters.blocking_labels():
        yield (
            "It lacks the webhook's term. The default scheduler then compares only totals, so it may evict "
            "other pods than those in the way, or none."
        )


def _node_reports(
    assessors: Sequence[Assessor],
    nodes: Iterable[FleetNode],
    query: ClusterQuery,
    nearest: NearestNodes | None,
) -> Iterator[NodePodsV1]:
    """For each node, a prediction for each pod, as if none of the other pods were started."""
    for count, fleet_node in enumerate(nodes, 1):
        if count % 100 == 0:
            query.progress(f"Checking the nodes: {count}")
        node = candidate(fleet_node, query.what_if)
        notes = []
        if fleet_node.topology and not (fleet_node.topology.is_ours or fleet_node.why(Standing.UNREADABLE)):
            notes.append(FOREIGN_NOTE)
        pods = [pod_report(assessor, node, notes) for assessor in assessors]
        if nearest:
            is_first = nearest.assessor is assessors[0]
            nearest.consider(fleet_node, node, pods[0] if is_first else pod_report(nearest.assessor, node))
        yield {"node": fleet_node.name, "pods": pods}
