"""The report of `explain` on one node, as text."""

from collections.abc import Iterator, Mapping, Sequence

from topo_updater.cli.render.terminal import finding_lines, held_by, paragraphs, sentence, wrapped
from topo_updater.explain.outputs import ChoiceV1, ExplainV1, PodV1, ShortV1
from topo_updater.explain.what_if import OPEN_QUESTIONS
from topo_updater.parsing.text import some
from topo_updater.topology.usage import amount_text
from topo_updater.workloads.manifests import GIVE_ITS_POD

_HOLDERS_NAMED = 6
_HEADLINES = {True: ("fits", "green"), False: ("does not fit", "red"), None: ("cannot tell", "yellow")}
_COSTS = {
    "": "",
    "exclusive CPUs": ", and then shares its CPUs with other pods",
    "alignment": ", and is then not aligned",
    "devices": "",
}
_ALIGNMENTS = {
    "aligned": "it would be aligned",
    "split": "it would be split over zones",
    "neither": "it would be neither aligned nor split",
    "unknown": "it is not known whether it would be aligned",
}


def render_explanation(report: ExplainV1) -> str:
    """The report as text."""
    policy = f", policy {report['policy']}, scope {report['scope']}" if report["policy"] else ""
    findings = (line for finding in report["findings"] for line in finding_lines(finding, ""))
    title = wrapped(f"On {report['node']}{policy}:")
    title += what_if_lines(report["whatIf"])
    return paragraphs(title, *map(_pod, report["pods"]), skipped_lines(report["skipped"]), findings)


def what_if_lines(settings: Mapping[str, str]) -> list[str]:
    """Lines that say which settings the report assumes in place of kubelet's."""
    if not settings:
        return []
    assumed = ", ".join(f"{key}: {value}" for key, value in settings.items())
    lines = wrapped(f"As if kubelet had {assumed}.", style="bold")
    switches_a_manager_on = not {"static", "Static"}.isdisjoint(settings.values())
    return lines + wrapped(OPEN_QUESTIONS, style="dim") if switches_a_manager_on else lines


def skipped_lines(skipped: Sequence[str]) -> list[str]:
    """Lines that name the documents that hold no pod."""
    text = f"Skipped, for having no pod template: {some(skipped, 20)}. {sentence(GIVE_ITS_POD)}"
    return wrapped(text, style="dim") if skipped else []


def _pod(pod: PodV1) -> Iterator[str]:
    yield from _headline(pod)
    yield from wrapped(_schedulers_cause(pod), "  ")
    yield from wrapped(sentence(pod["cause"]), "  ")
    yield from wrapped(sentence(alignment_text(pod)), "  ", hanging=4)
    if pod["schedulable"] and pod["replicas"] > 1:
        count = pod["replicasThatFit"] or "At least 1"
        yield from wrapped(f"{count} of its {pod['replicas']} replicas would fit here.", "  ")
    if pod["schedulable"] is not False:
        for container in pod["containers"]:
            places = " or ".join(" + ".join(zones) or "no particular zone" for zones in container["zones"])
            yield from wrapped(f"{container['name']}: {places}", "  ", hanging=4)
    yield from _shortages(pod)
    yield from wrapped(_advice(pod), "  ")
    for note in pod["notes"]:
        yield from wrapped(note, "  Note: ")


def _headline(pod: PodV1) -> list[str]:
    verdict, style = _HEADLINES[pod["schedulable"]]
    if pod["schedulerCause"]:
        verdict += " (the scheduler would not bind it)"
    elif pod["reason"]:
        verdict += f" ({pod['reason']})"
    return wrapped(f"{pod['kind']} {pod['namespace']}/{pod['name']}: {verdict}", hanging=4, style=style)


def _schedulers_cause(pod: PodV1) -> str:
    cause = sentence(pod["schedulerCause"])
    if cause and pod["verdict"] == "admitted":
        return f"{cause} kubelet would admit it."
    if cause and pod["verdict"] == "refused":
        return f"{cause} kubelet would refuse it too ({pod['reason']})."
    return cause


def alignment_text(pod: PodV1) -> str:
    """Such as `it would be aligned`. The text is empty for a pod that has no verdict on that."""
    if not pod["alignment"]:
        return ""
    cause = f": {pod['alignmentCause']}" if pod["alignmentCause"] else ""
    return _ALIGNMENTS[pod["alignment"]] + cause


def shortage_text(short: ShortV1) -> str:
    """Such as `node-0: needs 6 cpu, has 4 free`."""
    name = short["resource"]
    needs = amount_text(name, short["needs"])
    free = amount_text(name, short["free"])
    return f"{short['zone'] or 'the node'}: needs {needs} {name}, has {free} free"


def _shortages(pod: PodV1) -> Iterator[str]:
    for short in pod["short"]:
        name = short["resource"]
        yield from wrapped(shortage_text(short), "  ", hanging=4)
        if pod["fitsEmptyNode"] is not False:  # otherwise no pod's end would help
            holders = [f"{held['pod']} ({amount_text(name, held['amount'])})" for held in short["heldBy"]]
            yield from held_by(holders, _HOLDERS_NAMED)


def _advice(pod: PodV1) -> str:
    """Whether waiting helps, and what would fit."""
    if pod["schedulable"] or pod["fitsEmptyNode"] is None:
        return ""
    if pod["fitsEmptyNode"]:
        return f"It would fit the empty node. {advice_text('It fits now', pod['advice'])}"
    return f"It would not fit even the empty node. {advice_text('That would take it', pod['advice'])}"


def advice_text(opening: str, choices: Sequence[ChoiceV1]) -> str:
    """A sentence for each choice. The first starts with `opening`, such as `It fits now`."""
    sentences: list[str] = []
    for choice in choices:
        how = f"with {choice['change']}" if choice["change"] else "unchanged under the policy best-effort"
        sentences.append(f"{'It would also fit' if sentences else opening} {how}{_COSTS[choice['givesUp']]}.")
    return " ".join(sentences)
