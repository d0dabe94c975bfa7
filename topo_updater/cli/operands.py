"""The manifest file that a command is given."""

import sys
from pathlib import Path

from topo_updater.admission.pod_spec import PodManifest
from topo_updater.cli.flags import Options
from topo_updater.cluster.client import Client
from topo_updater.parsing.documents import read_documents, read_stream
from topo_updater.parsing.errors import prefixed
from topo_updater.workloads.dry_run import as_created
from topo_updater.workloads.manifests import Workloads, read_workloads


def read_pods(
    options: Options, client: Client | None, default_namespace: str = "default"
) -> tuple[list[PodManifest], list[str]]:
    """The file's pods as they would reach kubelet, and what has no PodSpec. Raises BadInputError."""
    workloads = _read_file(options.operands[0], options.namespace or default_namespace)
    if client and client.is_configured and not options.as_written:
        return as_created(workloads.pods, client), workloads.skipped
    return workloads.manifests, workloads.skipped


def _read_file(file: str, default_namespace: str) -> Workloads:
    with prefixed("standard input" if file == "-" else file, "give a manifest, or - for standard input"):
        documents = read_stream(sys.stdin.buffer) if file == "-" else read_documents(Path(file))
        return read_workloads(documents, default_namespace)
