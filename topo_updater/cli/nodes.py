"""`topo-updater nodes`."""

from topo_updater.cli.cluster_flags import CLUSTER_FLAGS, NAMESPACE_FLAG, connect, object_name
from topo_updater.cli.flags import Command, Options
from topo_updater.cli.render.documents import as_document
from topo_updater.cli.render.nodes import render_nodes
from topo_updater.cli.render.terminal import progress
from topo_updater.findings import FindingError, Kind
from topo_updater.fleet.reader import FleetReader
from topo_updater.nodes.packing import MAX_DEVICES
from topo_updater.nodes.report import nodes_report
from topo_updater.nodes.stranded import USUAL_SIZES
from topo_updater.parsing.gostyle import parse_bool
from topo_updater.parsing.text import quoted
from topo_updater.settings import Flag, OneOf, Settings, number_from

COMMAND = Command(
    "nodes",
    "Show what each node's zones have free, and the devices that are stranded.",
    ["kubectl topo nodes -l pool=gpu", "kubectl topo nodes gpu-7", "topo-updater nodes --size 4 -o json"],
    ("kubeconfig",),
    (
        Flag("output", OneOf("table", "json", "yaml"), "table", "table, json or yaml", short="o"),
        Flag(
            "size",
            number_from(1, MAX_DEVICES),
            None,
            "devices per pod, for the stranded ones; else 2, 4 and 8",
        ),
        Flag("all-pods", parse_bool, "false", "read the pods for their shapes, however many there are"),
        *CLUSTER_FLAGS,
    ),
    ignores=(NAMESPACE_FLAG,),
    operand="[NODE]",
)


def main(settings: Settings, options: Options) -> int:
    """Prints a line for each node, or the zones of one."""
    name = object_name(options.operands[0].removeprefix("node/")) if options.operands else ""
    with progress() as show:
        reader = FleetReader(
            connect(settings, options), show, pods="all" if options.all_pods else "affordable"
        )
        report = nodes_report(reader, options.selector, name, [options.size] if options.size else USUAL_SIZES)
        if name and not report["nodes"]:
            message = f"the cluster has no Node {quoted(name)}"
            if options.selector:
                message += " with these labels"
            raise FindingError(Kind.NODE_MISSING, name, message, "`kubectl topo nodes` lists them")
    if settings.topology_manager_policy or settings.topology_manager_scope:
        report["notes"].append("This shows the policies that the nodes have. `plan` answers for others.")
    if options.output == "table":
        print(render_nodes(report, in_detail=bool(name)))
    else:
        print(as_document(report, options.output, indent=None))
    return 0
