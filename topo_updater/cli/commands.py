"""The commands. Each has a module with `COMMAND` and `main`, which is imported only when it is used."""

import importlib
from types import ModuleType

COMMANDS = {
    "run": "the daemon: keep this node's NodeResourceTopology current",
    "dump": "show a node as its daemon sees it",
    "explain": "say why a pod waits or was refused, or whether and where one would fit",
    "nodes": "show what the zones of the cluster's nodes have free",
    "plan": "compare the ways to align pods, and say what a policy would break",
    "doctor": "check the cluster or a node, and give the fix for each fault",
    "webhook": "make the default scheduler respect NUMA zones, for every pod",
    "slots": "print the config that makes any scheduler respect NUMA zones for a workload",
    "controller": "keep Karpenter's NodeOverlays equal to what each pool's nodes have",
    "overlay": "print Karpenter NodeOverlays for extended resources",
    "check-config": "check a config file before it is rolled out",
    "completion": "print the script that completes these commands in a shell",
}
PLUGIN_COMMANDS = ("explain", "nodes", "plan", "doctor", "dump", "slots")
"""Those that `kubectl topo` offers."""
COMPLETE_VARIABLE = "_TOPO_UPDATER_COMPLETE"
"""A shell sets it to ask for completions."""


def program_name(*, as_plugin: bool) -> str:
    """The name by which the user has called us."""
    return "kubectl topo" if as_plugin else "topo-updater"


def load_command(name: str) -> ModuleType:
    """The module of a command."""
    return importlib.import_module(f"topo_updater.cli.{name.replace('-', '_')}")
