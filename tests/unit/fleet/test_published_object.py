"""An object's content is read again whenever it may have changed."""

import pytest

from tests.support.webhook import gpu_holder, object_with
from topo_updater.fleet.in_flight import IN_FLIGHT_ANNOTATION
from topo_updater.fleet.published_object import PublishedObject


def stored(*holders, **metadata):
    return object_with(*holders) | {"metadata": {"name": "node", "generation": 1, **metadata}}


def test_a_new_record_leaves_the_content_as_it_was_read():
    earlier = PublishedObject.of(stored())
    later = PublishedObject.of(stored(annotations={IN_FLIGHT_ANNOTATION: "1 digest uid"}), earlier)
    assert later.topology is earlier.topology and later.in_flight.short_uids == ("uid",)


@pytest.mark.parametrize("generation", [1, 2], ids=["restored", "updated"])
def test_other_content_is_read(generation):
    later = stored(gpu_holder("new", 0), generation=generation)
    assert list(PublishedObject.of(later, PublishedObject.of(stored())).holdings) == ["new"]
