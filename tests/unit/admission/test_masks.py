"""Sets of masks as integers, against plain lists of them."""

import random
from itertools import combinations, product

import pytest

from topo_updater.admission.allocation_state import within
from topo_updater.admission.masks import masks_of

MACHINES = [(0,), (0, 1), (1, 4, 5), (0, 1, 2, 3), tuple(range(8))]


def every_mask(zones):
    return [mask for width in range(len(zones)) for mask in combinations(zones, width + 1)]


@pytest.mark.parametrize("zones", MACHINES)
def test_a_mask_holds_the_units_that_touch_it(zones):
    rng, masks, every = random.Random(1), masks_of(zones), every_mask(zones)
    for _ in range(40):
        counts = {place: rng.randint(0, 9) for place in rng.choices([(), (99,), *every[:12]], k=6)}
        wanted = rng.randint(1, 20)
        found = [*masks.each(masks.holding(counts, wanted))]
        assert sorted(found) == sorted(mask for mask in every if within(counts, mask) >= wanted)
        assert found == sorted(found, key=lambda mask: sum(1 << zone for zone in mask))


@pytest.mark.parametrize("zones", MACHINES)
def test_overlaps_are_those_of_every_pair(zones):
    rng, masks, every = random.Random(2), masks_of(zones), every_mask(zones)
    for _ in range(40):
        lists = [set(rng.choices(every, k=rng.randint(0, 20))) for _ in range(2)]
        found = masks.overlaps(*(sum(map(masks.only, one)) for one in lists))
        assert {*masks.each(found)} == {tuple(sorted({*a} & {*b})) for a, b in product(*lists)} - {()}


def test_a_zone_with_memory_in_use_serves_only_with_its_group():
    masks = masks_of((0, 1, 2, 3))
    assert {*masks.each(masks.keeping({0: (0, 1), 1: (0, 1)}))} == {(0, 1), (2,), (3,), (2, 3)}


def test_past_eight_zones_only_single_ones_are_tried():
    masks = masks_of(tuple(range(64)))
    assert [*masks.each(masks.holding({(3,): 2, (40,): 4, (63,): 9}, 4))] == [(40,), (63,)]
