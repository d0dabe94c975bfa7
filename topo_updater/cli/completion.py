"""`topo-updater completion`, and the answers to a shell's and to kubectl's questions."""

import os
import sys
from collections.abc import Sequence

import click
from click import shell_completion

from topo_updater.cli.commands import COMMANDS, COMPLETE_VARIABLE, PLUGIN_COMMANDS, load_command
from topo_updater.cli.flags import Command, Options, click_command, with_switch_values
from topo_updater.settings import OneOf, Settings

COMMAND = Command(
    "completion",
    "Print the script that completes the commands and flags in a shell.",
    ["topo-updater completion bash > ~/.local/share/bash-completion/completions/topo-updater"],
    (),
    operand="bash|zsh|fish",
)
_COMPLETE_FILES = ":0"
_NO_FILES = ":4"
"""These two are cobra's directives, one of which ends a plugin's answer to kubectl."""


def main(_settings: Settings, options: Options) -> int:
    """Prints the script."""
    shell = OneOf("bash", "zsh", "fish")(options.operands[0])
    return answer_shell(f"{shell}_source")


def answer_shell(instruction: str) -> int:
    """Does what the script has asked for in its variable."""
    words = os.environ.get("COMP_WORDS", "").split()
    group = _group(list(COMMANDS), words, as_plugin=False)
    return shell_completion.shell_complete(group, {}, "topo-updater", COMPLETE_VARIABLE, instruction)


def kubectl_main() -> int:
    """`kubectl_complete-topo`, which kubectl calls with the words after `kubectl topo`."""
    *words, incomplete = sys.argv[1:] or [""]
    if words and words[0] in PLUGIN_COMMANDS:
        words = with_switch_values(load_command(words[0]).COMMAND, words)
    group = _group(PLUGIN_COMMANDS, words, as_plugin=True)
    items = shell_completion.ShellComplete(group, {}, "kubectl topo", "").get_completions(words, incomplete)
    for item in items:
        if item.type == "plain":
            print(f"{item.value}\t{item.help}" if item.help else item.value)
    print(_COMPLETE_FILES if any(item.type == "file" for item in items) else _NO_FILES)
    return 0


def _group(names: Sequence[str], words: Sequence[str], *, as_plugin: bool) -> click.Group:
    """Only a command that has been typed is imported, since some of them need Linux."""
    group = click.Group(add_help_option=False)
    for name in names:
        if name in words:
            group.add_command(click_command(load_command(name).COMMAND, as_plugin=as_plugin))
        else:
            group.add_command(click.Command(name, short_help=COMMANDS[name]))
    return group
