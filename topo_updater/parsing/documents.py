"""The one reader of YAML and JSON that people write.

Every scalar but null stays a string, so `4` and `"4"` read alike, and a node named `no` is no boolean.
"""

from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import yaml

from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable, quoted

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 200_000

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels; flatten it"
_PASTE_FAULTS = {
    b"\t": "indent with spaces, not tabs",
    b"\xc2\xa0": "replace the non-breaking space with a plain one",
    b"```": "remove the Markdown fence",
}
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A safe loader that keeps scalars as strings, and refuses a key that appears twice."""

    yaml_implicit_resolvers: ClassVar = {
        first: [resolver for resolver in resolvers if resolver[0] in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag not in _KEPT_TAGS:
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise BadInputError(f"line {line}: the key {quoted(key.value)} appears twice; keep one")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_documents(path: Path) -> list[Any]:
    """The documents of a file, without the empty ones. Raises BadInputError or OSError."""
    with path.open("rb") as stream:
        return read_stream(stream)


def read_stream(stream: BinaryIO) -> list[Any]:
    """The same for an open file."""
    return parse_documents(stream.read(MAX_BYTES + 1))


def parse_documents(data: bytes) -> list[Any]:
    """The same for bytes in UTF-8 or UTF-16. Raises BadInputError."""
    if len(data) > MAX_BYTES:
        raise BadInputError(f"larger than the limit of {MAX_BYTES >> 20} MiB; is it the right file?")
    try:
        _check_shape(data)
        return [document for document in yaml.load_all(data, _Loader) if document is not None]
    except yaml.reader.ReaderError as error:
        raise BadInputError(f"byte {error.position} is not text; save the file as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # the scanner's own limit, met while it looks ahead
            raise BadInputError(_TOO_DEEP) from None
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        near = b"".join(data.splitlines()[max(0, mark.line - 1) : mark.line + 1] if mark else ())
        fix = next((fix for sign, fix in _PASTE_FAULTS.items() if sign in near), "correct the YAML there")
        raise BadInputError(f"{where}{printable(error.problem)}; {fix}") from None
    except BadInputError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:  # as for `!!int x`
        raise BadInputError(f"not valid YAML: {printable(' '.join(str(error).split()), 200)}") from None


def _check_shape(data: bytes) -> None:
    """Refuse deep nesting and alias bombs from the event stream, before anything is built."""
    values = 0
    open_collections: list[tuple[str | None, int]] = []
    size_of_anchor: dict[str | None, int] = {}
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            size_of_anchor[event.anchor] = MAX_VALUES + 1  # an alias inside its own anchor never ends
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_collections.pop()
            size_of_anchor[anchor] = values - values_before
        elif isinstance(event, yaml.AliasEvent):
            values += size_of_anchor.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if len(open_collections) > MAX_DEPTH:
            raise BadInputError(_TOO_DEEP)
        if values > MAX_VALUES:
            raise BadInputError(f"more than the limit of {MAX_VALUES} values, aliases expanded; use fewer")
