"""The one reader of YAML and JSON that people write.

Every scalar but null stays a string, so `4` and `"4"` read alike, and a node named `no` is no boolean.
"""

import json
import re
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import yaml

from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable, quoted

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 200_000
MAX_CHARACTERS = 16 << 20

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels; flatten it"
_PASTE_FAULTS = {
    b"\t": "indent with spaces, not tabs",
    b"\xc2\xa0": "replace the non-breaking space with a plain one",
    b"```": "remove the Markdown fence",
}
# JSON escapes an emoji as two UTF-16 halves, which libyaml refuses.
_SURROGATE_PAIR = re.compile(rb"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A safe loader that keeps scalars as strings."""

    yaml_implicit_resolvers: ClassVar = {
        first: [resolver for resolver in resolvers if resolver[0] in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


class _StrictLoader(_Loader):
    """It also refuses a key that appears twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag not in _KEPT_TAGS:
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise BadInputError(f"line {line}: the key {quoted(key.value)} appears twice; keep one")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_documents(path: Path, *, last_key_wins: bool = False) -> list[Any]:
    """The documents of a file, without the empty ones. Raises BadInputError or OSError."""
    with path.open("rb") as stream:
        return parse_documents(stream.read(MAX_BYTES + 1), last_key_wins=last_key_wins)


def read_stream(stream: BinaryIO) -> list[Any]:
    """The same for an open file."""
    return parse_documents(stream.read(MAX_BYTES + 1))


def parse_documents(data: bytes, *, last_key_wins: bool = False) -> list[Any]:
    """The same for bytes in UTF-8 or UTF-16. Raises BadInputError."""
    if len(data) > MAX_BYTES:
        raise BadInputError(f"larger than the limit of {MAX_BYTES >> 20} MiB; is it the right file?")
    data = _SURROGATE_PAIR.sub(_one_escape, data)
    try:
        _check_shape(data)
        documents = yaml.load_all(data, _Loader if last_key_wins else _StrictLoader)
        return [document for document in documents if document is not None]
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
    """Refuses what would be too deep or too large once its aliases are expanded, before it is built."""
    values = characters = deepest = 0
    open_collections: list[tuple[str | None, int, int, int]] = []
    anchors: dict[str | None, tuple[int, int, int]] = {}  # values, characters and levels
    for event in yaml.parse(data, _Loader):
        added = (0, 0, 0)
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values, characters, deepest))
            # An alias inside its own anchor never ends.
            anchors[event.anchor], added, deepest = (MAX_VALUES + 1, 0, 0), (1, 0, 0), 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before, deepest_before = open_collections.pop()
            anchors[anchor] = (
                values - values_before,
                characters - characters_before,
                deepest - len(open_collections),
            )
            deepest = max(deepest, deepest_before)
        elif isinstance(event, yaml.AliasEvent):
            added = anchors.get(event.anchor, (1, 0, 0))
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = added = 1, len(event.value), 0
        values, characters = values + added[0], characters + added[1]
        if (deepest := max(deepest, len(open_collections) + added[2])) > MAX_DEPTH:
            raise BadInputError(_TOO_DEEP)
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES} values" if values > MAX_VALUES else f"{MAX_CHARACTERS >> 20} MiB of text"
            raise BadInputError(f"more than the limit of {limit}, aliases expanded; use fewer")


def _one_escape(match: re.Match[bytes]) -> bytes:
    return b"\\U%08X" % ord(json.loads(b'"%s"' % match[1])) if match[1] else match[0]
