"""`topo-updater plan`."""

from dataclasses import replace

from topo_updater.cli.cluster_flags import CLUSTER_FLAGS, NAMESPACE_FLAG, connect
from topo_updater.cli.flags import Command, Options
from topo_updater.cli.render.documents import as_document
from topo_updater.cli.render.plan import render_plan
from topo_updater.cli.render.terminal import progress
from topo_updater.cli.what_if_flags import MANAGER_FLAGS, TOPOLOGY_MANAGER_FLAGS, what_if_of
from topo_updater.plan.report import plan_report
from topo_updater.settings import Flag, OneOf, Settings

COMMAND = Command(
    "plan",
    "Compare the ways to align pods, and say what one policy would break. The default is single-numa-node.",
    [
        "kubectl topo plan",
        "kubectl topo plan -l pool=gpu --topology-manager-policy=restricted --topology-manager-scope=pod",
        "topo-updater plan --cpu-manager-policy=static -o json",
    ],
    ("kubeconfig", *TOPOLOGY_MANAGER_FLAGS),
    (
        Flag("output", OneOf("text", "json", "yaml"), "text", "text, json or yaml", short="o"),
        *CLUSTER_FLAGS,
        *MANAGER_FLAGS,
    ),
    ignores=(NAMESPACE_FLAG,),
)


def main(settings: Settings, options: Options) -> int:
    """Prints the plan. It changes nothing in the cluster."""
    what_if = what_if_of(settings, options)
    if not what_if.policy:
        what_if = replace(what_if, policy="single-numa-node")
    with progress() as show:
        report = plan_report(connect(settings, options), options.selector, what_if, show)
    print(
        render_plan(report) if options.output == "text" else as_document(report, options.output, indent=None)
    )
    return 0
