"""The entry points. They import only the command that is asked for."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from topo_updater import __version__
from topo_updater.findings import FindingError
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable, quoted, suggestion

COMMANDS = {
    "run": "the daemon: keep this node's NodeResourceTopology current",
    "dump": "show the node as the daemon sees it",
    "explain": "say why kubelet refused a pod, or whether and where one would fit",
    "nodes": "show what the zones of the cluster's nodes have free",
    "doctor": "check this node's set-up, and give the fix for each fault",
    "slots": "print the config that makes any scheduler respect NUMA zones for a workload",
    "controller": "keep Karpenter's NodeOverlays equal to what each pool's nodes have",
    "overlay": "print Karpenter NodeOverlays for extended resources",
    "check-config": "check a config file before it is rolled out",
}
_KUBECTL_FLAGS = ("--context", "--kubeconfig", "--namespace", "-n", "--selector", "-l")
_USAGE = "\n".join(
    [
        "usage: topo-updater COMMAND [flags]\n\ncommands:",
        *(f"  {name:14}{summary}" for name, summary in COMMANDS.items()),
        "\n`topo-updater COMMAND --help` gives its flags, with examples.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    for stream in ("stdin", "stdout", "stderr"):  # one that is closed reads and writes nothing
        setattr(sys, stream, getattr(sys, stream) or Path(os.devnull).open("r+"))  # noqa: SIM115
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or [""]
    try:
        try:
            return _run(name, rest)
        finally:
            sys.stdout.flush()
    except (BadInputError, FindingError) as error:
        return _fail(error, 2 if isinstance(error, BadInputError) else 1)
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):  # as under `| head`
            return 0
        return _fail(f"cannot write {printable(error.filename or 'the output')}: {error.strerror}", 1)


def _fail(cause: object, status: int) -> int:
    try:
        print(f"topo-updater: {cause}", file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)
    return status


def _discard(stream: TextIO) -> None:
    """Python would try again to write what is buffered, when it exits."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def nfd_main() -> int:
    """`nfd-topology-updater`, which is `topo-updater run`."""
    return main(["run", *sys.argv[1:]])


def kubectl_main() -> int:
    """`kubectl topo`. It is about the cluster, and takes kubectl's flags before the command too."""
    arguments = sys.argv[1:]
    at = 0
    while arguments[at:] and arguments[at].partition("=")[0] in _KUBECTL_FLAGS:
        at += 1 if "=" in arguments[at] else 2
    command, rest = arguments[at : at + 1], arguments[:at] + arguments[at + 1 :]
    is_about_cluster = command == ["explain"] and not any(
        one.lstrip("-").startswith("from") and one[0] == "-" for one in rest
    )
    return main([*command, *["--all-nodes"] * is_about_cluster, *rest])


def _run(name: str, arguments: Sequence[str]) -> int:
    if name.lstrip("-") in ("h", "help", "version"):
        print(f"topo-updater {__version__}" if "version" in name else _USAGE)
        return 0
    if name not in COMMANDS:
        close = f"unknown command {quoted(name)}; {suggestion(name, COMMANDS)}"
        raise BadInputError(f"{close if name[:1].isalnum() else 'name a command first'}\n\n{_USAGE}")
    if name in ("run", "controller"):  # until the manager takes over, there is nothing to wind down
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if isinstance(sys.stdout, io.TextIOWrapper):  # outside text must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own lines would break the JSON log
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from topo_updater.cli.flags import parse_command_line
    from topo_updater.runtime.logs import configure_logging

    module = importlib.import_module(f"topo_updater.cli.{name.replace('-', '_')}")
    settings, options = parse_command_line(module.COMMAND, arguments, os.environ)
    configure_logging(settings.log_format, settings.v)
    status: int = module.main(settings, options)
    return status
