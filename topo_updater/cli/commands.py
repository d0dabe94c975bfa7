"""The commands. Each has a module with `COMMAND` and `main`, which is imported only when it is used."""

import importlib
from types import ModuleType

COMMANDS = {
    "run": "the daemon: keep this node's NodeResourceTopology current",
    "dump": "show the node as the daemon sees it",
    "explain": "say why kubelet refused a pod, or whether and where one would fit",
    "nodes": "show what the zones of the cluster's nodes have free",
    "plan": "compare the ways to align pods, and say what a policy would break",
    "doctor": "check this node's set-up, and give the fix for each fault",
    "webhook": "make the default scheduler respect NUMA zones, for every pod",
    "slots": "print the config that makes any scheduler respect NUMA zones for a workload",
    "controller": "keep Karpenter's NodeOverlays equal to what each pool's nodes have",
    "overlay": "print Karpenter NodeOverlays for extended resources",
    "check-config": "check a config file before it is rolled out",
    "completion": "print the script that completes these commands in a shell",
}
COMPLETE_VARIABLE = "_TOPO_UPDATER_COMPLETE"
"""A shell sets it to ask for completions."""


def load_command(name: str) -> ModuleType:
    """The module of a command."""
    return importlib.import_module(f"topo_updater.cli.{name.replace('-', '_')}")
