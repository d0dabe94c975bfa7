"""Sets of masks. A mask is a set of zones, and kubelet tries all 255 of eight zones for each resource.

One integer holds a set of masks, with a bit for each, so that one operation tries them all.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from topo_updater.admission.machine_state import Zones

MAX_ZONES_COMBINED = 8
"""kubelet's own default limit. Beyond it, only single zones are tried."""
MaskSet = int


class Masks:
    """The masks of one machine. Get it from `masks_of`."""

    def __init__(self, zones: Zones) -> None:
        self._zones = zones
        self._masks: list[Zones] = [()]
        for zone in zones:
            self._masks += [
                (*one, zone) for one in self._masks if not one or len(zones) <= MAX_ZONES_COMBINED
            ]
        self._bits = {mask: 1 << at for at, mask in enumerate(self._masks) if mask}
        self._with_zone = {zone: sum(bit for one, bit in self._bits.items() if zone in one) for zone in zones}
        self.all: MaskSet = sum(self._bits.values())
        self.of_width = [
            sum(bit for one, bit in self._bits.items() if len(one) == width)
            for width in range(len(zones) + 2)
        ]

    def only(self, mask: Zones) -> MaskSet:
        """The set of this one mask."""
        return self._bits.get(mask, 0)

    def touching(self, zones: Zones) -> MaskSet:
        """The masks that have at least one of the zones."""
        found = 0
        for zone in zones:
            found |= self._with_zone.get(zone, 0)
        return found

    def holding(self, counts: Mapping[Zones, int], wanted: int) -> MaskSet:
        """The masks that touch at least `wanted` of the units."""
        return _holding(self, tuple(counts.items()), wanted)

    def keeping(self, groups: Mapping[int, Zones]) -> MaskSet:
        """The masks that are the group of each of their zones that has one."""
        return _keeping(self, tuple(groups.items()))

    def width(self, masks: MaskSet) -> int:
        """The number of zones in the narrowest mask, or 0 for an empty set."""
        for width, of_width in enumerate(self.of_width):
            if masks & of_width:
                return width
        return 0

    def narrowest(self, masks: MaskSet) -> MaskSet:
        """Those of the masks that have the fewest zones."""
        return masks & self.of_width[self.width(masks)]

    def each(self, masks: MaskSet) -> Iterator[Zones]:
        """The masks in kubelet's order for hints of one width, which puts lower zones first."""
        while masks:
            yield self._masks[(masks & -masks).bit_length() - 1]
            masks &= masks - 1

    def overlaps(self, some: MaskSet, others: MaskSet) -> MaskSet:
        """The zones that one mask of each set have in common, for every pair that has some."""
        return _overlaps(some, others, len(self._zones)) & self.all


masks_of = lru_cache(maxsize=16)(Masks)


@lru_cache(maxsize=2048)
def _overlaps(some: MaskSet, others: MaskSet, zones: int) -> MaskSet:
    """The upper half of a set's bits are its masks with the last zone. An overlap has it if both masks do."""
    if not (some and others and zones):
        return some & others
    half = 1 << zones - 1
    (some_with, some_without), (others_with, others_without) = (
        divmod(some, 1 << half),
        divmod(others, 1 << half),
    )
    return (
        _overlaps(some_with, others_with, zones - 1) << half
        | _overlaps(some_with, others_without, zones - 1)
        | _overlaps(some_without, others_with | others_without, zones - 1)
    )


@lru_cache(maxsize=512)
def _holding(machine: Masks, counts: tuple[tuple[Zones, int], ...], wanted: int) -> MaskSet:
    enough, by_shortfall = 0, {wanted: machine.all}
    for zones, count in counts:
        touching, before, by_shortfall = machine.touching(zones), by_shortfall, {}
        for short, masks in before.items():
            if count >= short:
                enough |= masks & touching
            elif nearer := masks & touching:
                by_shortfall[short - count] = by_shortfall.get(short - count, 0) | nearer
            if apart := masks & ~touching:
                by_shortfall[short] = by_shortfall.get(short, 0) | apart
    return enough


@lru_cache(maxsize=64)
def _keeping(machine: Masks, groups: tuple[tuple[int, Zones], ...]) -> MaskSet:
    masks = machine.all
    for zone, group in groups:
        masks &= ~machine.touching((zone,)) | machine.only(group)
    return masks
