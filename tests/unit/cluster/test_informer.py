from itertools import pairwise

import pytest

from tests.testbed.waiting import until
from topo_updater.cluster.client import ApiError
from topo_updater.cluster.config_maps import ConfigMapInformers
from topo_updater.cluster.informer import Informer, Selection
from topo_updater.nrt.informers import Expectations


def api_object(name, version, **more):
    return {"metadata": {"name": name, "resourceVersion": version}, **more}


class Server:
    """Answers lists and gets. Each watch brings the next of `watches`, and then lasts until its timeout."""

    def __init__(self, clock):
        self.clock = clock
        self.requests = []
        self.watches = []
        self.faults = {}
        self.items = [api_object("a", "1", data="first")]

    def call(self, method, path, query=None):
        if query:
            self._request("check", query)
            return {"metadata": {"resourceVersion": "100"}, "items": self.items}
        self._request("get", {})
        return self.items[0]

    def list_each(self, path, query, take):
        self._request("list", query)
        self.during_list()
        for item in self.items:
            take(item)
        return "5"

    def during_list(self):
        pass

    def open(self, method, path, query, timeout):
        self._request("watch", query)
        self._seconds = int(query["timeoutSeconds"])
        return self

    def objects(self):
        for event in self.watches.pop(0) if self.watches else ():
            if event == "cut":
                return
            yield {"type": event[0], "object": event[1]}
        self.clock.sleep(self._seconds)

    def interrupt(self):
        self.watches.insert(0, ["cut"])

    def _request(self, verb, query):
        self.requests.append((verb, query.get("resourceVersion"), self.clock.now()))
        if verb in self.faults:
            raise ApiError(self.faults[verb], "made-up fault")

    def verbs(self):
        return [(verb, version) for verb, version, _ in self.requests]

    def gaps(self, verb):
        times = [time for request_verb, _, time in self.requests if request_verb == verb]
        return [later - earlier for earlier, later in pairwise(times)]


@pytest.fixture
def server(world):
    return Server(world.clock)


@pytest.fixture
def informer(world, server):
    informer = Informer(server, Selection("/things", "metadata.name", "a"), lambda thing: thing.get("data"))
    informer.start(world.manager)
    return informer


@pytest.fixture
def of_all(world, server):
    """An informer of a whole collection, whose first watch is cut."""
    informer = Informer(server, Selection("/things"), lambda thing: thing.get("data"))
    informer.start(world.manager)
    server.watches = [["cut"]]
    run(world, 1)
    server.requests.clear()
    return informer


def run(world, times):
    for _ in range(times):
        world.clock.sleep(world.manager.loops[0].run_if_due() + 1e-9)


def test_it_lists_once_and_renews_its_watch_from_the_last_version(world, server, informer):
    changes = []
    informer.changed.subscribe(lambda: changes.append(dict(informer.cache.items)))
    server.watches = [
        [("MODIFIED", api_object("a", "6", data="first")), ("MODIFIED", api_object("a", "7", data="second"))],
        [("DELETED", api_object("a", "8")), ("BOOKMARK", api_object("", "9"))],
    ]
    run(world, 50)
    assert changes == [{"a": "first"}, {"a": "second"}, {}]
    assert server.verbs() == [("list", "0"), ("watch", "5"), ("watch", "7"), *[("watch", "9")] * 48]
    assert 150 <= min(server.gaps("watch")) < 200 < 250 < max(server.gaps("watch")) <= 300.001


def test_an_expired_watch_lists_again_and_is_no_error(world, server, informer):
    server.watches = [[("ERROR", {"code": 410})]]
    run(world, 1)
    assert informer.cache.error is None
    run(world, 1)
    assert server.verbs() == [("list", "0"), ("watch", "5"), ("list", "5"), ("watch", "5")]


@pytest.mark.parametrize("status", [0, 429, 503])
def test_a_whole_collection_is_not_listed_again_after_an_outage(world, server, of_all, status):
    server.faults = {"check": status}
    run(world, 3)
    server.faults = {}
    run(world, 1)
    assert server.verbs() == [*[("check", None)] * 4, ("watch", "5"), ("watch", "5")]
    assert of_all.cache.error is None


def test_a_version_that_has_expired_in_an_outage_is_listed_at_once_and_the_error_stays(world, server, of_all):
    server.faults = {"check": 0}
    run(world, 20)
    errors = []
    server.during_list = lambda: errors.append(of_all.cache.error.status)
    server.faults, server.watches = {}, [[("ERROR", {"code": 410})]]
    run(world, 1)
    assert (errors, of_all.cache.error) == ([0], None)


