"""Text for people: 100 columns, and colour only where it is wanted."""

import os
import sys
import textwrap
from collections.abc import Mapping

from topo_updater.parsing.quantity import rounded_size
from topo_updater.parsing.text import printable
from topo_updater.topology.snapshot import is_memory

WIDTH = 100
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}


def paint(text: str, style: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{_CODES[style]}m{text}\x1b[0m"


def wrapped(text: str, first: str = "", hanging: int | None = None) -> list[str]:
    indent = " " * (len(first) if hanging is None else hanging)
    return textwrap.wrap(
        printable(text, 4000), WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )


def amount_text(resource: str, amount: int) -> str:
    return rounded_size(amount) if is_memory(resource) else str(amount)


def finding_lines(finding: Mapping[str, str], indent: str = "  ") -> list[str]:
    lines = [paint(line, "yellow") for line in wrapped(finding["message"], f"{indent}! ")]
    return lines + (wrapped(f"{finding['fix']}.", f"{indent}  ") if finding["fix"] else [])
