"""`topo-updater dump`."""

import json
import sys
from argparse import Namespace
from functools import partial

import yaml

from topo_updater.commands.look import Look
from topo_updater.commands.report import build_report
from topo_updater.commands.table import render_table
from topo_updater.config.flags import Command, Flag
from topo_updater.config.settings import Settings, one_of
from topo_updater.daemon.logs import configure_logging
from topo_updater.host.udev import describe_pci
from topo_updater.topology.accounting import account
from topo_updater.topology.nrt import build_nrt

COMMAND = Command(
    "dump",
    "Show the node as the daemon sees it.",
    """\
  topo-updater dump
  topo-updater dump -o nrt""",
    (Flag("output", one_of("table", "json", "yaml", "nrt"), "table", "table, json, yaml or nrt", short="o"),),
)


def main(settings: Settings, options: Namespace) -> int:
    configure_logging(settings)
    look = Look(settings)
    snapshot = look.snapshot()
    ledger = account(snapshot, look.rules)
    if options.output == "nrt":
        print(json.dumps(build_nrt(snapshot, ledger, look.rules), indent=2))
        for finding in ledger.findings:
            print(f"warning: {finding}", file=sys.stderr)
        return 0
    report = build_report(snapshot, ledger, look.rules, partial(describe_pci, look.observer.sysfs))
    if options.output == "table":
        print(render_table(report))
    else:
        text = json.dumps(report, indent=2)
        print(
            text if options.output == "json" else yaml.safe_dump(json.loads(text), sort_keys=False).rstrip()
        )
    return 0
