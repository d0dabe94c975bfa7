"""The report of `explain` on a whole cluster, as text."""

from collections.abc import Iterator, Mapping, Sequence

from topo_updater.cli.render.explanation import (
    advice_text,
    alignment_text,
    shortage_text,
    skipped_lines,
    what_if_lines,
)
from topo_updater.cli.render.terminal import counted, paragraphs, sentence, wrapped
from topo_updater.explain.outputs import ClusterExplainV1, MovesV1, NearNodeV1, PodV1, RefusalV1, WaitV1
from topo_updater.parsing.text import printable, some

_NODES_NAMED = 8
_PODS_NAMED = 8
_OUTLOOKS = {
    "never": ", and will never fit one of the present nodes",
    "not now": ", and fits none just now",
    "unknown": "",
}
_ByNode = Mapping[str, PodV1]
"""What the report says about one pod, by the node's name."""


def render_cluster_explanation(report: ClusterExplainV1) -> str:
    """The report as text."""
    nodes = report["nodes"]
    pod_count = len(nodes[0]["pods"]) if nodes else 0
    pods = [{node["node"]: node["pods"][at] for node in nodes} for at in range(pod_count)]
    return paragraphs(
        _refusal(report["refusal"]) if report["refusal"] else (),
        _wait(report["wait"]) if report["wait"] and not nodes else (),
        what_if_lines(report["whatIf"]),
        *(_pod(by_node, report["notes"]) for by_node in pods),
        _nearest(report["nearest"]),
        _moves(report["moves"]) if report["moves"] else (),
        skipped_lines(report["skipped"]),
        (line for note in report["notes"] for line in wrapped(note, "Note: ")),
    )


def _refusal(refusal: RefusalV1) -> Iterator[str]:
    is_its_own_cause = refusal["causeFrom"] == refusal["pod"]
    when = f" at {refusal['time']}" if refusal["time"] and is_its_own_cause else ""
    yield from wrapped(f"kubelet on {refusal['node']} refused the pod {refusal['pod']}{when}.", style="red")
    if refusal["message"]:
        yield from wrapped(f"{refusal['reason']}: {refusal['message']}", "  kubelet said: ", hanging=4)
    if refusal["byPlugin"]:
        text = "The device plugin itself refused it, so look at the plugin's log. No Event is made for that."
        yield from wrapped(text, "  ")
    elif not refusal["cause"]:
        needs = "An Event lasts an hour, and needs topo-updater on that node and your right to list Events."
        yield from wrapped(f"No Event has the cause. {needs}", "  ")
    whose = "" if is_its_own_cause else f", for the equal pod {printable(refusal['causeFrom'], 253)}"
    yield from wrapped(refusal["cause"], f"  The cause then{whose}: ", hanging=4)


def _wait(wait: WaitV1) -> Iterator[str]:
    yield from wrapped(f"The pod {wait['pod']} waits for a node{_OUTLOOKS[wait['outlook']]}.", style="red")
    for cause in wait["causes"]:
        yield from wrapped(cause, "  ", hanging=4)
    if not wait["causes"]:
        yield from wrapped(wait["scheduler"], "  The scheduler says: ", hanging=4)
        yield from wrapped("topo-updater has no Event on it.", "  ")


def _moves(moves: MovesV1) -> Iterator[str]:
    count = counted(len(moves["evict"]), "pod")
    yield from wrapped(f"To make room for {moves['pod']}, move {count} of {moves['node']}", style="bold")
    for move in moves["evict"]:
        where = "again beside it" if move["fitsOn"] == moves["node"] else f"on {move['fitsOn']}"
        yield from wrapped(f"{move['pod']}, whose replacement fits {where}", "  ", hanging=4)
    yield "  These commands do that. Another waiting pod may take the room first."
    yield from (f"    {printable(command)}" for command in moves["commands"])  # a break would spoil a command


def _pod(by_node: _ByNode, general_notes: Sequence[str]) -> Iterator[str]:
    yield from _where_it_fits(by_node)
    yield from _where_it_does_not(by_node)
    for note in dict.fromkeys(note for pod in by_node.values() for note in pod["notes"]):
        if note not in general_notes:
            yield from wrapped(note, "  Note: ")


