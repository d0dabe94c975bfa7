"""`topo-updater slots`."""

import re
from argparse import Namespace
from collections.abc import Set
from typing import Any

import yaml

from topo_updater.admission.manifests import PodManifest
from topo_updater.cli.flags import Command
from topo_updater.cli.operands import read_manifests
from topo_updater.config.file import config_of, read_config
from topo_updater.config.settings import Flag, Settings
from topo_updater.mock.shape import parse_shape, refuse_claims, written_shape
from topo_updater.parsing.documents import parse_documents
from topo_updater.parsing.errors import BadInputError, prefixed
from topo_updater.parsing.names import is_extended_resource
from topo_updater.parsing.text import printable, quoted

_DOMAIN = "slots.topo-updater.io"


def _resource_name(text: str) -> str:
    if not is_extended_resource(text):
        raise BadInputError(f"{quoted(text)} is not an extended resource; write it like example.com/train")
    return text


COMMAND = Command(
    "slots",
    "Print the config entry that gives a workload slots, and the line to add to its pods.",
    [
        "topo-updater slots trainer.yaml",
        "kubectl get deployment trainer -o yaml | topo-updater slots --name example.com/train -",
    ],
    ("config",),
    (Flag("name", _resource_name, None, f"the slot's name; by default {_DOMAIN}/ and the workload's"),),
    operand="WORKLOAD.yaml",
)


def main(settings: Settings, options: Namespace) -> int:
    """Prints a config file. Workloads of one shape share an entry."""
    (manifests, _), config = read_manifests(options.operand), read_config(settings.config)
    # A workload that already has a slot does not make it a part of its shape.
    slots = {name for one in manifests for name in one.requests.total() if name.startswith(f"{_DOMAIN}/")}
    slots |= {options.name, *(one.name for one in (config.mock.resources if config else ()) if one.shape)}
    shapes: dict[str, dict[str, Any]] = {}
    lines = []
    for manifest in manifests:
        title = f"{printable(manifest.kind, 40)} {printable(manifest.name, 200)}"
        with prefixed(title):
            shape = _shape_of(manifest, slots)
        same = (name for name, other in shapes.items() if other == shape)
        name = next(same, None) or options.name or _new_name(manifest.name, shapes.keys())
        if shapes.setdefault(name, shape) != shape:
            raise BadInputError("the file's pods have several shapes; leave out --name, or split the file")
        container = quoted(manifest.spec["containers"][0]["name"])
        lines += [
            f"# In {title}, add this to resources.limits of the container {container}:",
            f"#   {name}: 1",
        ]
    entries = [{"name": name, "countFrom": {"podShape": shape}} for name, shape in shapes.items()]
    text = yaml.safe_dump({"mock": {"resources": entries}}, sort_keys=False) + "\n".join(lines)
    config_of(parse_documents(text.encode()))  # for its limits
    print(text)
    return 0


def _shape_of(manifest: PodManifest, slots: Set[str]) -> dict[str, Any]:
    refuse_claims(manifest)
    parse_shape("", shape := written_shape(manifest, slots))
    return shape


def _new_name(workload: str, taken: Set[str]) -> str:
    stem = re.sub("[^a-z0-9]+", "-", workload.lower())[:56].strip("-") or "unnamed"
    names = (f"{_DOMAIN}/{stem}{f'-{number}' * (number > 1)}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
