"""Parses a command's flags with click. They follow Go's rules, so that NFD's arguments work unchanged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import click
from click.shell_completion import CompletionItem

from topo_updater import __version__
from topo_updater.cli.commands import program_name
from topo_updater.parsing.errors import BadInputError, prefixed
from topo_updater.parsing.gostyle import parse_bool
from topo_updater.parsing.text import near_miss, printable, quoted
from topo_updater.settings import NODE_FLAGS, Flag, OneOf, Settings

ENV_PREFIX = "TOPO_FLAG_"  # not TOPO_UPDATER_: a Service of our name would set TOPO_UPDATER_PORT
_HELP_WIDTH = 100
_EPILOG = (
    f"Flags take one dash or two. Variables such as {ENV_PREFIX}KUBECONFIG set the node's flags. "
    "Every command also accepts the other flags of `run`, and ignores klog's."
)
_KLOG_VALUES = (
    "vmodule log_dir log_file log_file_max_size log_backtrace_at stderrthreshold alsologtostderrthreshold"
)
_KLOG_SWITCHES = (
    "logtostderr alsologtostderr add_dir_header one_output skip_headers skip_log_headers "
    "legacy_stderr_threshold_behavior"
)
_ABOUT = (
    Flag("help", parse_bool, None, "show this", short="h"),
    Flag("version", parse_bool, None, "show the version"),
)
_KLOG = (
    *(Flag(name, str, None, "") for name in _KLOG_VALUES.split()),
    *(Flag(name, parse_bool, None, "") for name in _KLOG_SWITCHES.split()),
)

Options = SimpleNamespace
"""A command's own flags by their keys, its `operands`, and `as_plugin`."""


@dataclass(frozen=True)
class Command:
    """A command's own flags, and what its --help says."""

    name: str
    summary: str
    examples: Sequence[str]
    shows: Sequence[str]
    """The node's flags that matter to it, by name or by group. It accepts the others too."""
    flags: tuple[Flag, ...] = ()
    ignores: tuple[Flag, ...] = ()
    """Flags that it accepts, because people give them out of habit, and does not offer."""
    operand: str = ""
    """How its help names the operand. One in brackets may be left out."""
    most_operands: int = 1
    shows_as_plugin: Sequence[str] | None = None
    """In place of `shows`, where it runs as `kubectl topo`."""

    @property
    def own_flags(self) -> tuple[Flag, ...]:
        """All that it accepts besides the node's flags."""
        return (*self.flags, *self.ignores, *_ABOUT, *_KLOG)

    @cached_property
    def by_spelling(self) -> Mapping[str, Flag]:
        """All the flags that it accepts."""
        return {spelling: flag for flag in (*self.own_flags, *NODE_FLAGS) for spelling in flag.spellings}


def parse_command_line(
    command: Command, arguments: Sequence[str], environ: Mapping[str, str], *, as_plugin: bool = False
) -> tuple[Settings, Options]:
    """The node's settings, and the command's own options. Exits after --help and --version."""
    _refuse_typos(command, arguments)
    parser = click_command(command, as_plugin=as_plugin)
    program = program_name(as_plugin=as_plugin)
    try:
        context = parser.make_context(f"{program} {command.name}", with_switch_values(command, arguments))
    except click.UsageError as error:
        raise _usage_error(error, command) from None
    options = {flag.key: _value(flag, context.params, {}) for flag in command.own_flags}
    if options["help"] or options["version"]:
        print(parser.get_help(context) if options["help"] else f"topo-updater {__version__}")
        raise SystemExit(0)
    operands = context.params["operands"]
    _check_operands(command, operands)
    settings = Settings(**{flag.key: _value(flag, context.params, environ) for flag in NODE_FLAGS})
    return settings, Options(**options, operands=operands, as_plugin=as_plugin)


def click_command(command: Command, *, as_plugin: bool) -> click.Command:
    """The command for parsing, help and completion."""
    shows = command.shows
    if as_plugin and command.shows_as_plugin is not None:
        shows = command.shows_as_plugin
    offered = [*command.flags, *_ABOUT]
    offered += [flag for flag in NODE_FLAGS if flag.name in shows or flag.group in shows]
    options = [_Option(flag, is_offered=flag in offered) for flag in (*command.own_flags, *NODE_FLAGS)]
    operands = click.Argument(
        ["operands"], nargs=-1, metavar=command.operand, type=click.Path(readable=False)
    )
    examples = "\n".join(
        example for example in command.examples if not as_plugin or example.startswith("kubectl topo")
    )
    return click.Command(
        command.name,
        params=[*options, operands],
        help=f"{command.summary}\n\nExamples:\n\n\b\n{examples}",  # \b keeps the lines as they are
        epilog=None if as_plugin else _EPILOG,
        options_metavar="[flags]",
        add_help_option=False,
        context_settings={"max_content_width": _HELP_WIDTH},
    )


