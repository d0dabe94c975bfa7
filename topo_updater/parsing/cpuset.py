"""The kernel's two spellings of a set of CPUs."""

import re
from collections.abc import Iterable
from itertools import groupby

from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import quoted

MAX_CPU_ID = 65535
_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")


def parse_cpu_list(text: str) -> frozenset[int]:
    """Reads a list such as `0-3,8`."""
    ranges = set()
    for part in filter(None, map(str.strip, text.split(","))):
        match = _RANGE.fullmatch(part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last <= MAX_CPU_ID:
            raise BadInputError(f"{quoted(text)} is not a CPU list")
        ranges.add((first, last))
    cpus: list[int] = []
    for first, last in sorted(ranges):  # each CPU once, however the ranges overlap
        cpus += range(max(first, cpus[-1] + 1 if cpus else 0), last + 1)
    return frozenset(cpus)


def parse_cpu_mask(text: str) -> frozenset[int]:
    """Reads a mask such as `00000000,0000010f`."""
    digits = text.strip().replace(",", "")
    if not re.fullmatch(r"[0-9a-fA-F]+", digits) or len(digits) * 4 > MAX_CPU_ID + 1:
        raise BadInputError(f"{quoted(text)} is not a CPU mask")
    return frozenset(match.start() for match in re.finditer("1", f"{int(digits, 16):b}"[::-1]))


def format_cpu_list(cpus: Iterable[int]) -> str:
    """Writes a list such as `0-3,8`."""
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda p: p[1] - p[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
