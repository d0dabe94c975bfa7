"""`topo-updater doctor`."""

import json

from topo_updater.cli.cluster_flags import connect
from topo_updater.cli.flags import Command, Options
from topo_updater.cli.node_operand import NODE_OPERAND_FLAGS, is_about_a_cluster, named_daemon
from topo_updater.cli.render.terminal import finding_lines, wrapped
from topo_updater.doctor.outputs import DoctorV1
from topo_updater.doctor.remote import remote_checks
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.gostyle import parse_bool
from topo_updater.runtime import Clock
from topo_updater.settings import CLUSTER, HARDWARE, KUBELET, MOCK, OBJECT, Flag, OneOf, Settings

COMMAND = Command(
    "doctor",
    "Check the cluster or one node, and give the fix for each fault.",
    [
        "kubectl topo doctor",
        "kubectl topo doctor gpu-7",
        "topo-updater doctor",
        "topo-updater doctor --all-nodes -o json",
    ],
    (CLUSTER, OBJECT, KUBELET, HARDWARE, MOCK, "no-publish"),
    (
        Flag("output", OneOf("text", "json"), "text", "text or json", short="o"),
        Flag("all-nodes", parse_bool, "false", "check the cluster, not this machine", short="A"),
        *NODE_OPERAND_FLAGS,
    ),
    operand="[NODE]",
    shows_as_plugin=("kubeconfig",),
)
_STYLES = {"ok": "green", "fault": "red", "skipped": "dim"}


def main(settings: Settings, options: Options) -> int:
    """Prints the result of each check. The status is 1 if any found a fault."""
    report = _report(settings, options)
    lines = []
    for check in report["checks"]:
        title = f"{check['name']}: {check['skippedBecause']}" if check["skippedBecause"] else check["name"]
        lines += wrapped(title, f"{check['status']:9}", style=_STYLES[check["status"]])
        lines += [line for fault in check["faults"] for line in finding_lines(fault, " " * 9)]
        lines += [line for note in check["notes"] for line in wrapped(note, " " * 9)]
    print(json.dumps(report, indent=2) if options.output == "json" else "\n".join(lines))
    return 0 if report["ok"] else 1


def _report(settings: Settings, options: Options) -> DoctorV1:
    if options.operands and options.all_nodes:
        raise BadInputError("give a node's name or --all-nodes, and not both")
    if not options.operands and (options.all_nodes or is_about_a_cluster(options)):
        from topo_updater.doctor.cluster.checks import check_cluster  # a daemon's pod has no memory to spare

        return check_cluster(connect(settings, options), options.namespace or "")
    daemon = named_daemon(settings, options, COMMAND)
    return remote_checks(daemon) if daemon else _check_this_node(settings)


def _check_this_node(settings: Settings) -> DoctorV1:
    # A laptop needs neither gRPC nor Linux.
    from topo_updater.doctor.checks import run_checks
    from topo_updater.dump.inspection import NodeInspection

    return run_checks(NodeInspection(settings, Clock(), needs_hardware=False))
