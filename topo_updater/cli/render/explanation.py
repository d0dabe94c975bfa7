"""What `explain` says, as its public report and as text."""

from collections.abc import Iterable, Iterator

from topo_updater.admission.decision import Placement
from topo_updater.admission.manifests import PodManifest
from topo_updater.admission.prediction import caveats, predict
from topo_updater.admission.totals import InsufficientResource
from topo_updater.cli.render.dump_report import finding_report
from topo_updater.cli.render.terminal import amount_text, finding_lines, held_by, paragraphs, wrapped
from topo_updater.formats.outputs import ExplainV1, PlacementV1, PodV1, ShortV1
from topo_updater.formats.snapshot import SavedSnapshot
from topo_updater.mock.slots import differences
from topo_updater.parsing.cpuset import format_cpu_list
from topo_updater.topology.usage import zone_name

_HOLDERS_NAMED = 6
_HEADLINES = {"admitted": "fits", "refused": "does not fit", "unknown": "cannot tell"}
_STYLES = {"admitted": "green", "refused": "red", "unknown": "yellow"}


def explain_report(manifests: Iterable[PodManifest], seen: SavedSnapshot) -> ExplainV1:
    """A prediction for each pod alone."""
    snapshot, config = seen.snapshot, seen.snapshot.config
    return {
        "node": snapshot.node_name,
        "policy": config.policy if config else None,
        "scope": config.scope if config else None,
        "pods": [_pod(manifest, seen) for manifest in manifests],
        "findings": [finding_report(finding) for finding in sorted(set(snapshot.findings))],
    }


def _pod(manifest: PodManifest, seen: SavedSnapshot) -> PodV1:
    prediction = predict(manifest, seen.snapshot, seen.rules)
    return {
        "kind": manifest.kind,
        "namespace": manifest.namespace,
        "name": manifest.name,
        "verdict": prediction.verdict,
        "reason": prediction.reason,
        "cause": prediction.cause,
        "containers": [_placement(name, options) for name, options in prediction.placements.items()],
        "short": [*map(_short, prediction.short)],
        "notes": [*caveats(manifest, seen.snapshot), *_slot_notes(manifest, seen)],
    }


def _slot_notes(manifest: PodManifest, seen: SavedSnapshot) -> Iterator[str]:
    shapes = {name: one.shape for name, one in seen.slots.items()}
    for name, how in differences(manifest.requests, shapes, seen.snapshot).items():
        yield f"It asks for {name} and differs from that shape: {how}. A free slot says nothing about it."


def _placement(name: str, options: set[Placement]) -> PlacementV1:
    cpus, *others = {one.cpus for one in options}
    zones = [[*map(zone_name, zones)] for zones in sorted({one.zones for one in options})]
    return {"name": name, "zones": zones, "cpus": "" if others else format_cpu_list(cpus)}


def _short(short: InsufficientResource) -> ShortV1:
    def scaled(amount: int) -> float:
        return amount / short.scale if amount % short.scale else amount // short.scale

    return {
        "zone": None if short.zone is None else zone_name(short.zone),
        "resource": short.resource,
        "needs": scaled(short.wanted),
        "free": scaled(short.free),
        "heldBy": [{"pod": pod, "amount": scaled(amount)} for pod, amount in short.holders.most_common()],
    }


def render_explanation(report: ExplainV1) -> str:
    """The report as text."""
    policy = f", policy {report['policy']}, scope {report['scope']}" if report["policy"] else ""
    findings = (line for finding in report["findings"] for line in finding_lines(finding, ""))
    return paragraphs(wrapped(f"On {report['node']}{policy}:"), *map(_lines, report["pods"]), findings)


def _lines(pod: PodV1) -> Iterator[str]:
    title = f"{pod['kind']} {pod['namespace']}/{pod['name']}: {_HEADLINES[pod['verdict']]}"
    reason = pod["reason"] and f" ({pod['reason']})"
    yield from wrapped(title + reason, hanging=4, style=_STYLES[pod["verdict"]])
    if cause := pod["cause"]:
        yield from wrapped(f"{cause[0].upper()}{cause[1:]}.", "  ")
    for container in pod["containers"]:
        places = " or ".join(" + ".join(zones) or "no particular zone" for zones in container["zones"])
        yield from wrapped(f"{container['name']}: {places}", "  ", hanging=4)
    for short in pod["short"]:
        name, where = short["resource"], short["zone"] or "the node"
        needs, free = amount_text(name, short["needs"]), amount_text(name, short["free"])
        yield from wrapped(f"{where}: needs {needs} {name}, has {free} free", "  ", hanging=4)
        holders = [f"{one['pod']} ({amount_text(name, one['amount'])})" for one in short["heldBy"]]
        yield from held_by(holders, _HOLDERS_NAMED)
    for note in pod["notes"]:
        yield from wrapped(note, "  Note: ")
