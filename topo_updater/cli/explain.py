"""`topo-updater explain`."""

import os
from collections.abc import Sequence

from topo_updater.cli.cluster_flags import (
    AS_WRITTEN_FLAG,
    CLUSTER_FLAGS,
    NAMESPACE_FLAG,
    connect,
    kubectl_flags,
)
from topo_updater.cli.flags import Command, Options
from topo_updater.cli.operands import read_pods
from topo_updater.cli.render.cluster_explanation import render_cluster_explanation
from topo_updater.cli.render.documents import as_document
from topo_updater.cli.render.explanation import render_explanation
from topo_updater.cli.render.terminal import progress
from topo_updater.cli.what_if_flags import MANAGER_FLAGS, TOPOLOGY_MANAGER_FLAGS, what_if_of
from topo_updater.cluster.client import Client
from topo_updater.dump.saved import SavedSnapshot, load
from topo_updater.explain.in_cluster import ClusterQuery, each_pod_fits, explain_manifests, explain_object
from topo_updater.explain.report import explain_report
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.gostyle import parse_bool
from topo_updater.parsing.text import quoted
from topo_updater.runtime import Clock
from topo_updater.settings import CLUSTER, KUBELET, Flag, OneOf, Settings
from topo_updater.workloads.reference import Reference

COMMAND = Command(
    "explain",
    "Say why a pod waits or was refused, or whether and where one would fit now.",
    [
        "kubectl topo explain pod/trainer-0 -n ml",
        "kubectl topo explain deployment server -l pool=gpu",
        "kubectl topo explain --all-nodes pod.yaml",
        "kubectl topo explain pod.yaml --topology-manager-policy=single-numa-node",
        "topo-updater explain pod.yaml",
        "topo-updater explain --from node.json pod.yaml",
    ],
    (CLUSTER, KUBELET, "sysfs-root", "procfs-root"),
    (
        Flag("output", OneOf("text", "json", "yaml"), "text", "text, json or yaml", short="o"),
        Flag("all-nodes", parse_bool, "false", "use the cluster's objects, not this machine", short="A"),
        Flag("from", str, None, "use this snapshot, not this machine"),
        AS_WRITTEN_FLAG,
        NAMESPACE_FLAG,
        *CLUSTER_FLAGS,
        *MANAGER_FLAGS,
    ),
    operand="POD.yaml|KIND/NAME|KIND NAME",
    most_operands=2,
    shows_as_plugin=("kubeconfig", *TOPOLOGY_MANAGER_FLAGS),
)


def main(settings: Settings, options: Options) -> int:
    """Prints a prediction for each pod. The status is 0 only if all of them fit."""
    snapshot_file = vars(options)["from"]
    reference = _reference(options.operands)
    names_cluster = (
        reference or options.all_nodes or options.selector or options.context or vars(options)["as"]
    )
    if names_cluster and snapshot_file is not None:
        raise BadInputError("--from is about one saved node; give it a file, and no flag for the cluster")
    if names_cluster or (options.as_plugin and snapshot_file is None):
        return _in_cluster(settings, options, reference)
    if snapshot_file == options.operands[0] == "-":
        raise BadInputError("only one of the pod and the snapshot can come from standard input")
    client = Client(settings.kubeconfig, Clock(), optional=True) if snapshot_file is None else None
    manifests, skipped = read_pods(options, client)
    node = _this_node(settings) if snapshot_file is None else load(snapshot_file)
    report = explain_report(manifests, skipped, node, what_if_of(settings, options))
    print(render_explanation(report) if options.output == "text" else as_document(report, options.output))
    return 0 if all(pod["schedulable"] for pod in report["pods"]) else 1


def _reference(operands: Sequence[str]) -> Reference | None:
    """The object of the cluster that the operands name, or None for a file."""
    if len(operands) == 1:
        return None if os.path.lexists(operands[0]) else Reference.of(operands[0])
    if reference := Reference.of("/".join(operands)):
        return reference
    given = quoted(" ".join(operands))
    raise BadInputError(f"{given} is no kind and name; write it like `pod NAME`, or give one file")


def _this_node(settings: Settings) -> SavedSnapshot:
    from topo_updater.dump.inspection import NodeInspection  # a laptop needs neither gRPC nor Linux

    return NodeInspection(settings, Clock()).once()


def _in_cluster(settings: Settings, options: Options, reference: Reference | None) -> int:
    client = connect(settings, options)
    manifests, skipped = ([], []) if reference else read_pods(options, client, client.default_namespace())
    with progress() as show:
        query = ClusterQuery(
            client,
            options.selector,
            show,
            for_summary=options.output == "text",
            what_if=what_if_of(settings, options),
            has_dry_run=not options.as_written,
            kubectl_flags=kubectl_flags(settings, options),
        )
        if reference:
            report = explain_object(reference, options.namespace or client.default_namespace(), query)
        else:
            report = explain_manifests(manifests, skipped, query)
    if options.output == "text":
        print(render_cluster_explanation(report))
    else:
        print(as_document(report, options.output, indent=None))
    return 0 if each_pod_fits(report) else 1
