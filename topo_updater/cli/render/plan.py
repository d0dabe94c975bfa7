"""The report of `plan` as text."""

from collections.abc import Iterator, Mapping, Sequence

from topo_updater.cli.render.explanation import advice_text, what_if_lines
from topo_updater.cli.render.nodes import idle_lines
from topo_updater.cli.render.tables import indented_table
from topo_updater.cli.render.terminal import counted, paint, paragraphs, sentence, wrapped
from topo_updater.parsing.text import printable
from topo_updater.plan.outputs import (
    InstanceTypeV1,
    NeverFitV1,
    PlanV1,
    RecommendationV1,
    SplitV1,
    StrandingV1,
    UnknownV1,
    WayV1,
    WorkloadV1,
)
from topo_updater.topology.usage import amount_text

_ROWS_SHOWN = 20
_WAYS = {
    "none": "none",
    "best-effort": "best-effort alone",
    "preferred": "best-effort, webhook.alignment=preferred",
    "required": "best-effort, webhook.alignment=required",
    "restricted": "restricted, with the webhook",
    "single-numa-node": "single-numa-node, with the webhook",
}


def render_plan(report: PlanV1) -> str:
    """The report as text. A long list is cut short."""
    title = wrapped(f"{counted(report['nodes'], 'node')} and {counted(report['pods'], 'pod')} were read.")
    return paragraphs(
        title,
        idle_lines(report["idle"]),
        _ways(report["ways"]),
        _recommendation(report["recommendation"]),
        what_if_lines(report["whatIf"]),
        _never_fit(report["neverFit"], has_unknown=bool(report["unknown"])),
        _unknown(report["unknown"]),
        _split(report["split"]),
        _stranded(report["stranded"]),
        *map(_instance_type, report["instanceTypes"]),
        (line for note in report["notes"] for line in wrapped(note, "Note: ")),
    )


def _ways(rows: Sequence[WayV1]) -> Iterator[str]:
    if not rows:
        return
    numbers = ["PODS SPLIT", "PODS NOT RUNNING", "WORKLOADS SHUT OUT"]
    cells = [
        [_WAYS[row["way"]], _count(row["splitPods"]), _count(row["podsNotRunning"]), len(row["shutOut"])]
        for row in rows
    ]
    yield paint("The ways to align pods, if the running pods were started again (an estimate)", "bold")
    yield from indented_table(["WAY", *numbers], cells, right=numbers)


def _recommendation(advice: RecommendationV1) -> Iterator[str]:
    if advice["way"] == "unknown":
        yield paint("No way can be recommended.", "yellow")
    else:
        yield paint(f"Recommended: {_WAYS[advice['way']]}", "green")
    for reason in advice["reasons"]:
        yield from wrapped(reason, "  ", hanging=4)


def _title(row: WorkloadV1) -> str:
    return f"{row['kind']} {row['namespace']}/{row['name']}"


def _pods_and_shape(row: UnknownV1) -> list[str]:
    pods = counted(row["pods"], "pod") if row["pods"] else "no pod now"
    return wrapped(f"{_title(row)}, {pods}: {row['shape']}", "  ", hanging=6)


def _the_rest(hidden: int) -> list[str]:
    return wrapped(f"There are {hidden} more, which -o json lists.", "  ", style="dim") if hidden > 0 else []


def _never_fit(rows: Sequence[NeverFitV1], *, has_unknown: bool) -> Iterator[str]:
    if not rows:
        if has_unknown:
            yield paint("No workload is certain to be refused by every empty node.", "yellow")
        else:
            yield paint("Every workload fits an empty node.", "green")
        return
    yield paint(f"Workloads that no empty node would admit: {len(rows)}", "red")
    for row in rows[:_ROWS_SHOWN]:
        yield from _pods_and_shape(row)
        yield from wrapped(f"{row['reason']}: {row['cause']}.", "    ")
        if row["fitsBestEffort"]:
            yield from wrapped("It can run unchanged under best-effort.", "    ")
        # Nobody gives up devices for a policy while another policy lets the pod keep them.
        given_up = ("alignment", "devices") if row["fitsBestEffort"] else ()
        advice = [choice for choice in row["advice"] if choice["givesUp"] not in given_up]
        yield from wrapped(advice_text(f"It would fit an empty {row['node']}", advice), "    ")
        if row["fitsToday"] is False:
            yield from wrapped("It fits no empty node today either.", "    ")
    yield from _the_rest(len(rows) - _ROWS_SHOWN)


