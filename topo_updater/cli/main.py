"""The entry points. They import only the command that is asked for."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from topo_updater import __version__
from topo_updater.cli.commands import COMMANDS, COMPLETE_VARIABLE, PLUGIN_COMMANDS, load_command, program_name
from topo_updater.findings import FindingError
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable, quoted, suggestion

_KUBECTL_FLAGS = (
    "--as",
    "--as-group",
    "--as-uid",
    "--context",
    "--kubeconfig",
    "--namespace",
    "-n",
    "--selector",
    "-l",
)
"""Those that may stand before the command, with their values."""


def main(arguments: Sequence[str] | None = None, *, as_plugin: bool = False) -> int:
    """Runs a command, and returns its exit status."""
    for stream in ("stdin", "stdout", "stderr"):
        if getattr(sys, stream) is None:  # it was closed, and now reads and writes nothing
            setattr(sys, stream, Path(os.devnull).open("r+"))  # noqa: SIM115
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or [""]
    try:
        try:
            return _run(name, rest, as_plugin=as_plugin)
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
    while at < len(arguments) and arguments[at].startswith(_KUBECTL_FLAGS):
        at += 2 if arguments[at] in _KUBECTL_FLAGS else 1
    return main([*arguments[at : at + 1], *arguments[:at], *arguments[at + 1 :]], as_plugin=True)


def _usage(*, as_plugin: bool) -> str:
    program = program_name(as_plugin=as_plugin)
    lines = [f"  {name:14}{COMMANDS[name]}" for name in (PLUGIN_COMMANDS if as_plugin else COMMANDS)]
    ending = f"\n`{program} COMMAND --help` gives its flags, with examples."
    return "\n".join([f"usage: {program} COMMAND [flags]\n\ncommands:", *lines, ending])


def _run(name: str, arguments: Sequence[str], *, as_plugin: bool) -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own lines would break the JSON log
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    if instruction := os.environ.get(COMPLETE_VARIABLE):
        return int(load_command("completion").answer_shell(instruction))
    usage = _usage(as_plugin=as_plugin)
    if name.lstrip("-") in ("h", "help", "version"):
        print(f"topo-updater {__version__}" if "version" in name else usage)
        return 0
    if not name[:1].isalnum():
        raise BadInputError(f"name a command first\n\n{usage}")
    if name not in COMMANDS:
        offered = PLUGIN_COMMANDS if as_plugin else COMMANDS
        raise BadInputError(f"unknown command {quoted(name)}; {suggestion(name, offered)}\n\n{usage}")
    # Until the manager takes over, there is nothing to wind down.
    if name in ("run", "controller", "webhook"):
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if isinstance(sys.stdout, io.TextIOWrapper):  # outside text must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    from topo_updater.cli.flags import parse_command_line
    from topo_updater.runtime.logs import configure_logging

    module = load_command(name)
    settings, options = parse_command_line(module.COMMAND, arguments, os.environ, as_plugin=as_plugin)
    configure_logging(settings.log_format, settings.v)
    status: int = module.main(settings, options)
    return status
