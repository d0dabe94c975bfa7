"""Checks of the mock resources, the startup taint and Karpenter."""

import os
from collections.abc import Iterator
from dataclasses import replace

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.inspection import may, plugin_daemon_sets, read_node_claim
from topo_updater.commands.checks.exam import Exam, Fault, SkippedError
from topo_updater.daemon.standings import SIBLING, Standings
from topo_updater.daemon.taint import awaited, waiting_finding
from topo_updater.karpenter.initialization import INITIALIZED_LABEL, NodeClaim, obstacles
from topo_updater.karpenter.overlay import POOL_LABEL
from topo_updater.kubelet.plugin_sockets import other_live_socket
from topo_updater.mock.config import Mock
from topo_updater.mock.desired import bad_input
from topo_updater.mock.plan import plan
from topo_updater.mock.record import RECORD_ANNOTATION, parse_record
from topo_updater.mock.taint import runs_on, tolerates
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable, some


def mock_resources(exam: Exam) -> Iterator[Fault]:
    settings = exam.look.settings
    if exam.look.config.mock == Mock() and not settings.device_config_file:
        raise SkippedError("none is configured")
    exam.need_kubelet()
    (client, watches), node, wanted = exam.api(), exam.node(), exam.wanted
    yield from map(Fault.of, wanted.findings)
    try:
        record = parse_record(node.annotations.get(RECORD_ANNOTATION))
    except BadInputError as error:
        record = {}
        yield Fault.of(bad_input(RECORD_ANNOTATION, error, "The daemon writes it anew"))
    standings, pods = Standings(settings.plugins_dir), watches.pods.view.items
    may_write = may(client, "patch", "nodes/status")
    for name, desired in sorted(wanted.wishes.items()):
        socket = other_live_socket(settings.plugins_dir, name, None)
        observed = standings.of(
            name, exam.snapshot, node, None if pods is None else pods.values(), record.get(name), None
        )
        if socket and observed.rival == SIBLING:  # that is the daemon
            observed = standings.of(
                name, exam.snapshot, node, (pods or {}).values(), record.get(name), socket
            )
        result = plan(name, desired, replace(observed, may_write_status=may_write))
        count, shown = (
            result.device_list.count if result.device_list else result.status,
            node.allocatable.get(name),
        )
        if result.finding:
            yield Fault.of(result.finding)
        elif desired.why and desired.expected and not shown:
            if not any(desired.why in finding.message for finding in wanted.findings):
                yield Fault(
                    f"{name} is not advertised: {desired.why}", "Supply it, or narrow the nodeSelector"
                )
        elif count and desired.healthy and shown != count:
            yield _not_shown(exam, name, count, shown, by_plugin=bool(result.device_list))


def _not_shown(exam: Exam, name: str, count: int, shown: int | None, *, by_plugin: bool) -> Fault:
    message, folder = (
        f"the Node has {shown or 'no'} {name}, and should have {count}",
        exam.look.settings.plugins_dir,
    )
    if by_plugin and not (os.access(folder, os.W_OK) and (folder / "kubelet.sock").is_socket()):
        fix = "Mount kubelet's device-plugins directory, writable, at --device-plugins-dir"
        return Fault(f"{message}: we cannot register in {printable(folder)}", fix)
    return Fault(
        message,
        "kubelet reports every ten seconds. If this stays, see that the daemon runs, and read its log",
    )


def startup_taint(exam: Exam) -> Iterator[Fault]:
    taint = exam.look.config.mock.startup_taint
    if not taint:
        raise SkippedError("none is configured")
    node = exam.node()
    if node.has_taint(taint.key):
        missing = awaited(taint, exam.wanted, node) or [
            "the daemon, which first writes the NodeResourceTopology"
        ]
        yield Fault.of(waiting_finding(taint.key, missing))


def plugin_tolerations(exam: Exam) -> Iterator[Fault]:
    taint = exam.look.config.mock.startup_taint
    if not taint:
        raise SkippedError("no startup taint is configured")
    node = exam.node()
    present = [one for one in node.taints if one.get("key") == taint.key]
    for name, spec in plugin_daemon_sets(exam.api()[0]):
        blocked = (
            one for one in present or [{"key": taint.key, "effect": "NoSchedule"}] if not tolerates(spec, one)
        )
        if runs_on(spec, node.labels) and any(blocked):
            yield Fault(
                f"the device plugin {printable(name)} does not tolerate {taint.key}, and so waits for it",
                f"Add the toleration {{key: {taint.key}, operator: Exists}} to its DaemonSet",
            )


def karpenter(exam: Exam) -> Iterator[Fault]:
    node = exam.node()
    if POOL_LABEL not in node.labels and not node.claim:
        raise SkippedError("Karpenter does not manage this node")
    if node.labels.get(INITIALIZED_LABEL) == "true":
        return
    taint, unread = exam.look.config.mock.startup_taint, ""
    claim = NodeClaim(True, [one for one in node.taints if taint and one.get("key") == taint.key], {})
    try:
        claim = read_node_claim(exam.api()[0], node.claim) if node.claim else claim
        unread = "" if node.claim else "no NodeClaim owns the Node"
    except ApiError as error:
        unread = f"its NodeClaim was not read ({error})"
    faults = [Fault(*one) for one in obstacles(node.is_ready, node.taints, node.allocatable, claim)]
    yield from faults
    if unread:
        keys = some(one.get("key", "") for one in node.taints) or "none"
        fix = "Grant get on nodeclaims, or compare the claim's requests and startupTaints with the Node"
        yield Fault(f"the node is not initialized, and {unread}; its taints: {keys}", fix)
    elif not faults:
        yield Fault(
            "the node is not initialized, though it meets each condition",
            "See Karpenter's log, and any DRA driver",
        )
