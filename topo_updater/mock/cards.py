"""HAMi's register annotation, in its 7-field, 9-field and JSON forms."""

import json
import re
from dataclasses import dataclass
from typing import Any

from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.gostyle import parse_bool
from topo_updater.parsing.text import printable, quoted

_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")
_INT32 = 2**31 - 1


@dataclass(frozen=True)
class Card:
    memory: int
    """In MiB, with HAMi's scaling already applied."""
    cores: int
    healthy: bool


def parse_cards(annotation: str) -> tuple[Card, ...]:
    text = annotation.strip()
    entries: list[Any]
    if text.startswith(("[", "{")) or text == "null":
        entries, parse = _json_list(text), _json_card
    elif ":" in text:
        entries, parse = [segment for segment in text.split(":") if segment], _field_card
    else:
        raise BadInputError(f"{quoted(text)} is neither a JSON list nor cards that each end with a colon")
    cards = []
    for number, entry in enumerate(entries, 1):
        try:
            cards.append(parse(entry))
        except BadInputError as error:
            raise BadInputError(f"card {number}: {error}") from None
    return tuple(cards)


def _json_list(text: str) -> list[Any]:
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInputError(f"not valid JSON: {printable(error, 100)}") from None
    if not isinstance(entries, list | None):
        raise BadInputError("the JSON must be a list of cards")
    return entries or []


def _json_card(entry: Any) -> Card:
    """Go leaves out every zero value, so a card without `health` is unhealthy."""
    if not isinstance(entry, dict):
        raise BadInputError(f"{quoted(entry)} is not an object")
    return _card({key.lower(): value for key, value in entry.items() if value is not None})


def _field_card(entry: Any) -> Card:
    values = [value.strip() for value in entry.split(",")]
    if len(values) not in (7, 9):
        raise BadInputError(f"it has {len(values)} fields, not 7 or 9 ({','.join(_FIELDS)})")
    return _card(dict(zip(_FIELDS, values, strict=False)))


def _card(fields: dict[str, Any]) -> Card:
    def number(name: str, lowest: int = 0) -> int:
        text = str(fields.get(name, 0))
        if not (re.fullmatch(r"[+-]?[0-9]{1,10}", text) and lowest <= int(text) <= _INT32):
            raise BadInputError(f"{name}: {quoted(text)} is not a whole number from {lowest} to {_INT32}")
        return int(text)

    number("count"), number("index"), number("numa", -1)
    try:
        healthy = parse_bool(str(fields.get("health", False)))
    except BadInputError as error:
        raise BadInputError(f"health: {error}") from None
    return Card(number("devmem"), number("devcore"), healthy)
