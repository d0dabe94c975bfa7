"""Durations and booleans as Go spells them, since NFD's flags and HAMi's annotations use those."""

import re

from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import quoted

_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = rf"([0-9]{{1,19}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})"


def parse_duration(text: str) -> float:
    """Reads a duration such as `1m30s` into seconds."""
    if not re.fullmatch(rf"[+-]?(0|({_TERM})+)", text):
        raise BadInputError(f"{quoted(text)} is not a duration; give a unit, as in 60s or 1m30s")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
    return -seconds if text.startswith("-") else seconds


def parse_bool(text: str) -> bool:
    """Reads what Go's ParseBool reads."""
    if text in ("1", "t", "T", "true", "TRUE", "True"):
        return True
    if text in ("0", "f", "F", "false", "FALSE", "False"):
        return False
    raise BadInputError(f"{quoted(text)} is not a boolean; write true or false")
