"""No plan may harm a pod."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topo_updater.kubelet.plugin_server import encode_devices
from topo_updater.mock.listing import MAX_LIST_BYTES, Listing
from topo_updater.mock.plan import MOST_PLAIN_IDS, Standing, plan
from topo_updater.mock.record import Entry, format_record, parse_record
from topo_updater.mock.wishes import Wish

HELD = frozenset(["mock-devices-id-7"])


def serving(count, **more):
    return Standing(Entry(transport="device-plugin", count=count), count, known_to_kubelet=True, **more)


def on_status(count, **more):
    return Standing(Entry(transport="node-status", count=count), count, **more)


@pytest.mark.parametrize(
    ("wish", "standing", "listed", "status", "says"),
    [
        (Wish(10_000), Standing(), 10_000, None, ""),
        (Wish(10_001), Standing(), None, 10_001, ""),
        (Wish(20_000, needs_plugin=True), Standing(), 20_000, None, ""),
        (Wish(5, transport="node-status"), Standing(), None, 5, ""),
        (Wish(46_056), Standing(may_write_status=False), 46_056, None, ""),
        (Wish(46_056), Standing(capacity=46_056, known_to_kubelet=True, held_ids=HELD), 46_056, None, ""),
        (
            Wish(655_360, memory_factor=1),
            Standing(may_write_status=False),
            None,
            None,
            "memoryFactor to 6 or more",
        ),
        (Wish(655_360), serving(5000), 5000, None, "keeps its last value, 5000"),
        (Wish(20_000), serving(5000), 20_000, None, ""),
        (Wish(9, transport="node-status"), serving(9, held_ids=HELD), 9, None, "pods hold its device IDs"),
        (Wish(9, transport="node-status"), serving(9), None, None, "five minutes"),
        (Wish(5), on_status(20_000), None, 5, ""),
        (Wish(5), on_status(20_000, in_use=12_000), None, 12_000, ""),
        (Wish(5), on_status(20_000, in_use=None), None, 20_000, ""),
        (Wish(5, transport="device-plugin"), on_status(5, in_use=1), None, 5, "once no pod uses it"),
        (Wish(5, transport="device-plugin"), on_status(5), 5, None, ""),
        (Wish(None), serving(9), 9, None, ""),
        (Wish(None), on_status(20_000), None, 20_000, ""),
        (Wish(None), Standing(), None, None, ""),
        (Wish(0), serving(9, held_ids=HELD), 1, None, ""),
        (Wish(3, healthy=False), Standing(), None, None, ""),
        (Wish(3, healthy=False), serving(3), 3, None, ""),
        (Wish(3), Standing(rival="it is taken"), None, None, "left alone: it is taken"),
        (Wish(20_000), Standing(capacity=7), None, None, "something else has put it"),
        (Wish(20_000), Standing(capacity=0), None, 20_000, ""),
    ],
)
def test_plans(wish, standing, listed, status, says):
    result = plan("a/b", wish, standing)
    assert (result.listing and result.listing.count, result.status) == (listed, status)
    assert says in str(result.finding) if says else result.finding is None


def test_a_withdrawn_plugin_resource_stays_on_record_until_kubelet_has_forgotten_it():
    leaving = plan("a/b", Wish(0), serving(9)).entry
    assert leaving.count == 0
    assert plan("a/b", Wish(0), Standing(leaving, 0)).entry is None


counts = st.sampled_from([0, 1, 8, 10_001, MOST_PLAIN_IDS, MOST_PLAIN_IDS + 1, 10**9])
ids = st.frozensets(
    st.sampled_from(
        ["mock-devices-id-0", "mock-devices-id-7", "mock-devices-id-9", "mock-zone-1-id-2", "theirs"]
    )
)
entries = st.builds(Entry, transport=st.sampled_from(["device-plugin", "node-status"]), count=counts)
wishes = st.builds(
    Wish,
    st.none() | counts,
    transport=st.sampled_from(["auto", "device-plugin", "node-status"]),
    needs_plugin=st.booleans(),
    healthy=st.booleans(),
)


@given(
    wishes,
    st.builds(
        Standing,
        st.none() | entries,
        st.none() | counts,
        st.booleans(),
        ids,
        st.none() | counts,
        may_write_status=st.booleans(),
    ),
)
def test_no_plan_overflows_starts_at_zero_or_takes_what_pods_use(wish, standing):
    result = plan("a/b", wish, standing)
    if result.listing:
        assert (
            0
            < result.listing.encoded_size(healthy=result.listing.healthy or not wish.needs_plugin)
            <= MAX_LIST_BYTES
        )
        assert result.listing.count > 100 or standing.held_ids <= dict(result.listing.devices()).keys()
    if standing.entry and standing.held_ids:
        assert result.listing
    if result.status is not None:
        assert result.status >= max(1, min(standing.in_use or 0, standing.capacity or 0))
        assert not standing.held_ids


@given(st.dictionaries(st.sampled_from([None, 0, 1]), st.integers(0, 120), min_size=1), ids, st.booleans())
def test_a_listing_has_distinct_ids_every_held_one_and_the_size_that_it_says(zones, held, healthy):
    listing = Listing.of(zones, held, healthy=healthy)
    listed = [device_id for device_id, _ in listing.devices()]
    assert len(set(listed)) == len(listed) == listing.count and held <= set(listed)
    if list(zones) == [None] and "mock-zone-1-id-2" not in held:
        assert listing.count == max(zones[None], len(held))
    assert len(encode_devices(listing.devices(), healthy=healthy)) == listing.encoded_size(healthy=healthy)


def test_the_most_ids_that_fit():
    sizes = [Listing({None: count}).encoded_size() for count in (MOST_PLAIN_IDS, MOST_PLAIN_IDS + 1, 196_608)]
    assert sizes[0] <= MAX_LIST_BYTES < sizes[1] and sizes[2] == 6_770_170


def test_a_record_of_version_1_opens():
    text = '{"version":1,"resources":{"a/b":{"transport":"node-status","count":652472,"hami":true}}}'
    assert parse_record(text) == {"a/b": Entry(transport="node-status", count=652472, hami=True)}
    assert format_record(parse_record(text)) == text
