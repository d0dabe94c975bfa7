"""A command line by Go's rules, so that NFD's arguments work unchanged: one dash or two, `-f=v` or `-f v`."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from topo_updater import __version__
from topo_updater.config.settings import Settings
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.gostyle import parse_bool
from topo_updater.parsing.text import quoted, suggestion

ENV_PREFIX = "TOPO_FLAG_"  # not TOPO_UPDATER_: a Service of our name would set TOPO_UPDATER_PORT


@dataclass(frozen=True)
class Flag:
    name: str
    parse: Callable[[str], object]
    default: str | Callable[[], str] | None
    help: str
    env: str = ""
    short: str = ""

    @property
    def is_switch(self) -> bool:
        return self.parse is parse_bool

    @property
    def key(self) -> str:
        return self.name.replace("-", "_")


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    examples: str
    flags: tuple[Flag, ...] = ()
    operand: str = ""


NODE_FLAGS = tuple(Flag(field.name.replace("_", "-"), **field.metadata) for field in fields(Settings))
_KLOG_VALUES = "vmodule log_dir log_file log_file_max_size log_backtrace_at stderrthreshold"
_KLOG_SWITCHES = "logtostderr alsologtostderr add_dir_header one_output skip_headers skip_log_headers"
_IGNORED = (
    *(Flag(name, str, None, "") for name in _KLOG_VALUES.split()),
    *(Flag(name, parse_bool, None, "") for name in _KLOG_SWITCHES.split()),
)
_BUILT_IN = (
    Flag("help", parse_bool, None, "show this", short="h"),
    Flag("version", parse_bool, None, "show the version"),
)


def parse_command_line(
    command: Command, arguments: Sequence[str], environ: Mapping[str, str]
) -> tuple[Settings, argparse.Namespace]:
    """The node's settings, and the command's own options. Exits after --help and --version."""
    given, operands = _split(arguments, (*command.flags, *NODE_FLAGS, *_IGNORED, *_BUILT_IN))
    if given.get("help") or given.get("version"):
        print(_help(command) if given.get("help") else f"topo-updater {__version__}")
        raise SystemExit(0)
    if len(operands) > bool(command.operand):
        extra = operands[-1]
        fix = "a switch takes its value only as --flag=value" if extra in ("true", "false") else "see --help"
        raise BadInputError(f"unexpected argument {quoted(extra)}; {fix}")
    if command.operand and not operands:
        raise BadInputError(f"{command.name} needs {command.operand}; see --help")
    settings = Settings(**{flag.key: _value(flag, given, environ) for flag in NODE_FLAGS})
    options = {flag.key: _value(flag, given, {}) for flag in command.flags}
    return settings, argparse.Namespace(**options, operand=next(iter(operands), None))


def _split(arguments: Sequence[str], flags: Sequence[Flag]) -> tuple[dict[str, object], list[str]]:
    by_name = {name: flag for flag in flags for name in (flag.name, flag.short) if name}
    given: dict[str, object] = {}
    operands: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            operands += remaining
        elif argument == "-" or not argument.startswith("-"):
            operands.append(argument)
        else:
            name, has_value, value = argument.removeprefix("-").removeprefix("-").partition("=")
            flag = by_name.get(name)
            if flag is None and not has_value and by_name.get(name[:1]) and not argument.startswith("--"):
                flag, has_value, value = _joined(by_name[name[:1]], name[1:]), "=", name[1:]
            if flag is None:
                close = suggestion(f"--{name}", (f"--{flag.name}" for flag in flags if flag.help))
                raise BadInputError(
                    f"unknown flag {quoted(argument)}; {close if '?' in close else 'see --help'}"
                )
            text = value if has_value else "true" if flag.is_switch else next(remaining, None)
            if text is None:
                raise BadInputError(f"--{flag.name} needs a value ({flag.help})")
            given[flag.name] = _parse(flag, text, f"--{flag.name}")
    return given, operands


def _joined(flag: Flag, value: str) -> Flag | None:
    """kubectl's habit: -ojson."""
    try:
        flag.parse(value)
    except BadInputError:
        return None
    return flag


def _value(flag: Flag, given: Mapping[str, object], environ: Mapping[str, str]) -> Any:
    if flag.name in given:
        return given[flag.name]
    for variable in (ENV_PREFIX + flag.key.upper(), flag.env):
        if environ.get(variable):
            return _parse(flag, environ[variable], variable)
    default = flag.default() if callable(flag.default) else flag.default
    return None if default is None else _parse(flag, default, f"--{flag.name}")


def _parse(flag: Flag, text: str, origin: str) -> object:
    try:
        return flag.parse(text)
    except BadInputError as error:
        raise BadInputError(f"{origin}: {error}") from None


def _help(command: Command) -> str:
    parser = argparse.ArgumentParser(
        usage=f"topo-updater {command.name} [flags] {command.operand}",
        description=f"{command.summary}\n\nexamples:\n{command.examples}",
        epilog=f"Flags take one dash or two. {ENV_PREFIX}SLEEP_INTERVAL and so on set the node's flags.\n"
        "klog's other flags are accepted and ignored.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    for title, flags in (("flags", (*command.flags, *_BUILT_IN)), ("the node's flags", NODE_FLAGS)):
        group = parser.add_argument_group(title)
        for flag in flags:
            names = [*([f"-{flag.short}"] if flag.short else []), f"--{flag.name}"]
            default = flag.default if isinstance(flag.default, str) and flag.default != "false" else ""
            notes = ", ".join(filter(None, (default and f"default {default}", flag.env and f"${flag.env}")))
            text = f"{flag.help} ({notes})" if notes else flag.help
            if flag.is_switch:
                group.add_argument(*names, action="store_true", help=text)
            else:
                group.add_argument(*names, metavar="X", help=text)
    return parser.format_help().rstrip()
