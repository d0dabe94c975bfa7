"""Checks of the API server and of the published object."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from topo_updater.cluster.objects import FIELD_MANAGER
from topo_updater.cluster.queries import can_i
from topo_updater.config.file import uses_mock
from topo_updater.doctor.context import CheckContext
from topo_updater.doctor.results import Fault, SkippedError
from topo_updater.findings import Kind
from topo_updater.nrt.build import build_nrt
from topo_updater.nrt.problems import ONE_EXPORTER, rival_finding
from topo_updater.nrt.published import PublishedTopology
from topo_updater.nrt.schema import NRT_PLURAL
from topo_updater.nrt.stored import ApiNrt
from topo_updater.parsing.text import printable, some
from topo_updater.runtime import timings
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import Snapshot
from topo_updater.topology.usage import zone_name

_NRT = f"{NRT_PLURAL}.topology.node.k8s.io"
_GRANT = "Grant it in the ClusterRole, as manifests/ does"
_MAX_DIFFERENCES_SHOWN = 4


class _Permission(NamedTuple):
    """Something that RBAC must allow the daemon."""

    verb: str
    resource: str
    consequence: str
    """What happens without it."""


def api_server(context: CheckContext) -> Iterator[Fault]:
    """Whether the API server answers, and has this Node."""
    return context.faults(Kind.API_UNREACHABLE, Kind.API_REFUSED, Kind.NODE_MISSING)


def crd(context: CheckContext) -> Iterator[Fault]:
    """Whether the NodeResourceTopology CRD is installed."""
    _need_publishing(context)
    cache = context.api().nrt.cache
    if cache.forbidden and cache.items is None:
        raise SkippedError("we may not read the objects")
    return context.faults(Kind.CRD_MISSING)


def permissions(context: CheckContext) -> Iterator[Fault]:
    """Whether RBAC allows all that this config needs."""
    client = context.api().client
    for verb, resource, consequence in _needed_permissions(context):
        if not can_i(client, verb, resource):
            yield Fault(f"we may not {verb} {resource}, so {consequence}", _GRANT)


def _needed_permissions(context: CheckContext) -> list[_Permission]:
    needed = [
        _Permission("watch", "nodes", "the object has no owner, or the Node is read only once a minute"),
        _Permission("watch", "pods", "what only an init container holds is counted as free"),
        _Permission("create", "events", "there are no Events"),
    ]
    if not context.settings.no_publish:
        write_verb = "update" if can_i(context.api().client, "update", _NRT) else "patch"  # either is enough
        needed += [
            _Permission("create", _NRT, "the object cannot be written"),
            _Permission(write_verb, _NRT, "the object cannot be written"),
            _Permission("watch", _NRT, "an edit by another is repaired only on the timer"),
        ]
    if context.inspection.dra.has_driver():
        needed += [
            _Permission("watch", "resourceslices.resource.k8s.io", "DRA devices are not counted"),
            _Permission(
                "watch", "deviceclasses.resource.k8s.io", "a mock resource may shadow one that DRA serves"
            ),
            _Permission(
                "get",
                "resourceclaims.resource.k8s.io",
                "a claim with admin access counts as holding its devices",
            ),
        ]
    if uses_mock(context.settings, context.config):
        consequence = "mock resources need the device plugin, and fail pods while it is away"
        needed.append(_Permission("patch", "nodes/status", consequence))
    if context.config.mock.startup_taint:
        needed.append(_Permission("patch", "nodes", "the startup taint is never removed"))
    return needed


def published_object(context: CheckContext) -> Iterator[Fault]:
    """Whether the published object equals what the node has now.

    A pod may come or go between reading the node and reading the object. So a difference is a fault only if
    the two differ each time that they are read.
    """
    published = _published(context)
    context.need_kubelet()
    if context.snapshot.config is None:
        raise SkippedError("kubelet's policy is not known")
    snapshot = context.snapshot
    differences = []
    for pause in timings.DOCTOR_RECHECKS:
        if pause:
            context.inspection.clock.sleep(pause)
            snapshot = context.inspection.snapshot()
            published = _published(context)
        if published:
            differences = _differences(published, snapshot, context.inspection.rules)
            if not differences:
                return

    fix = "See that the daemon runs here with these flags and this config; its /readyz gives the reason"
    if published is None:
        yield Fault("this node has no NodeResourceTopology", fix)
        return
    shown = differences[:_MAX_DIFFERENCES_SHOWN]
    if len(differences) > _MAX_DIFFERENCES_SHOWN:
        shown.append(f"and {len(differences) - _MAX_DIFFERENCES_SHOWN} more")
    yield Fault(printable(f"the published object is stale: {'; '.join(shown)}"), fix)


def rival_writer(context: CheckContext) -> Iterator[Fault]:
    """Whether another exporter writes the object, or runs on this node."""
    _need_publishing(context)
    informers = context.api()
    if informers.nrt.cache.items is None and informers.pods.cache.items is None:
        raise SkippedError("neither the object nor the pods were read")
    published = informers.nrt.cache.only
    if published and published.other_writers:
        yield Fault.of(rival_finding(published))
    # The object names only its last writer, and that is usually we. So the pods are checked too.
    pods = informers.pods.cache.items or {}
    exporters = [key for key, pod in pods.items() if pod.exporter and not pod.finished]
    has_foreign_exporter = any(pods[key].exporter != FIELD_MANAGER for key in exporters)
    if has_foreign_exporter and len(exporters) > 1:
        yield Fault(f"more than one exporter runs on this node: {some(exporters)}", ONE_EXPORTER)


def _need_publishing(context: CheckContext) -> None:
    """Skips the check if the daemon is told to publish no object."""
    if context.settings.no_publish:
        raise SkippedError("--no-publish is set")


def _published(context: CheckContext) -> ApiNrt | None:
    """This node's object, or None if it has none. Skips the check if that is not known."""
    _need_publishing(context)
    cache = context.api().nrt.cache
    if cache.items is None or any(context.faults(Kind.CRD_MISSING)):
        raise SkippedError("the object was not read")
    return cache.only


def _differences(published: ApiNrt, snapshot: Snapshot, rules: Rules) -> list[str]:
    """How the published object differs from the object that this Snapshot would give."""
    actual = _facts(published.content)
    expected = _facts(build_nrt(snapshot, compute_usage(snapshot, rules), rules))
    return [
        f"{key} is {actual.get(key, 'absent')}, not {expected.get(key, 'absent')}"
        for key in sorted(actual.keys() | expected.keys())
        if actual.get(key) != expected.get(key)
    ]


def _facts(nrt: Mapping[str, Any]) -> dict[str, object]:
    """The attributes and amounts of an object that can be compared.

    Capacity cannot, since only the daemon knows where an unhealthy device sat.
    """
    topology = PublishedTopology.of(nrt)
    facts: dict[str, object] = dict(topology.attributes)
    for zone in topology.zones:
        for name, info in zone.resources.items():
            for field, amount in (("allocatable", info.allocatable), ("available", info.available)):
                if amount:
                    facts[f"{zone_name(zone.id)} {name} {field}"] = amount
    return facts