def _unknown(rows: Sequence[UnknownV1]) -> Iterator[str]:
    if rows:
        yield paint(f"Workloads for which that is not known: {len(rows)}", "yellow")
    for row in rows[:_ROWS_SHOWN]:
        yield from _pods_and_shape(row)
        yield from wrapped(sentence(row["cause"]), "    ")
    yield from _the_rest(len(rows) - _ROWS_SHOWN)


def _split(rows: Sequence[SplitV1]) -> Iterator[str]:
    """One pod stands for its workload, and those that would be refused come first."""
    if rows:
        yield paint(f"Pods that span zones today: {len(rows)}", "yellow")
    by_workload: dict[tuple[str, bool | None], list[SplitV1]] = {}
    for row in sorted(rows, key=lambda row: not row["refused"]):
        by_workload.setdefault((_title(row), row["refused"]), []).append(row)
    shown = list(by_workload.values())[:_ROWS_SHOWN]
    for row, *others in shown:
        name = _title(row) if row["name"] == row["pod"] else f"{_title(row)}, pod {row['pod']}"
        places = "; ".join(f"{zone} {_amounts(held)}" for zone, held in row["zones"].items())
        yield from wrapped(f"{name}, on {row['node']}: {places}", "  ", hanging=6)
        if row["refused"]:
            yield from wrapped("Its node would refuse it, even if that were empty.", "    ")
        elif row["fitsOneZone"]:
            yield from wrapped("One zone could hold it.", "    ")
        if others:
            yield from wrapped(f"The workload has {counted(len(others), 'further pod')} like it.", "    ")
    yield from _the_rest(len(rows) - sum(map(len, shown)))


def _stranded(rows: Sequence[StrandingV1]) -> Iterator[str]:
    if not rows:
        return
    numbers = ["DEVICES", "PODS REFUSED", "FREE", "STRANDED"]
    cells = [
        [
            printable(row["resource"], 60),
            row["policy"],
            row["devices"],
            row["refusedPods"],
            row["free"],
            row["stranded"],
        ]
        for row in rows
    ]
    yield paint("Stranded devices, if each node admitted its pods again (an estimate)", "bold")
    yield from indented_table(["RESOURCE", "POLICY", *numbers], cells, right=numbers)


def _instance_type(row: InstanceTypeV1) -> Iterator[str]:
    if not row["shapes"]:
        return
    name = f"of the type {row['instanceType']}" if row["instanceType"] else "with no instance type"
    size = f"{counted(row['nodes'], 'node')} of {counted(row['zones'], 'zone')}"
    yield from wrapped(f"Pods that fit an empty node {name} ({size})", style="bold")
    numbers = ["RUNNING", "FIT TODAY", "WOULD FIT"]
    cells = [
        [
            printable(fit["shape"], 120),
            fit["running"],
            _count(fit["fitToday"]),
            _count(fit["fit"]),
            printable(_amounts(fit["leftOver"]), 120),
        ]
        for fit in row["shapes"]
    ]
    yield from indented_table(["POD SHAPE", *numbers, "LEFT OVER"], cells, right=numbers)


def _count(pods: int | None) -> str:
    return "?" if pods is None else str(pods)


def _amounts(amounts: Mapping[str, float]) -> str:
    return ", ".join(f"{amount_text(name, amount)} {name}" for name, amount in amounts.items())
