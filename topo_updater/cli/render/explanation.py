"""What `explain` says about one node, as its public report and as text."""

from collections.abc import Iterable, Iterator, Sequence

from topo_updater.admission.decision import Placement
from topo_updater.admission.manifests import GIVE_ITS_POD, PodManifest
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.prediction import caveats
from topo_updater.admission.totals import InsufficientResource
from topo_updater.cli.render.dump_report import finding_report
from topo_updater.cli.render.terminal import finding_lines, held_by, paragraphs, sentence, wrapped
from topo_updater.formats.outputs import ExplainV1, PlacementV1, PodV1, ShortV1
from topo_updater.formats.snapshot import SavedSnapshot
from topo_updater.mock.assessment import Assessor, Candidate
from topo_updater.mock.slots import differences
from topo_updater.parsing.cpuset import format_cpu_list
from topo_updater.parsing.text import some
from topo_updater.topology.usage import amount_text, zone_name

_HOLDERS_NAMED = 6
_HEADLINES = {True: ("fits", "green"), False: ("does not fit", "red"), None: ("cannot tell", "yellow")}


def explain_report(
    manifests: Iterable[PodManifest], skipped: Sequence[str], seen: SavedSnapshot
) -> ExplainV1:
    """A prediction for each pod alone."""
    snapshot, config = seen.snapshot, seen.snapshot.config
    slots = {name: one.empty_node for name, one in seen.slots.items() if one.empty_node is not None}
    node = Candidate(NodeView.of(snapshot, seen.rules), seen.cards, slots)
    return {
        "node": snapshot.node_name,
        "policy": config.policy if config else None,
        "scope": config.scope if config else None,
        "pods": [pod_report(Assessor(one), node, _slot_notes(one, seen)) for one in manifests],
        "skipped": [*skipped],
        "findings": [finding_report(finding) for finding in sorted(set(snapshot.findings))],
    }


def pod_report(assessor: Assessor, node: Candidate, notes: Iterable[str] = ()) -> PodV1:
    """One pod on one node."""
    manifest, found = assessor.manifest, assessor.assess(node)
    prediction = found.prediction
    return {
        "kind": manifest.kind,
        "namespace": manifest.namespace,
        "name": manifest.name,
        "schedulable": found.schedulable,
        "schedulerCause": found.obstacle,
        "verdict": prediction.verdict,
        "reason": prediction.reason,
        "cause": prediction.cause,
        "containers": [_placement(name, options) for name, options in prediction.placements.items()],
        "short": [*map(_short, prediction.short)],
        "replicas": manifest.replicas,
        "replicasThatFit": found.replicas_that_fit,
        "fitsEmptyNode": found.fits_when_empty,
        "smallestChange": found.smallest_change,
        "notes": [*caveats(manifest, node.view.snapshot), *notes],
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

    holders = sorted(short.holders.items(), key=lambda held: -held[1])
    return {
        "zone": None if short.zone is None else zone_name(short.zone),
        "resource": short.resource,
        "needs": scaled(short.wanted),
        "free": scaled(short.free),
        "heldBy": [{"pod": pod, "amount": scaled(amount)} for pod, amount in holders],
    }


def render_explanation(report: ExplainV1) -> str:
    """The report as text."""
    policy = f", policy {report['policy']}, scope {report['scope']}" if report["policy"] else ""
    findings = (line for finding in report["findings"] for line in finding_lines(finding, ""))
    title = wrapped(f"On {report['node']}{policy}:")
    return paragraphs(title, *map(_lines, report["pods"]), skipped_lines(report["skipped"]), findings)


def skipped_lines(skipped: Sequence[str]) -> list[str]:
    """Lines that name the documents that hold no pod."""
    text = f"Skipped, for having no pod template: {some(skipped, 20)}. {sentence(GIVE_ITS_POD)}"
    return wrapped(text, style="dim") if skipped else []


def advice(pod: PodV1) -> str:
    """Whether waiting helps, and what would fit."""
    change = pod["smallestChange"]
    if pod["schedulable"] or pod["fitsEmptyNode"] is None:
        return ""
    if not pod["fitsEmptyNode"]:
        return "It would not fit even the empty node." + (change and f" That would take it with {change}.")
    return "It would fit the empty node." + (change and f" It fits now with {change}.")


def _lines(pod: PodV1) -> Iterator[str]:
    headline, style = _HEADLINES[pod["schedulable"]]
    reason = "the scheduler would not bind it" if pod["schedulerCause"] else pod["reason"]
    title = f"{pod['kind']} {pod['namespace']}/{pod['name']}: {headline}{reason and f' ({reason})'}"
    yield from wrapped(title, hanging=4, style=style)
    if pod["schedulerCause"]:
        kubelet = {"admitted": "would admit it", "refused": f"would refuse it too ({pod['reason']})"}.get(
            pod["verdict"]
        )
        yield from wrapped(
            sentence(pod["schedulerCause"]) + (f" kubelet {kubelet}." if kubelet else ""), "  "
        )
    yield from wrapped(sentence(pod["cause"]), "  ")
    if pod["schedulable"] and pod["replicas"] > 1:
        count = pod["replicasThatFit"] or "At least 1"
        yield from wrapped(f"{count} of its {pod['replicas']} replicas would fit here.", "  ")
    for container in pod["containers"] if pod["schedulable"] is not False else ():
        places = " or ".join(" + ".join(zones) or "no particular zone" for zones in container["zones"])
        yield from wrapped(f"{container['name']}: {places}", "  ", hanging=4)
    for short in pod["short"]:
        name, where = short["resource"], short["zone"] or "the node"
        needs, free = amount_text(name, short["needs"]), amount_text(name, short["free"])
        yield from wrapped(f"{where}: needs {needs} {name}, has {free} free", "  ", hanging=4)
        holders = [f"{one['pod']} ({amount_text(name, one['amount'])})" for one in short["heldBy"]]
        yield from held_by([] if pod["fitsEmptyNode"] is False else holders, _HOLDERS_NAMED)
    yield from wrapped(advice(pod), "  ")
    for note in pod["notes"]:
        yield from wrapped(note, "  Note: ")