def with_switch_values(command: Command, arguments: Sequence[str]) -> list[str]:
    """Gives each bare switch its value.

    In Go, a switch takes a value after `=` and never from the next word. No Python parser has that form, so
    to click a switch is a flag with a value.
    """
    words = list(arguments)
    for at in _flag_positions(command, arguments):
        flag = command.by_spelling.get(arguments[at])
        if flag and flag.is_switch:
            words[at] += "=true"
    return words


def _refuse_typos(command: Command, arguments: Sequence[str]) -> None:
    """click would take a misspelt -oneshot for -o with the value `neshot`."""
    names = {flag.name for flag in command.by_spelling.values()}
    for at in _flag_positions(command, arguments):
        spelling = arguments[at].partition("=")[0]
        if spelling not in command.by_spelling and (meant := near_miss(spelling.lstrip("-"), names)):
            raise BadInputError(f"unknown flag {quoted(spelling)}; did you mean --{meant}?")


def _flag_positions(command: Command, arguments: Sequence[str]) -> Iterator[int]:
    """Where the flags stand. A flag's value may start with a dash too."""
    at = 0
    while at < len(arguments) and arguments[at] != "--":
        if arguments[at].startswith("-"):
            yield at
        flag = command.by_spelling.get(arguments[at])
        at += 2 if flag and not flag.is_switch else 1


class _Option(click.Option):
    """One flag with all its spellings, of which the help and the completion offer only the usual ones."""

    def __init__(self, flag: Flag, *, is_offered: bool) -> None:
        super().__init__([flag.key, *flag.spellings], multiple=True, hidden=not is_offered, help=flag.help)
        self._flag = flag
        self.opts = [f"-{flag.short}", f"--{flag.name}"] if flag.short else [f"--{flag.name}"]

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        parser.add_option(obj=self, opts=self._flag.spellings, dest=self.name, action="append", nargs=1)

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        flag = self._flag
        if self.hidden:
            return None
        usage = ", ".join(self.opts)
        notes = []
        if isinstance(flag.default, str) and flag.default not in ("", "false"):
            notes.append(f"default {flag.default}")
        if flag.env:
            notes.append(f"${flag.env}")
        text = f"{flag.help} ({', '.join(notes)})" if notes else flag.help
        return usage if flag.is_switch else f"{usage} X", text

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if not isinstance(self._flag.parse, OneOf):
            return [CompletionItem(incomplete, type="file")]
        return [CompletionItem(word) for word in self._flag.parse.choices if word.startswith(incomplete)]


def _value(flag: Flag, given: Mapping[str, Sequence[str]], environ: Mapping[str, str]) -> Any:
    """The command line beats the environment, and that beats the default. Of two values the last counts."""
    origin = f"--{flag.name}"
    texts = list(given[flag.key])
    if flag.short or len(flag.name) == 1:
        texts = [text.removeprefix("=") for text in texts]  # click reads -o=json as -o with the value =json
    variables = [name for name in (ENV_PREFIX + flag.key.upper(), flag.env) if environ.get(name)]
    if not texts and variables:
        origin = variables[0]
        texts = [environ[origin]]
    if not texts:
        default = flag.default() if callable(flag.default) else flag.default
        texts = [] if default is None else [default]
    with prefixed(origin):
        if flag.repeats:
            return [flag.parse(text) for text in texts]
        return flag.parse(texts[-1]) if texts else None


def _check_operands(command: Command, operands: Sequence[str]) -> None:
    extra = operands[command.most_operands :] if command.operand else operands
    is_switch_value = bool(operands) and operands[-1] in ("true", "false")
    if is_switch_value and command.operand.startswith("["):  # and no node's name
        extra = extra or operands
    if extra:
        fix = "a switch takes its value only as --flag=value" if is_switch_value else "see --help"
        raise BadInputError(f"unrecognized arguments: {printable(' '.join(extra), 200)}; {fix}")
    if not operands and command.operand and not command.operand.startswith("["):
        raise BadInputError(f"{command.name} needs {command.operand}; see --help")


def _usage_error(error: click.UsageError, command: Command) -> BadInputError:
    if isinstance(error, click.BadOptionUsage):
        flag = command.by_spelling[error.option_name]
        return BadInputError(f"--{flag.name} needs a value ({flag.help})")
    if isinstance(error, click.NoSuchOption):
        return BadInputError(f"unrecognized arguments: {printable(error.option_name, 200)}; see --help")
    return BadInputError(f"{printable(error.format_message(), 200)}; see --help")
