"""The report of `nodes` as text."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import repeat

from topo_updater.cli.render.tables import indented_table, table
from topo_updater.cli.render.terminal import bar, counted, held_by, paint, paragraphs, wrapped
from topo_updater.nodes.outputs import (
    HolderV1,
    IdleV1,
    NodesV1,
    NodeV1,
    NodeZoneV1,
    StrandedDevicesV1,
    StrandedV1,
)
from topo_updater.parsing.text import printable
from topo_updater.topology.usage import amount_text

_MAX_COLUMNS = 6
_HOLDERS_NAMED = 32
_MORE_TOGETHER = "more of them together"


def render_nodes(report: NodesV1, *, in_detail: bool) -> str:
    """A line for each node, or its zones with bars."""
    if in_detail:
        body = [lines for node in report["nodes"] for lines in _in_detail(node)]
        in_zones = [entry for node in report["nodes"] for entry in node["strandedDevices"]]
        stranded = _stranded(in_zones, [entry["zone"] for entry in in_zones], report["stranded"])
    else:
        body = [_overview(report["nodes"])]
        stranded = _stranded(report["strandedDevices"] or (), (), report["stranded"])
    notes = (line for note in report["notes"] for line in wrapped(note, "Note: "))
    return paragraphs(*body, idle_lines(report["idle"]), stranded, notes)


def idle_lines(idle: Sequence[IdleV1] | None) -> list[str]:
    """The figure for the devices that are idle because of zones while pods wait."""
    if idle is None:
        return wrapped("The waiting pods could not be listed, so the devices that they lack are not counted.")
    if not idle:
        return wrapped("No device is idle because of zones while a pod waits for it.", style="green")
    lines = []
    for entry in idle:
        text = f"Idle because of zones: {entry['devices']} {entry['resource']}"
        lines += wrapped(f"{text}, which would start {counted(entry['pods'], 'waiting pod')}.", style="red")
    return lines


def _overview(nodes: Sequence[NodeV1]) -> list[str]:
    names = _commonest_resources(nodes)
    headings = ["NODE", "POLICY", *(printable(name, 40) for name in names), "OBJECT"]
    rows = [[node["node"], _policy(node), *_free_by_zone(node, names), _status(node)] for node in nodes]
    heading, *lines = (line.rstrip() for line in table(headings, rows))
    for at, node in enumerate(nodes):
        if node["status"] != "ok" or node["uncertainBecause"]:
            lines[at] = paint(lines[at], "yellow")
    return [
        paint(heading, "bold"),
        *lines,
        paint("The amounts are free. They are given zone by zone where kubelet hands them out so.", "dim"),
    ]


def _commonest_resources(nodes: Sequence[NodeV1]) -> list[str]:
    """Those that get a column, CPU and memory first."""
    zones_with: Counter[str] = Counter()
    for node in nodes:
        in_zones = (resource for zone in node["zones"] for resource in zone["resources"])
        for resource in (*in_zones, *node["nodeWide"]):
            if resource["allocatable"] and not resource["name"].startswith("hugepages-"):
                zones_with[resource["name"]] += 1
    names = [name for name, _ in zones_with.most_common(_MAX_COLUMNS)]
    return sorted(names, key=lambda name: ("/" in name, name))


def _free_by_zone(node: NodeV1, names: Sequence[str]) -> list[str]:
    if node["cordoned"]:
        return ["-"] * len(names)
    amounts: dict[str, list[str]] = {name: [] for name in names}
    for zone in node["zones"]:
        for resource in zone["resources"]:
            if (name := resource["name"]) in amounts:
                amounts[name].append(amount_text(name, resource["available"]))
    for whole in node["nodeWide"]:
        amounts[whole["name"]] = [amount_text(whole["name"], whole["available"])]
    return ["|".join(amounts[name]) or "-" for name in names]


def _in_detail(node: NodeV1) -> Iterator[list[str]]:
    yield wrapped(f"{node['node']}: policy {_policy(node)}, object {_status(node)}", style="bold")
    node_wide = {whole["name"] for whole in node["nodeWide"]}
    yield from (_zone(zone, node_wide) for zone in node["zones"])
    free = [
        f"{amount_text(whole['name'], whole['available'])} {whole['name']}"
        for whole in node["nodeWide"]
        if whole["allocatable"]
    ]
    yield wrapped(", ".join(free), "Free on the whole node, and not handed out by zone: ", hanging=4)


def _zone(zone: NodeZoneV1, left_out: Set[str]) -> list[str]:
    rows = []
    bars = []
    holders = []
    for resource in zone["resources"]:
        if resource["capacity"] and resource["name"] not in left_out:
            name = resource["name"]
            used = resource["allocatable"] - resource["available"]
            rows.append(
                [printable(name, 60), amount_text(name, used), amount_text(name, resource["available"])]
            )
            bars.append(bar(resource["allocatable"], resource["available"]))
            holders.append([_holder(name, holder) for holder in resource.get("heldBy", ())])
    heading, *lines = table([zone["name"], "USED", "FREE"], rows, right=["USED", "FREE"])
    text = [paint(heading, "bold")]
    for line, its_bar, its_holders in zip(lines, bars, holders, strict=True):
        text += [f"{line}  {its_bar}", *held_by(its_holders, _HOLDERS_NAMED)]
    return text


def _holder(resource: str, holder: HolderV1) -> str:
    across = f" across {' and '.join(holder['zones'])}" if len(holder["zones"]) > 1 else ""
    return f"{holder['pod']} ({amount_text(resource, holder['amount'])}{across})"


def _stranded(
    by_shapes: Sequence[StrandedDevicesV1], zones: Sequence[str], by_size: Sequence[StrandedV1]
) -> Iterator[str]:
    """One table for both kinds of pod. `zones` has a name for each of `by_shapes`, or none at all."""
    rows: list[list[str | int]] = []
    for entry, zone in zip(by_shapes, zones or repeat(""), strict=False):
        where = f" in {zone}" if zone else ""
        rows.append(
            [printable(entry["resource"], 60) + where, "the cluster's pods", entry["stranded"], _lacks(entry)]
        )
    for sized in by_size:
        stranded = f"{sized['stranded']} of {sized['free']}"
        lacks = _MORE_TOGETHER if sized["stranded"] else "-"
        rows.append([printable(sized["resource"], 60), f"a pod of {sized['size']}", stranded, lacks])
    if rows:
        yield paint("Stranded devices, which are free and of no use", "bold")
        yield from indented_table(["RESOURCE", "TO", "STRANDED", "THEY LACK"], rows, right=["STRANDED"])


def _lacks(entry: StrandedDevicesV1) -> str:
    names = [_MORE_TOGETHER if name == entry["resource"] else name for name in entry["lacks"]]
    return printable(", ".join(names), 200) or "a placement that kubelet's policy accepts"


def _policy(node: NodeV1) -> str:
    return f"{node['policy']}/{node['scope']}" if node["policy"] else "unknown"


def _status(node: NodeV1) -> str:
    return f"{_standing(node)}, node cordoned" if node["cordoned"] else _standing(node)


def _standing(node: NodeV1) -> str:
    if node["uncertainBecause"]:
        return printable(node["uncertainBecause"], 200)
    cause = node["staleBecause"] or node["unreadableBecause"]
    return printable(f"{node['status']}: {cause}", 200) if cause else node["status"]
