"""The report of `nodes` as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from topo_updater.cli.render.tables import indented_table, table
from topo_updater.cli.render.terminal import bar, held_by, paint, paragraphs, wrapped
from topo_updater.nodes.outputs import HolderV1, NodesV1, NodeV1, NodeZoneV1, StrandedDevicesV1, StrandedV1
from topo_updater.parsing.text import printable
from topo_updater.topology.usage import amount_text

_MAX_COLUMNS = 6
_HOLDERS_NAMED = 32


def render_nodes(report: NodesV1, *, in_detail: bool) -> str:
    """A line for each node, or its zones with bars."""
    if in_detail:
        body = [lines for node in report["nodes"] for lines in _in_detail(node)]
        in_zones = [entry for node in report["nodes"] for entry in node["strandedDevices"]]
        by_shapes = _stranded_by_shapes(in_zones, [entry["zone"] for entry in in_zones])
    else:
        body = [_overview(report["nodes"])]
        by_shapes = _stranded_by_shapes(report["strandedDevices"] or (), zones=())
    notes = (line for note in report["notes"] for line in wrapped(note, "Note: "))
    return paragraphs(*body, by_shapes, _stranded(report["stranded"]), notes)


def _overview(nodes: Sequence[NodeV1]) -> list[str]:
    names = _commonest_resources(nodes)
    headings = ["NODE", "POLICY", *(printable(name, 40) for name in names), "OBJECT"]
    rows = [[node["node"], _policy(node), *_free_by_zone(node, names), _status(node)] for node in nodes]
    heading, *lines = (line.rstrip() for line in table(headings, rows))
    for at, node in enumerate(nodes):
        if node["status"] != "ok":
            lines[at] = paint(lines[at], "yellow")
    return [
        paint(heading, "bold"),
        *lines,
        paint("The amounts are those that are free, zone by zone.", "dim"),
    ]


def _commonest_resources(nodes: Sequence[NodeV1]) -> list[str]:
    """Those that get a column, CPU and memory first."""
    zones_with: Counter[str] = Counter()
    for node in nodes:
        for zone in node["zones"]:
            for resource in zone["resources"]:
                if resource["allocatable"] and not resource["name"].startswith("hugepages-"):
                    zones_with[resource["name"]] += 1
    names = [name for name, _ in zones_with.most_common(_MAX_COLUMNS)]
    return sorted(names, key=lambda name: ("/" in name, name))


def _free_by_zone(node: NodeV1, names: Sequence[str]) -> list[str]:
    amounts: dict[str, list[str]] = {name: [] for name in names}
    for zone in node["zones"]:
        for resource in zone["resources"]:
            if (name := resource["name"]) in amounts:
                amounts[name].append(amount_text(name, resource["available"]))
    return ["|".join(by_zone) or "-" for by_zone in amounts.values()]


def _in_detail(node: NodeV1) -> Iterator[list[str]]:
    yield wrapped(f"{node['node']}: policy {_policy(node)}, object {_status(node)}", style="bold")
    yield from map(_zone, node["zones"])


def _zone(zone: NodeZoneV1) -> list[str]:
    rows = []
    bars = []
    holders = []
    for resource in zone["resources"]:
        if resource["capacity"]:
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


def _stranded_by_shapes(entries: Sequence[StrandedDevicesV1], zones: Sequence[str]) -> Iterator[str]:
    """`zones` has one for each entry, or is empty."""
    if not entries:
        return
    headings = ["RESOURCE", "STRANDED", "THEY LACK"]
    rows = [[printable(entry["resource"], 60), entry["stranded"], _lacks(entry)] for entry in entries]
    if zones:
        headings.insert(0, "ZONE")
        rows = [[zone or "-", *row] for zone, row in zip(zones, rows, strict=True)]
    yield paint("Stranded devices, which are free and of no use to the pods that the cluster runs", "bold")
    yield from indented_table(headings, rows, right=["STRANDED"])


def _lacks(entry: StrandedDevicesV1) -> str:
    names = ["more of them together" if name == entry["resource"] else name for name in entry["lacks"]]
    return printable(", ".join(names), 200) or "a placement that kubelet's policy accepts"


def _stranded(entries: Sequence[StrandedV1]) -> Iterator[str]:
    if not entries:
        return
    numbers = ["POD SIZE", "FREE", "STRANDED"]
    rows = [
        [printable(entry["resource"], 60), entry["size"], entry["free"], entry["stranded"]]
        for entry in entries
    ]
    yield paint("Stranded devices, for a pod of this size that asks for nothing else", "bold")
    yield from indented_table(["RESOURCE", *numbers], rows, right=numbers)


def _policy(node: NodeV1) -> str:
    return f"{node['policy']}/{node['scope']}" if node["policy"] else "unknown"


def _status(node: NodeV1) -> str:
    cause = node["staleBecause"] or node["unreadableBecause"]
    return printable(f"{node['status']}: {cause}", 200) if cause else node["status"]
