"""`topo-updater doctor`. Its JSON form is public, so keys and checks are only ever added."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

from topo_updater.cluster.client import ApiError
from topo_updater.commands.checks import host, mock, publishing
from topo_updater.commands.checks.exam import Exam, Fault, SkippedError
from topo_updater.commands.look import Look
from topo_updater.commands.terminal import finding_lines, paint, wrapped
from topo_updater.config.flags import Command, Flag
from topo_updater.config.settings import Settings, one_of
from topo_updater.daemon.logs import configure_logging

COMMAND = Command(
    "doctor",
    "Check this node's set-up, and give the fix for each fault.",
    """\
  topo-updater doctor
  topo-updater doctor -o json""",
    (Flag("output", one_of("text", "json"), "text", "text or json", short="o"),),
)
CHECKS: dict[str, Callable[[Exam], Iterator[Fault]]] = {
    "kubelet-socket": host.kubelet_socket,
    "kubelet-state": host.kubelet_state,
    "kubelet-config": host.kubelet_config,
    "sysfs": host.sysfs,
    "devices": host.devices,
    "api-server": publishing.api_server,
    "crd": publishing.crd,
    "rights": publishing.rights,
    "rival-writer": publishing.rival_writer,
    "published-object": publishing.published_object,
    "mock-resources": mock.mock_resources,
    "startup-taint": mock.startup_taint,
    "plugin-tolerations": mock.plugin_tolerations,
    "karpenter": mock.karpenter,
}
_STYLES = {"ok": "green", "fault": "red", "skipped": "dim"}


def main(settings: Settings, options: Namespace) -> int:
    configure_logging(settings)
    look = Look(settings, needs_hardware=False)
    exam = Exam(look, look.snapshot())
    results = [_result(name, exam) for name in CHECKS]
    healthy = all(result["status"] != "fault" for result in results)
    if options.output == "json":
        print(json.dumps({"node": settings.node_name, "ok": healthy, "checks": results}, indent=2))
    else:
        print("\n".join(line for result in results for line in _lines(result)))
    return int(not healthy)


def _result(name: str, exam: Exam) -> dict[str, Any]:
    faults, skipped = [], ""
    try:
        for fault in CHECKS[name](exam):
            faults.append(fault._asdict())
    except (SkippedError, ApiError) as error:
        skipped = str(error)
    status = "fault" if faults else "skipped" if skipped else "ok"
    return {"name": name, "status": status, "faults": faults, "skippedBecause": skipped}


def _lines(result: dict[str, Any]) -> Iterator[str]:
    status, why = result["status"], result["skippedBecause"]
    title = wrapped(result["name"] + (f": {why}" if why else ""), f"{status:9}")
    yield from (paint(line, _STYLES[status]) for line in title)
    for fault in result["faults"]:
        yield from finding_lines(fault, " " * 9)
