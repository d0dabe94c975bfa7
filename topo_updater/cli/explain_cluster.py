"""`explain` from the published objects, for a file or for a pod or workload of the cluster."""

import json
from argparse import Namespace
from collections.abc import Iterable, Sequence

from topo_updater.admission.manifests import PodManifest, pod_manifests
from topo_updater.admission.prediction import already_bound
from topo_updater.cli.cluster_flags import connect
from topo_updater.cli.operands import read_manifests
from topo_updater.cli.render.cluster_explanation import node_reports, render_cluster_explanation
from topo_updater.cli.render.terminal import progress
from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.fleet import FleetNode, FleetReader
from topo_updater.cluster.workloads import Reference, last_refusal, read_object
from topo_updater.config.settings import Settings
from topo_updater.findings import FindingError, Kind
from topo_updater.formats.outputs import ClusterExplainV1
from topo_updater.parsing.errors import BadInputError, prefixed

MAX_PREDICTIONS = 100_000


def explain_in_cluster(settings: Settings, options: Namespace, reference: Reference | None) -> int:
    """The status is 0 if each pod fits some node."""
    report: ClusterExplainV1 = {"refusal": None, "nodes": [], "skipped": [], "notes": []}
    manifests, report["skipped"] = ([], []) if reference else read_manifests(options.operand)
    client = connect(settings, options)
    if reference:
        manifests = _look_up(client, reference, options.namespace or client.default_namespace(), report)
    try:
        if manifests:
            _predict(client, manifests, options, report)
    except FindingError as error:
        if not report["refusal"]:
            raise
        report["notes"].append(f"Where it would fit now is not known: {error}")
    print(json.dumps(report) if options.output == "json" else render_cluster_explanation(report))
    fits = [any(node["pods"][at]["schedulable"] for node in report["nodes"]) for at in range(len(manifests))]
    return int(not (fits and all(fits)))


def _look_up(
    client: Client, reference: Reference, namespace: str, report: ClusterExplainV1
) -> list[PodManifest]:
    what = f"{reference.kind}/{reference.name} in the namespace {namespace}"
    found: Json | None = None
    try:
        found = read_object(client, reference, namespace)
    except ApiError as error:
        failure = _failure(error, what)
    report["refusal"] = last_refusal(client, reference, namespace, found)
    if not found:
        if not report["refusal"]:
            raise failure
        report["notes"].append(f"Only its Event was read: {failure.finding.message}.")
        return []
    phase = (found.get("status") or {}).get("phase")
    if found["kind"] == "Pod" and (node := found["spec"].get("nodeName")) and phase in ("Pending", "Running"):
        report["notes"].append(already_bound(node))
    with prefixed(what):
        return pod_manifests([found])


def _failure(error: ApiError, what: str) -> FindingError:
    if error.status == 404:
        return FindingError(Kind.API_REFUSED, what, f"there is no {what}", "Check the name, and -n")
    if error.status == 403:
        fix = "Check -n and --context, or ask for a Role with get on that kind"
        return FindingError(Kind.API_FORBIDDEN, what, f"you may not read {what}", fix)
    return FindingError(
        Kind.API_UNREACHABLE, what, f"cannot read {what}: {error}", "Check --kubeconfig and --context"
    )


def _predict(
    client: Client, manifests: Sequence[PodManifest], options: Namespace, report: ClusterExplainV1
) -> None:
    with progress() as show:
        reader = FleetReader(client, show)
        label_keys = [key for one in manifests for key in one.filters.label_keys()]
        nodes: Iterable[FleetNode] = reader.read(options.selector, label_keys=label_keys)
        if len(manifests) > 1:  # no cluster is too large for one pod, whose predictions can so begin at once
            nodes = [*nodes]
            if len(nodes) * len(manifests) > MAX_PREDICTIONS:
                raise BadInputError(
                    f"{len(manifests)} pods on {len(nodes)} nodes are past the limit of {MAX_PREDICTIONS} "
                    "predictions; split the file, or give -l"
                )
        report["nodes"] = [*node_reports(manifests, nodes, show, for_summary=options.output == "text")]
    none = f"The cluster has no node{' with these labels' * bool(options.selector)}."
    report["notes"] += reader.notes if report["nodes"] else [none]
