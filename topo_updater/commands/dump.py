"""`topo-updater dump`."""

import json
import sys
from argparse import Namespace

import yaml

from topo_updater.commands.look import Look
from topo_updater.commands.report import build_report
from topo_updater.commands.saved import Saved, load, save
from topo_updater.commands.table import render_table
from topo_updater.config.flags import Command, Flag
from topo_updater.config.settings import Settings, one_of
from topo_updater.daemon.logs import configure_logging
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.gostyle import parse_bool
from topo_updater.parsing.text import printable
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.nrt import build_nrt

COMMAND = Command(
    "dump",
    "Show the node as the daemon sees it.",
    """\
  topo-updater dump
  topo-updater dump -o nrt
  topo-updater dump --watch
  topo-updater dump --save node.json
  topo-updater dump --from node.json""",
    (
        Flag(
            "output", one_of("table", "json", "yaml", "nrt"), "table", "table, json, yaml or nrt", short="o"
        ),
        Flag("save", str, None, "also write a snapshot to this file; with -, print only the snapshot"),
        Flag("from", str, None, "show this snapshot, not this machine; - is standard input"),
        Flag("watch", parse_bool, "false", "show the node again whenever it changes", short="w"),
    ),
)
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def main(settings: Settings, options: Namespace) -> int:
    configure_logging(settings)
    source = vars(options)["from"]
    if options.watch and (source is not None or options.save is not None):
        raise BadInputError("--watch follows the live node; leave out --from and --save")
    if options.watch:
        return _watch(Look(settings), options.output)
    seen = Look(settings).once() if source is None else load(source)
    if options.save is not None:
        save(seen, options.save)
    if options.save != "-":
        _show(*_render(seen, options.output))
    return 0


def _watch(look: Look, output: str) -> int:
    shown = None
    for seen in look.follow():
        if (rendered := _render(seen, output)) != shown:
            if output == "table" and sys.stdout.isatty():
                sys.stdout.write(_CLEAR_SCREEN)
            elif shown and output in ("table", "yaml"):
                print("---")
            _show(*rendered)
            shown = rendered
    return 0


def _render(seen: Saved, output: str) -> tuple[str, list[str]]:
    """The text, and the warnings that it has no place for."""
    usage = compute_usage(seen.snapshot, seen.rules)
    if output == "nrt":
        return json.dumps(build_nrt(seen.snapshot, usage, seen.rules), indent=2), list(
            map(str, usage.findings)
        )
    report = build_report(seen.snapshot, usage, seen.rules, seen.hardware)
    if output == "table":
        return render_table(report), []
    text = json.dumps(report, indent=2)
    return text if output == "json" else yaml.safe_dump(json.loads(text), sort_keys=False).rstrip(), []


def _show(text: str, warnings: list[str]) -> None:
    print(text, flush=True)
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
