"""What the controller concludes over time, in virtual time."""

from dataclasses import replace

import pytest

from hack.testbed.karpenter import node, pool_labels
from topo_updater.cluster.informer import Cache
from topo_updater.cluster.karpenter_objects import ApiNodeClaim, ApiNodePool, ApiOverlay, pool_node
from topo_updater.config.file import Config
from topo_updater.controller.planner import Planner
from topo_updater.karpenter.learning import Revision

FUSE = "a/fuse"


class Pool:
    """It stands in for the informers. Each plan is stored at once."""

    def __init__(self, world):
        self.client, self.clock, self.overlays = world.client, world.clock, {}
        self.pools, self.nodes, self.claims = (type("Informer", (), {"cache": Cache({})})() for _ in range(3))
        self.pools.cache = Cache({"p": ApiNodePool.of({"metadata": self._metadata("p")})})
        self._revision, self.planner = Revision("t", "c", self.clock.timestamp()), Planner(self)

    def revision(self, _pool):
        return self._revision

    def edit(self):
        self.clock.sleep(1)
        self._revision = Revision("t", f"{self._revision.node_class}+", self.clock.timestamp())

    def _metadata(self, name):
        return {"name": name, "uid": name, "creationTimestamp": self.clock.timestamp()}

    def claim(self, name, waits=False):
        self.clock.sleep(1)
        claim = {
            "metadata": self._metadata(name) | {"labels": pool_labels("p")},
            "spec": {"resources": {"requests": {FUSE: "1"} if waits else {}}},
            "status": {"nodeName": name},
        }
        self.claims.cache = Cache({**self.claims.cache.items, name: ApiNodeClaim.of(claim)})

    def set(self, name, count, **more):
        """A count of None is a Node without the resource."""
        self.clock.sleep(1)
        manifest = node(name, "p", {"a/other": 1} | ({} if count is None else {FUSE: count}))
        manifest["metadata"] |= self._metadata(name)
        made, earlier = replace(pool_node(manifest), **more), self.nodes.cache.items.get(name)
        self.nodes.cache = Cache(
            {**self.nodes.cache.items, name: replace(made, created=(earlier or made).created)}
        )
        return self.after(0)

    def stuck(self, name):
        self.claim(name, waits=True)
        return self.set(name, None, initialized=False)

    def remove(self, name):
        self.nodes.cache = Cache({key: one for key, one in self.nodes.cache.items.items() if key != name})
        return self.after(0)

    def after(self, seconds):
        """The promised count."""
        for pause in (0, seconds, 0):
            self.clock.sleep(pause)
            ((name, overlay),) = self.planner.plan(Config(), self.overlays).overlays.items()
            self.overlays = {
                name: ApiOverlay.of(overlay | {"metadata": overlay["metadata"] | {"resourceVersion": "1"}})
            }
        return overlay["spec"]["capacity"].get(FUSE)


@pytest.fixture
def pool(world):
    made = Pool(world)
    assert made.set("old", 10) == "10"
    return made


def test_a_smaller_new_node_lowers_it_at_once_and_a_dip_of_that_node_does_not(pool):
    assert [pool.set("new", count) for count in (8, 0, 7, None)] == ["8"] * 4


@pytest.mark.parametrize(("count", "lasting"), [(5, "5"), (0, None), (None, None)])
def test_less_on_the_two_newest_nodes_counts_after_a_quarter_of_an_hour(pool, count, lasting):
    for name, amount in (("a", 10), ("b", 10), ("a", count), ("b", count)):
        pool.set(name, amount)
    assert (pool.after(890), pool.after(20)) == ("10", lasting)
    pool.planner = Planner(pool)
    assert (pool.remove("a"), pool.remove("b"), pool.set("repaired", 10)) == (lasting, lasting, "10")


def test_an_unhealthy_or_draining_node_never_lowers_it(pool):
    pool.set("old", 5, is_steady=False)
    assert pool.after(86400) == "10"


def test_one_broken_node_takes_no_resource_away_but_its_successor_does(pool):
    pool.remove("old")
    pool.stuck("first")
    assert (pool.after(86400), pool.remove("first"), pool.after(86400)) == ("10",) * 3
    pool.stuck("second")
    assert (pool.after(890), pool.after(20)) == ("10", None)


def test_after_a_change_one_stuck_node_is_enough(pool):
    pool.edit()
    assert (pool.stuck("first"), pool.after(901)) == ("10", None)


def test_a_node_that_was_launched_before_a_change_is_no_evidence(pool):
    pool.claim("slow")
    pool.edit()
    assert (pool.set("slow", 20), pool.set("new", 30)) == ("10", "30")


def test_a_change_while_the_controller_was_away_is_dated_by_the_object(pool):
    pool.edit()
    after, pool.after = pool.after, lambda _: None
    pool.set("new", 30)
    pool.planner = Planner(pool)
    assert after(600) == "30"


def test_after_a_change_a_plugin_that_restarts_keeps_its_value(pool):
    pool.edit()
    assert (pool.set("new", 0), pool.set("new", 4)) == ("10", "4")
