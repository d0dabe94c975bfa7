"""Sets of nodes as bit masks. A set of 5,000 names takes 512 KiB, and its mask takes less than one."""

import re
from collections.abc import Iterable


class NodeNumbering:
    """Each name keeps the bit that it has first been given."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._names)

    def bit_of(self, name: str) -> int:
        """The mask of this one node."""
        if name not in self._numbers:
            self._numbers[name] = len(self._names)
            self._names.append(name)
        return 1 << self._numbers[name]

    def mask_of(self, names: Iterable[str]) -> int:
        """The mask of these nodes."""
        return sum(map(self.bit_of, dict.fromkeys(names)))

    def names_in(self, mask: int) -> list[str]:
        """The nodes of a mask."""
        lowest_bit_first = f"{mask:b}"[::-1]
        return [self._names[one.start()] for one in re.finditer("1", lowest_bit_first)]
