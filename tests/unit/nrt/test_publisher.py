from dataclasses import replace
from itertools import pairwise

import pytest

from tests.support.snapshots import STRICT, holder, nrt_of, scene
from topo_updater.cluster.client import ApiError
from topo_updater.nrt.publisher import Publisher
from topo_updater.nrt.schema import content_of
from topo_updater.nrt.stored import ApiNrt
from topo_updater.runtime import Value


class Rig:
    """The watch brings each write at once, unless `echo` is off."""

    def __init__(self, world, follow_up=False):
        self.world, self.desired, self.echo = world, Value(None), True
        self.publisher = Publisher(world.manager, world.informers, self.desired, follow_up)
        signals = self.desired, world.informers.changed, world.manager.resync
        world.manager.add("publisher", self.publisher, *signals)
        world.set_node()
        world.fill(world.informers.nrt, items={}, version="1", listed_at=-1)
        self._call, world.client.call = world.client.call, self.call

    def call(self, method, path, query, body):
        reply = self._call(method, path, query, body)
        if self.echo:
            self.store(body)
        return reply

    def store(self, nrt, *other_writers):
        items = {"node": ApiNrt(content_of(nrt), ("node-uid",), other_writers)}
        self.world.fill(self.world.informers.nrt, items=items, version=str(self.world.client.version))

    def want(self, cpus, seconds=0, **more):
        self.desired.set(nrt_of(scene(holder("p", range(1, cpus + 1)), **more)))
        self.world.run(seconds)

    def is_exact(self):
        return self.world.informers.nrt.cache.only.content == content_of(self.desired.value)


def test_one_change_is_one_write_and_an_idle_day_is_none(world):
    rig = Rig(world)
    assert rig.publisher.why_not_current() == "the object has not been written yet"
    rig.want(1)
    for _ in range(24 * 60):
        world.manager.resync.fire()
        world.run(60)
    assert (world.client.times(), world.relists, rig.publisher.why_not_current()) == ([0], [], None)


def test_an_object_that_is_already_right_is_not_written(world):
    rig = Rig(world)
    rig.store(nrt_of(scene(holder("p", [1]))))
    rig.want(1, 60)
    assert (world.client.calls, rig.publisher.why_not_current()) == ([], None)


def test_a_burst_is_merged_at_the_rate_limit_and_its_last_write_is_exact(world):
    rig = Rig(world)
    for step in range(1000):
        rig.want(step % 7, 0.01)
    world.run(1)
    assert rig.is_exact() and 45 <= len(world.client.calls) <= 5 + 4.5 * 11


@pytest.mark.parametrize(
    ("policy", "times"),
    [("single-numa-node", [0, 100, 103, 105, 108, 112, 120]), ("restricted", [0, 100, 105])],
)
def test_follow_ups_come_3_7_and_15_seconds_after_the_latest_change(world, policy, times):
    rig = Rig(world, follow_up=True)
    for cpus, seconds in ((1, 100), (2, 5), (3, 1000)):
        rig.want(cpus, seconds, config=replace(STRICT, policy=policy))
    assert world.client.times() == times


def test_a_failing_write_is_retried_calmly_however_busy_the_node_is(world):
    rig = Rig(world)
    rig.want(1)
    world.client.status = 500
    for step in range(6000):
        rig.want(2 + step % 2, 0.1)
    gaps = [after - before for before, after in pairwise(world.client.times())]
    assert all(29.99 <= gap <= 60.01 for gap in gaps[10:])
    assert "made-up fault" in rig.publisher.why_not_current() and "api-unreachable" in world.findings()
    world.client.status, failed = None, len(world.client.calls)
    rig.want(1, 60)  # as before the outage, but a failed write may have landed
    assert len(world.client.calls) == failed + 1
    assert (rig.publisher.why_not_current(), world.findings()) == (None, {})


def test_a_write_that_takes_over_a_second_fails_readiness(world):
    rig, seen = Rig(world), []
    rig.want(1)

    def slow(*arguments):
        for _ in range(2):
            world.clock.sleep(0.6)
            seen.append(rig.publisher.why_not_current())
        return rig.call(*arguments)

    world.client.call = slow
    rig.want(2)
    assert [*seen, rig.publisher.why_not_current()] == [None, "a write is overdue", None]


def test_a_rival_is_not_fought_and_is_forgotten_after_five_minutes(world):
    rig = Rig(world)
    rig.want(1)
    for _ in range(100):
        rig.store({}, "rte")
        world.run(1)
        assert rig.publisher.why_not_current() is None
    assert len(world.client.calls) <= 1 + 4 + 10 and "also written by rte" in world.findings()["rival-writer"]
    world.run(290)
    assert rig.is_exact() and "rival-writer" in world.findings()
    world.run(30)
    assert not world.findings()


def test_a_watch_that_misses_our_write_is_made_anew_after_five_seconds(world):
    rig = Rig(world)
    rig.echo = False
    rig.want(1, 600)
    assert [round(at) for at in world.relists] == [5] * 3 and len(world.client.calls) == 1


def test_an_object_that_the_role_hides_is_written_at_each_resync(world):
    rig = Rig(world)
    rig.echo = False
    world.fill(world.informers.nrt, items=None, error=ApiError(403, "no"))
    rig.want(1, 60)
    for _ in range(2):
        world.manager.resync.fire()
        world.run(60)
    assert (world.client.times(), world.relists) == ([0, 60, 120], [])


def test_nothing_is_written_for_a_node_that_does_not_exist(world):
    rig = Rig(world)
    world.fill(world.informers.node, items={})
    rig.want(1, 60)
    assert (world.client.calls, rig.publisher.why_not_current()) == ([], "the cluster has no such Node")


def test_a_change_behind_a_hanging_follow_up_fails_readiness(world):
    rig, seen = Rig(world, follow_up=True), []
    rig.want(1)
    rig.want(2)

    def hang(*_):
        rig.desired.set(nrt_of(scene()))
        world.clock.sleep(2)
        seen.append(rig.publisher.why_not_current())
        world.client.call = rig.call
        raise ApiError(0, "timed out")

    world.client.call = hang
    world.run(10)
    assert seen == ["a write is overdue"] and rig.is_exact()
