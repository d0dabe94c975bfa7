"""`topo-updater explain`."""

import json
from argparse import Namespace

from topo_updater.cli.flags import Command
from topo_updater.cli.operands import read_manifests
from topo_updater.cli.render.explanation import explain_report, render_explanation
from topo_updater.collect.inspection import NodeInspection
from topo_updater.config.settings import CLUSTER, KUBELET, Flag, Settings, one_of
from topo_updater.formats.snapshot import load
from topo_updater.parsing.errors import BadInputError
from topo_updater.runtime import Clock

COMMAND = Command(
    "explain",
    "Say whether kubelet would admit a pod on this node now, in which zone, or what is short.",
    [
        "topo-updater explain pod.yaml",
        "kubectl get deployment trainer -o yaml | topo-updater explain -",
        "topo-updater explain --from node.json pod.yaml",
    ],
    (CLUSTER, KUBELET, "config", "sysfs-root", "procfs-root"),
    (
        Flag("output", one_of("text", "json"), "text", "text or json", short="o"),
        Flag("from", str, None, "use this snapshot, not this machine"),
    ),
    operand="POD.yaml",
)


def main(settings: Settings, options: Namespace) -> int:
    """Prints a prediction for each pod of the file. The status is 0 only if all of them fit."""
    source, file = vars(options)["from"], options.operand
    if source == file == "-":
        raise BadInputError("only one of the pod and the snapshot can come from standard input")
    manifests = read_manifests(file)
    seen = NodeInspection(settings, Clock()).once() if source is None else load(source)
    report = explain_report(manifests, seen)
    print(json.dumps(report, indent=2) if options.output == "json" else render_explanation(report))
    return int(any(pod["verdict"] != "admitted" for pod in report["pods"]))
