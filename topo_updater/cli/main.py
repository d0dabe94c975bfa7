"""The entry points. They import only the command that is asked for."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from topo_updater import __version__
from topo_updater.findings import FindingError
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import quoted, suggestion

COMMANDS = {
    "run": "the daemon: keep this node's NodeResourceTopology current",
    "dump": "show the node as the daemon sees it",
    "explain": "say whether kubelet would admit a pod here, in which zone, or what is short",
    "doctor": "check this node's set-up, and give the fix for each fault",
    "overlay": "print Karpenter NodeOverlays for extended resources",
}
_USAGE = "\n".join(
    [
        "usage: topo-updater COMMAND [flags]\n\ncommands:",
        *(f"  {name:9}{summary}" for name, summary in COMMANDS.items()),
        "\n`topo-updater COMMAND --help` gives its flags, with examples.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or [""]
    if name.lstrip("-") in ("h", "help", "version"):
        print(f"topo-updater {__version__}" if "version" in name else _USAGE)
        return 0
    try:
        if name not in COMMANDS:
            close = f"unknown command {quoted(name)}; {suggestion(name, COMMANDS)}"
            raise BadInputError(f"{close if name[:1].isalnum() else 'name a command first'}\n\n{_USAGE}")
        return _run(name, rest)
    except (BadInputError, FindingError) as error:
        print(f"topo-updater: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadInputError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def nfd_main() -> int:
    """`nfd-topology-updater`, which is `topo-updater run`."""
    return main(["run", *sys.argv[1:]])


def _run(name: str, arguments: Sequence[str]) -> int:
    if name == "run":  # until the manager takes over, there is nothing to wind down
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if isinstance(sys.stdout, io.TextIOWrapper):  # outside text must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own lines would break the JSON log
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from topo_updater.cli.flags import parse_command_line
    from topo_updater.runtime.logs import configure_logging

    module = importlib.import_module(f"topo_updater.cli.{name}")
    settings, options = parse_command_line(module.COMMAND, arguments, os.environ)
    configure_logging(settings.log_format, settings.v)
    status: int = module.main(settings, options)
    sys.stdout.flush()
    return status