def test_a_list_that_has_failed_is_not_resumed_from(world, server, of_all):
    of_all.relist()
    server.faults = {"list": 0}
    run(world, 3)
    assert {verb for verb, _ in server.verbs()} == {"list"}


def test_an_event_that_cannot_be_read_is_not_asked_for_again(world, server, of_all):
    server.watches = [[("ADDED", {})]]
    run(world, 2)
    assert [verb for verb, _ in server.verbs()] == ["check", "watch", "list", "watch"]


def test_in_an_outage_it_keeps_its_items_and_backs_off_to_a_minute(world, server, informer):
    run(world, 1)
    server.faults = {"list": 0, "watch": 0}
    run(world, 30)
    assert (informer.cache.items, informer.cache.error.status) == ({"a": "first"}, 0)
    assert all(30 <= gap <= 60.001 for gap in server.gaps("list")[-20:])
    server.faults = {}
    run(world, 1)
    assert informer.cache.error is None


def test_a_server_that_ends_each_watch_at_once_is_not_hammered(world, server, informer):
    server.watches = [["cut"]] * 20
    run(world, 20)
    assert server.gaps("watch")[-1] >= 30


def test_a_role_that_allows_only_get_is_polled_once_a_minute(world, server, informer):
    server.faults = {"list": 403, "watch": 403}
    run(world, 20)
    server.items = [api_object("a", "2", data="second")]
    run(world, 1)
    assert (informer.cache.only, informer.cache.forbidden) == ("second", True)
    assert all(30 <= gap <= 60.001 for gap in server.gaps("get")[-10:])


def test_an_informer_runs_from_the_first_reference_to_the_last(world, server):
    config_maps = ConfigMapInformers(server, world.manager)
    assert config_maps.follow({"ops/a"}) == {}
    run(world, 1)
    assert (config_maps.follow({"ops/a"}), len(world.manager.loops)) == ({"ops/a": "first"}, 1)
    assert (config_maps.follow(set()), world.manager.loops) == ({}, [])


def test_a_change_that_does_not_arrive_makes_all_watches_anew_once(world):
    world.set_pods()
    expectations = Expectations(world.informers, world.informers.pods)
    for missing, delay in ((["a"], 5), (["b"], 5), (["b"], 1), (["b"], None), (["b"], None)):
        assert expectations.check(missing) == delay
        world.clock.sleep(4)
    assert world.relists == [12] * 3


def test_nothing_is_expected_of_an_informer_that_is_retrying(world):
    world.fill(world.informers.pods, items={}, error=ApiError(0, "away"))
    expectations = Expectations(world.informers, world.informers.pods)
    for _ in range(3):
        assert expectations.check(["a"]) is None
        world.clock.sleep(60)
    assert not world.relists


def test_a_failure_from_before_the_server_was_reached_is_no_answer(world):
    informers = world.informers
    world.fill(informers.pods, error=ApiError(0, "away"), failed_at=1)
    world.fill(informers.nrt, error=ApiError(403, "no"))
    world.fill(informers.node, items={}, listed_at=2)
    assert not informers.synced.value
    world.fill(informers.pods, failed_at=3)
    assert informers.synced.value


def test_a_request_to_relist_during_a_list_is_not_lost(world, server, informer):
    server.during_list = lambda: len(server.requests) == 1 and informer.relist()
    run(world, 2)
    assert [verb for verb, _ in server.verbs()] == ["list", "watch"] * 2 and server.gaps("list")[0] < 1


def test_a_request_to_stop_during_a_list_ends_the_thread(world, server):
    informer = Informer(server, Selection("/things", "metadata.name", "a"), dict)
    server.during_list = informer.start(world.manager)
    (loop,) = world.manager.loops
    world.manager.start()
    until(lambda: server.requests and loop.is_stuck())  # its thread has ended
    assert world.clock.now() == 0  # no watch was sat through


def test_a_subscriber_that_raises_is_reported_and_hears_of_the_change_again(world, server, informer):
    calls = []
    informer.changed.subscribe(lambda: calls.append(informer.cache.only) or 1 / (len(calls) - 1))
    run(world, 1)
    assert "ZeroDivisionError" in world.findings()["internal-error"]
    run(world, 1)
    assert (calls, world.findings()) == (["first"] * 2, {})


def test_one_recovery_ends_every_back_off_but_not_twice_in_ten_seconds(world):
    times = []
    world.informers.recovered.subscribe(lambda: times.append(world.clock.now()))
    for _ in range(8):
        world.fill(world.informers.pods, error=ApiError(0, "away"))
        world.clock.sleep(4)
        world.fill(world.informers.pods, error=None)
    assert times == [4, 16, 28]
