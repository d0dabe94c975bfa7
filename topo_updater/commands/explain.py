"""`topo-updater explain`."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from topo_updater.admission.explanation import Explanation, explain
from topo_updater.admission.manifests import PodManifest, pod_manifests
from topo_updater.commands.look import Look
from topo_updater.commands.saved import load
from topo_updater.commands.terminal import amount_text, finding_lines, paint, wrapped
from topo_updater.config.flags import Command, Flag
from topo_updater.config.settings import Settings, one_of
from topo_updater.daemon.logs import configure_logging
from topo_updater.parsing.documents import read_documents, read_stream
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable

COMMAND = Command(
    "explain",
    "Say whether kubelet would admit a pod on this node now, in which zone, or what is short.",
    """\
  topo-updater explain pod.yaml
  kubectl get deployment trainer -o yaml | topo-updater explain -
  topo-updater explain --from node.json pod.yaml""",
    (
        Flag("output", one_of("text", "json"), "text", "text or json", short="o"),
        Flag("from", str, None, "judge against this snapshot, not this machine"),
    ),
    operand="POD.yaml",
)
_HOLDERS_NAMED = 6
_HEADLINES = {
    "admitted": ("fits", "green"),
    "refused": ("does not fit", "red"),
    "unknown": ("cannot tell", "yellow"),
}


def main(settings: Settings, options: Namespace) -> int:
    configure_logging(settings)
    source = vars(options)["from"]
    if source == options.operand == "-":
        raise BadInputError("only one of the pod and the snapshot can come from standard input")
    candidates = _read(options.operand)
    seen = Look(settings).once() if source is None else load(source)
    snapshot, config = seen.snapshot, seen.snapshot.config
    pods = [explain(candidate, snapshot, seen.rules) for candidate in candidates]
    findings = [asdict(finding) for finding in sorted(set(snapshot.findings))]
    if options.output == "json":
        policy = {"policy": config and config.policy, "scope": config and config.scope}
        print(
            json.dumps({"node": snapshot.node_name, **policy, "pods": pods, "findings": findings}, indent=2)
        )
    else:
        rules = f", policy {config.policy}, scope {config.scope}" if config else ""
        sections = [wrapped(f"On {snapshot.node_name}{rules}:"), *(list(_lines(pod)) for pod in pods)]
        sections.append([line for finding in findings for line in finding_lines(finding, "")])
        print("\n\n".join("\n".join(lines) for lines in sections if lines))
    return int(any(pod["verdict"] != "admitted" for pod in pods))


def _read(source: str) -> list[PodManifest]:
    name = "standard input" if source == "-" else printable(source)
    try:
        return pod_manifests(read_stream(sys.stdin.buffer) if source == "-" else read_documents(Path(source)))
    except OSError as error:
        raise BadInputError(f"{name}: {error.strerror}; give a manifest, or - for standard input") from None
    except BadInputError as error:
        raise BadInputError(f"{name}: {error}") from None


def _lines(pod: Explanation) -> Iterator[str]:
    headline, style = _HEADLINES[pod["verdict"]]
    reason = f" ({pod['reason']})" if pod["reason"] else ""
    title = f"{pod['kind']} {pod['namespace']}/{pod['name']}: {headline}{reason}"
    yield from (paint(line, style) for line in wrapped(title, hanging=4))
    if cause := pod["cause"]:
        yield from wrapped(f"{cause[0].upper()}{cause[1:]}.", "  ")
    for container in pod["containers"]:
        places = " or ".join(" + ".join(zones) or "no particular zone" for zones in container["zones"])
        yield from wrapped(f"{container['name']}: {places}", "  ", hanging=4)
    for short in pod["short"]:
        name = short["resource"]
        needs, free = amount_text(name, short["needs"]), amount_text(name, short["free"])
        yield from wrapped(
            f"{short['zone'] or 'the node'}: needs {needs} {name}, has {free} free", "  ", hanging=4
        )
        if holders := short["heldBy"]:
            named = ", ".join(
                f"{one['pod']} ({amount_text(name, one['amount'])})" for one in holders[:_HOLDERS_NAMED]
            )
            more = f" and {len(holders) - _HOLDERS_NAMED} more" if len(holders) > _HOLDERS_NAMED else ""
            yield from (paint(line, "dim") for line in wrapped(named + more, "    held by "))
    for note in pod["notes"]:
        yield from wrapped(note, "  Note: ")