def _where_it_fits(by_node: _ByNode) -> Iterator[str]:
    pod = next(iter(by_node.values()))
    # Where the replicas were not counted, at least one fits.
    replicas_on = {
        name: there["replicasThatFit"] or 1 for name, there in by_node.items() if there["schedulable"]
    }
    title = f"{pod['kind']} {pod['namespace']}/{pod['name']}"
    title += f": fits {len(replicas_on)} of {counted(len(by_node), 'node')} now"
    style = "red"
    if unknown := sum(there["schedulable"] is None for there in by_node.values()):
        title += f", and perhaps {unknown} more"
        style = "yellow"
    yield from wrapped(title, hanging=4, style="green" if replicas_on else style)
    yield from _by_alignment({name: by_node[name] for name in replicas_on})
    if replicas_on and pod["replicas"] > 1:
        count = min(pod["replicas"], sum(replicas_on.values()))
        yield from wrapped(
            f"{count} of its {pod['replicas']} replicas would fit, beside the pods that run.", "  "
        )


def _by_alignment(fitting: _ByNode) -> Iterator[str]:
    """Lists the nodes that take the pod. Those that align it come first."""
    if not any(pod["alignment"] for pod in fitting.values()):
        yield from wrapped(some(fitting, 3 * _NODES_NAMED), "  ")
        return
    by_text: dict[str, list[str]] = {}
    for name, pod in sorted(fitting.items(), key=lambda item: item[1]["alignment"] != "aligned"):
        by_text.setdefault(alignment_text(pod) or "it takes nothing from the zones", []).append(name)
    for text, names in by_text.items():
        yield from wrapped(f"On {counted(len(names), 'node')}, {text}.", "  ", hanging=4)
        yield from wrapped(some(names, 3 * _NODES_NAMED), "    ")


def _where_it_does_not(by_node: _ByNode) -> Iterator[str]:
    by_cause: dict[str, list[str]] = {}
    for name, pod in by_node.items():
        if not pod["schedulable"]:
            by_cause.setdefault(_cause(pod), []).append(name)
    for cause, names in sorted(by_cause.items(), key=lambda group: -len(group[1])):
        yield from wrapped(f"{counted(len(names), 'node')}, {cause}", "  ", hanging=4)
        yield from wrapped(some(names, _NODES_NAMED), "    ", style="dim")
        if advised := [name for name in names if by_node[name]["advice"]]:
            pod = by_node[advised[0]]
            where = advised[0] if pod["fitsEmptyNode"] else f"an empty {advised[0]}"
            yield from wrapped(advice_text(f"It would fit {where}", pod["advice"]), "    ")


def _nearest(nodes: Sequence[NearNodeV1]) -> Iterator[str]:
    if nodes:
        yield from wrapped("The nearest nodes", style="bold")
    for near in nodes:
        yield from wrapped(near["node"], "  ")
        for short in near["short"]:
            yield from wrapped(shortage_text(short), "    ")
        if not near["inTheWay"]:
            text = (
                "The pods in its way are not known. That needs our object, and the permission to list pods."
            )
            yield from wrapped(text, "    ")
            continue
        pods = [f"{other['pod']} (priority {other['priority']})" for other in near["inTheWay"]]
        yield from wrapped(f"In its way: {some(pods, _PODS_NAMED)}", "    ", hanging=6)
        may = "may" if near["mayPreempt"] else "may not"
        yield from wrapped(f"It has the priority {near['priority']}, and {may} preempt them.", "    ")


def _cause(pod: PodV1) -> str:
    if pod["schedulerCause"]:
        text = f"{_outlook(pod)}: {sentence(pod['schedulerCause'])}"
        is_kept_off_by_split = pod["alignment"] == "split" and pod["short"]
        return f"{text} {sentence(pod['alignmentCause'])}" if is_kept_off_by_split else text
    reason = f" ({pod['reason']})" if pod["reason"] else ""
    text = f"{_outlook(pod)}{reason}: {sentence(pod['cause'])}"
    if resources := some({short["resource"] for short in pod["short"]}):
        text += f" Short: {resources}."
    return text


def _outlook(pod: PodV1) -> str:
    if pod["fitsEmptyNode"] is not None:
        return "not now" if pod["fitsEmptyNode"] else "never"
    return "no" if pod["schedulable"] is False else "unknown"
