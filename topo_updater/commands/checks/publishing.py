"""Checks of the API server and of the published object."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from topo_updater.cluster.inspection import may
from topo_updater.cluster.objects import FIELD_MANAGER, ApiNrt
from topo_updater.cluster.problems import NRT_PLURAL
from topo_updater.commands.checks.exam import Exam, Fault, SkippedError
from topo_updater.daemon.publisher import ONE_EXPORTER, rival_finding
from topo_updater.findings import Kind
from topo_updater.mock.config import Mock
from topo_updater.parsing.quantity import parse_quantity
from topo_updater.parsing.text import printable, some
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.nrt import build_nrt

_NRT = f"{NRT_PLURAL}.topology.node.k8s.io"
_GRANT = "Grant it in the ClusterRole, as manifests/ does"
_LOOKS = 3


def api_server(exam: Exam) -> Iterator[Fault]:
    return exam.faults(Kind.API_UNREACHABLE, Kind.API_REFUSED, Kind.NODE_MISSING)


def crd(exam: Exam) -> Iterator[Fault]:
    _publishes(exam)
    if exam.api()[1].nrt.view.forbidden and exam.api()[1].nrt.view.items is None:
        raise SkippedError("we may not read the objects")
    return exam.faults(Kind.CRD_MISSING)


def rights(exam: Exam) -> Iterator[Fault]:
    client, settings, mock = exam.api()[0], exam.look.settings, exam.look.config.mock
    needs = [
        ("watch", "nodes", "the object has no owner, or the Node is read only once a minute"),
        ("watch", "pods", "what only an init container holds is counted as free"),
        ("create", "events", "there are no Events"),
    ]
    if not settings.no_publish:
        change = "update" if may(client, "update", _NRT) else "patch"
        needs += [(verb, _NRT, "the object cannot be written") for verb in ("create", change)]
        needs.append(("watch", _NRT, "an edit by another is repaired only on the timer"))
    if mock != Mock() or settings.device_config_file:
        needs.append(("patch", "nodes/status", "large mock resources cannot be advertised"))
    if mock.startup_taint:
        needs.append(("patch", "nodes", "the startup taint is never lifted"))
    for verb, resource, consequence in needs:
        if not may(client, verb, resource):
            yield Fault(f"we may not {verb} {resource}, so {consequence}", _GRANT)


def published_object(exam: Exam) -> Iterator[Fault]:
    published = _published(exam)
    exam.need_kubelet()
    if exam.snapshot.config is None:
        raise SkippedError("kubelet's policy is not known")
    snapshot, rules, differences = exam.snapshot, exam.look.rules, []
    for attempt in range(_LOOKS):  # a pod may come or go between the two reads
        if attempt:
            time.sleep(0.5)
            snapshot, published = exam.look.snapshot(), _published(exam)
        if published:
            there, here = (
                _facts(published.content),
                _facts(build_nrt(snapshot, compute_usage(snapshot, rules), rules)),
            )
            keys = sorted(key for key in {*there, *here} if there.get(key) != here.get(key))
            differences = [
                f"{key} is {there.get(key, 'absent')}, not {here.get(key, 'absent')}" for key in keys
            ]
            if not differences:
                return
    fix = "See that the daemon runs here with these flags and this config; its /readyz gives the reason"
    if published is None:
        yield Fault("this node has no NodeResourceTopology", fix)
    else:
        more = f"; and {len(differences) - 4} more" if len(differences) > 4 else ""
        yield Fault(printable(f"the published object is stale: {'; '.join(differences[:4])}{more}"), fix)


def rival_writer(exam: Exam) -> Iterator[Fault]:
    _publishes(exam)
    watches = exam.api()[1]
    if watches.nrt.view.items is None and watches.pods.view.items is None:
        raise SkippedError("neither the object nor the pods were read")
    if (published := watches.nrt.view.only) and published.other_writers:
        yield Fault.of(rival_finding(published))
    # The object names only its last writer, and that is usually we.
    pods = watches.pods.view.items or {}
    exporters = [key for key, pod in pods.items() if pod.exporter and not pod.finished]
    others = [key for key in exporters if pods[key].exporter != FIELD_MANAGER]
    if others and len(exporters) > 1:
        yield Fault(f"more than one exporter runs on this node: {some(exporters)}", ONE_EXPORTER)


def _publishes(exam: Exam) -> None:
    if exam.look.settings.no_publish:
        raise SkippedError("--no-publish is set")


def _published(exam: Exam) -> ApiNrt | None:
    _publishes(exam)
    view = exam.api()[1].nrt.view
    if view.items is None or any(exam.faults(Kind.CRD_MISSING)):
        raise SkippedError("the object was not read")
    return view.only


def _facts(nrt: Mapping[str, Any]) -> dict[str, object]:
    """Without capacity, since only the daemon remembers where an unhealthy device sat."""
    facts: dict[str, object] = {one["name"]: one["value"] for one in nrt["attributes"]}
    for zone in nrt["zones"]:
        for resource in zone.get("resources") or ():
            for field in ("allocatable", "available"):
                if amount := parse_quantity(resource[field]):
                    facts[f"{zone['name']} {resource['name']} {field}"] = amount
    return facts
