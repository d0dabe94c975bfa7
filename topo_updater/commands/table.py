"""The report as a table that can be read at a glance."""

from collections.abc import Iterator
from itertools import groupby

from topo_updater.commands.report import Report
from topo_updater.commands.terminal import WIDTH, amount_text, finding_lines, paint, wrapped
from topo_updater.parsing.quantity import rounded_size
from topo_updater.parsing.text import printable

_BAR = 20
_HOLDERS_NAMED = 4


def render_table(report: Report) -> str:
    sections = [
        list(_heading(report)),
        *(list(_zone(zone, report)) for zone in report["zones"] if _has_something(zone)),
        list(_empty_zones(report)),
        list(_devices(report)),
        list(_claims(report)),
        list(_findings(report)),
    ]
    return "\n\n".join("\n".join(line.rstrip() for line in lines) for lines in sections if lines)


def _heading(report: Report) -> Iterator[str]:
    kubelet = report["kubelet"]
    policy = (
        f"policy {kubelet['policy']}, scope {kubelet['scope']}" if kubelet["policy"] else "policy unknown"
    )
    pods = f"{len(report['pods'])} pod{'s' * (len(report['pods']) != 1)}"
    state = (
        f"{policy}, {pods}"
        if kubelet["reached"]
        else "kubelet was not reached, so this is the hardware alone"
    )
    yield from (paint(line, "bold") for line in wrapped(f"{report['node']}: {state}"))


def _has_something(zone: Report) -> bool:
    resources = (*zone["resources"], *zone["inferred"])
    return bool(zone["cpus"] or zone["memory"]["memory"] or any(one["capacity"] for one in resources))


def _empty_zones(report: Report) -> Iterator[str]:
    if empty := [zone["name"] for zone in report["zones"] if not _has_something(zone)]:
        yield from wrapped(", ".join(empty), "No CPUs, memory or devices: ", hanging=2)


def _zone(zone: Report, report: Report) -> Iterator[str]:
    memory = zone["memory"]["memory"]
    facts = [
        f"CPUs {zone['cpus']}" if zone["cpus"] else "no CPUs",
        "memory unknown" if memory is None else f"memory {rounded_size(memory)}",
        "distances " + " ".join(map(str, zone["distances"].values())) if zone["distances"] else "",
        "" if zone["published"] else "not published",
    ]
    yield from (
        paint(line, "bold") for line in wrapped("   ".join(filter(None, facts)), f"{zone['name']}   ")
    )
    rows = [(one, "") for one in zone["resources"]] + [(one, "inferred") for one in zone["inferred"]]
    if rows:
        yield paint(f"  {'RESOURCE':32}{'CAPACITY':>9}{'ALLOCATABLE':>13}{'AVAILABLE':>11}  USED", "dim")
    for resource, remark in rows:
        if resource["name"] in report["nodeWideResources"]:
            remark = "node-wide"
        yield from _resource(resource, remark, report["kubelet"]["reached"])


def _resource(resource: Report, remark: str, reached: bool) -> Iterator[str]:
    name = resource["name"]
    capacity, allocatable, available = (
        amount_text(name, resource[key]) if reached or key == "capacity" else "-"
        for key in ("capacity", "allocatable", "available")
    )
    label = printable(name, WIDTH - 2)
    if len(label) > 31:
        yield f"  {label}"
        label = ""
    yield f"  {label:32}{capacity:>9}{allocatable:>13}{available:>11}  {_bar(resource)} {remark}"
    if holders := resource["heldBy"]:
        named = [_holder(name, holder) for holder in holders[:_HOLDERS_NAMED]]
        more = f" and {len(holders) - len(named)} more" if len(holders) > len(named) else ""
        yield from (paint(line, "dim") for line in wrapped(", ".join(named) + more, "    held by "))


def _holder(resource: str, holder: Report) -> str:
    notes = [amount_text(resource, holder["amount"])]
    if len(holder["zones"]) > 1:
        notes.append(f"on {len(holder['zones'])} zones")
    if holder["includesInit"]:
        notes.append("with its init container's")
    return f"{printable(holder['pod'], 70)} ({' '.join(notes)})"


def _bar(resource: Report) -> str:
    total, free = resource["allocatable"], resource["available"]
    if not total:
        return " " * _BAR
    used = min(
        -(-(total - free) * _BAR // total), _BAR - bool(free)
    )  # never looks empty or full unless it is
    style = "red" if not free else "yellow" if free * 4 <= total else "green"
    return paint("#" * used, style) + paint("." * (_BAR - used), "dim")


def _devices(report: Report) -> Iterator[str]:
    for resource, devices in groupby(report["devices"], lambda device: device["resource"]):
        yield paint(printable(resource, WIDTH), "bold")
        yield paint(f"  {'DEVICE':41}{'FREE':>13}  {'ZONE':9}{'SOURCE':9}PCI ADDRESS", "dim")
        for note, alike in groupby(devices, lambda device: device["note"]):
            for device in alike:
                yield from _device(device)
            if note:
                yield from (paint(line, "yellow") for line in wrapped(note, "    ^ "))


def _device(device: Report) -> Iterator[str]:
    name = printable(device["device"] or f"{device['ids'][0]} and others", 40)
    free = f"{device['available']}/{device['count']}"
    zones = printable(",".join(device["zones"]).replace(",node-", ",") or "unplaced", 17)
    row = f"  {name:41}{free:>13}  {zones:8} {device['source'] or '-':9}{device['pciAddress']}"
    hardware = printable(" ".join(filter(None, (device["driver"], device["model"]))), WIDTH - 4)
    yield from [f"{row} {hardware}"] if len(row) + len(hardware) < WIDTH else [row, f"    {hardware}"]


def _claims(report: Report) -> Iterator[str]:
    if report["claims"]:
        yield paint("DRA claims, which the object does not count", "bold")
    for claim in report["claims"]:
        yield from wrapped(f"{claim['pod']} {claim['container']}: {claim['claim']}", "  ", hanging=4)


def _findings(report: Report) -> Iterator[str]:
    if report["findings"]:
        yield paint("Findings", "bold")
    for finding in report["findings"]:
        yield from finding_lines(finding)
