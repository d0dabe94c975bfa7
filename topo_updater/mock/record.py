"""The annotation on the Node that says which resources are ours, and their last good counts."""

import json
from collections.abc import Mapping
from typing import Literal

from pydantic import ValidationError

from topo_updater.mock.config import Count, Transport
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.model import ForeignModel
from topo_updater.parsing.names import ResourceName

RECORD_ANNOTATION = "topo-updater.io/mock-resources"


class Entry(ForeignModel):
    transport: Transport
    count: Count
    """0 while a plugin resource is being withdrawn."""
    hami: bool = False


class _Record(ForeignModel):
    version: Literal[1]
    resources: Mapping[ResourceName, Entry]


def parse_record(text: str | None) -> dict[str, Entry]:
    try:
        return dict(_Record.model_validate_json(text).resources) if text else {}
    except ValidationError:
        raise BadInputError("is not a record of version 1") from None


def format_record(entries: Mapping[str, Entry]) -> str | None:
    resources = {name: entry.model_dump(exclude_defaults=True) for name, entry in sorted(entries.items())}
    return json.dumps({"version": 1, "resources": resources}, separators=(",", ":")) if entries else None
