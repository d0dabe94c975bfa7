"""Saved snapshots. The format is promised: a field may be added with a default, and never renamed."""

import json
import sys
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from topo_updater import __version__
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable, quoted
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import Snapshot

KIND, VERSION = "TopoUpdaterSnapshot", 1
MAX_BYTES = 128 << 20
_SAVE_AGAIN = "save it again with `topo-updater dump --save`"


@dataclass(frozen=True)
class Saved:
    snapshot: Snapshot
    rules: Rules
    hardware: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Driver and model, by PCI address."""


def save(saved: Saved, target: str) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    header = {"kind": KIND, "version": VERSION, "savedAt": now, "savedBy": __version__}
    text = json.dumps(header | _plain(saved), default=_plain, separators=(",", ":")) + "\n"
    if target == "-":
        sys.stdout.write(text)
        return
    path = Path(target)
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(text)
            return
        draft = path.resolve().with_name(f".{path.name}.draft")  # a full disk must not cost the earlier file
        try:
            draft.write_text(text)
            draft.replace(path.resolve())
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInputError(
            f"cannot write {printable(target)}: {error.strerror}; in a pod, use `--save - > FILE`"
        ) from None


def load(source: str) -> Saved:
    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as stream:
            return _parse(stream.read(MAX_BYTES + 1))
    except OSError as error:
        raise BadInputError(f"{printable(source)}: {error.strerror}; check --from") from None
    except BadInputError as error:
        raise BadInputError(f"{printable(source)}: {error}") from None


def _parse(data: bytes) -> Saved:
    if len(data) > MAX_BYTES:
        raise BadInputError(f"larger than the limit of {MAX_BYTES >> 20} MiB; is it the right file?")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadInputError(f"not a snapshot ({printable(error, 100)}); {_SAVE_AGAIN}") from None
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise BadInputError(f"not a snapshot (its kind is not {KIND}); {_SAVE_AGAIN}")
    if document.get("version") not in (VERSION, str(VERSION)):
        raise BadInputError(
            f"its version is {quoted(document.get('version'))}, not {VERSION}; upgrade topo-updater"
        )
    try:
        return TypeAdapter(Saved).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        where = printable(".".join(map(str, first["loc"])), 200)
        raise BadInputError(f"damaged at {where}: {printable(first['msg'], 200)}; {_SAVE_AGAIN}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True, exclude_unset=True)
    if is_dataclass(value):
        return {one.name: getattr(value, one.name) for one in fields(value)}
    return sorted(value) if isinstance(value, Set) else dict(value)
