"""`topo-updater run`."""

import os
import sys
from argparse import Namespace

from topo_updater.config.flags import Command
from topo_updater.config.settings import Settings
from topo_updater.daemon.allocator import be_frugal
from topo_updater.daemon.app import Daemon
from topo_updater.daemon.logs import configure_logging

COMMAND = Command(
    "run",
    "The daemon: keep this node's NodeResourceTopology true.",
    """\
  topo-updater run
  topo-updater run --node-name gpu-7 --kubeconfig admin.conf --oneshot
  nfd-topology-updater -sleep-interval=30s -pods-fingerprint=false""",
)


def main(settings: Settings, _options: Namespace) -> int:
    be_frugal()
    configure_logging(settings)
    status = Daemon(settings).run()
    sys.stderr.flush()
    os._exit(status)  # threads that wait on a hung peer must not delay or spoil the exit
