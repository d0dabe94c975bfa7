"""A pod that fits no zone of a node that was launched for it, in virtual time."""

from dataclasses import replace

import pytest

from tests.support.virtual import World, api_pod
from tests.support.webhook import Rig, gpu_holder, object_with, raw_node, waiting_pod
from tests.testbed.pods import pod
from topo_updater.cluster.informer import Cache
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.runtime import Value, timings
from topo_updater.webhook.state.informers import lean_node
from topo_updater.webhook.steering.janitor import LabelJanitor
from topo_updater.webhook.term import SHELVED_LABEL

AFTER_THE_PODS = "2026-03-01T00:00:00Z"
HELD_BY_DAEMON_SETS = [gpu_holder("agent-0", 0, 1), gpu_holder("agent-1", 4, 5)]


def add_replica(rig, node, priority=0):
    term = {"labelSelector": {"matchExpressions": [{"key": SHELVED_LABEL, "operator": "Exists"}]}}
    replica = pod(f"replica-{node}")
    replica["metadata"]["namespace"] = "topo-updater"
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    replica["spec"] |= {"nodeName": node, "affinity": affinity, "priority": priority}
    rig.put_pod(replica, "Running")


def launch_small_node(rig, **more):
    """It has four free GPUs, and never takes a pod of three."""
    rig.run_pods(HELD_BY_DAEMON_SETS, node="small", **({"created": AFTER_THE_PODS} | more))
    for held in HELD_BY_DAEMON_SETS:
        rig.edit_pod(held.name, ownerReferences=[{"kind": "DaemonSet"}])


def shelved(rig):
    rig.world.run(3)
    return {name for name, stored in rig.pods.items() if SHELVED_LABEL in str(stored["metadata"])}


@pytest.fixture
def rig():
    made = Rig()
    add_replica(made, "system")
    made.put_pod(waiting_pod("first", 3))
    return made


def test_it_stays_shelved_when_the_node_has_gone_and_its_owner_is_told(rig):
    launch_small_node(rig)
    assert shelved(rig) == {"first"}
    assert "new node small" in rig.events["FitsNoZone"] and "nodeSelector" in rig.events["FitsNoZone"]
    rig.index.put_node("small", None)
    assert shelved(rig) == {"first"}


def test_a_node_that_is_older_than_the_pod_shelves_nothing(rig):
    launch_small_node(rig, created="2026-01-01T00:00:00Z")
    assert shelved(rig) == set()


def test_a_new_node_that_is_only_busy_shelves_nothing(rig):
    rig.run_pods(HELD_BY_DAEMON_SETS, created=AFTER_THE_PODS)
    assert shelved(rig) == set()


def test_only_as_many_pods_are_released_as_there_is_room_for(rig):
    rig.put_pod(waiting_pod("second", 3))
    launch_small_node(rig)
    assert shelved(rig) == {"first", "second"}
    rig.add_node("large")
    assert shelved(rig) == {"second"}


def test_a_pod_that_could_preempt_every_replica_is_not_shelved(rig):
    rig.put_pod(waiting_pod("first", 3, priority=5))
    launch_small_node(rig)
    assert shelved(rig) == set()
    add_replica(rig, "other")
    assert shelved(rig) == {"first"}


def test_without_a_replicas_pod_the_label_would_do_nothing_and_is_not_set(rig):
    rig.delete_pod("replica-system")
    launch_small_node(rig)
    assert shelved(rig) == set()


def test_the_label_comes_off_a_bound_pod_and_off_all_once_the_configuration_is_gone(rig):
    launch_small_node(rig)
    rig.edit_pod("agent-0", labels={SHELVED_LABEL: "true"})
    assert shelved(rig) == {"first"}
    rig.is_registered.set(False)
    assert shelved(rig) == set()


def test_a_holder_that_the_object_still_shows_after_its_end_shelves_nothing(rig):
    rig.run_pods(HELD_BY_DAEMON_SETS, created=AFTER_THE_PODS)
    for held in HELD_BY_DAEMON_SETS:
        rig.delete_pod(held.name)
    assert shelved(rig) == set()


def test_a_pod_that_can_preempt_somewhere_is_not_shelved(rig):
    add_replica(rig, "other")
    rig.put_pod(waiting_pod("first", 3, priority=5))
    launch_small_node(rig)
    assert shelved(rig) == {"first"}
    rig.run_pods([gpu_holder("left", 0, 1, 2, 3), gpu_holder("right", 4, 5, 6, 7)], node="large")
    assert shelved(rig) == set()


@pytest.mark.parametrize("fault", ["missing", "foreign", "uncertain", "behind"])
def test_it_is_released_for_a_node_whose_zones_are_not_known(rig, fault):
    launch_small_node(rig)
    assert shelved(rig) == {"first"}
    rig.index.put_node("large", lean_node(raw_node("large")))
    published = object_with(gpu_holder("ended", 0, 1, 4, 5), node="large")
    if fault == "foreign":
        published["attributes"] = []
    if fault == "uncertain":
        published["attributes"].append({"name": "uncertain", "value": "kubelet-content-unknown"})
    if fault != "missing":
        rig.index.put_object("large", PublishedObject.of(published))
    rig.world.run(timings.OBJECT_LAG + timings.SHELF_RECHECK)
    assert shelved(rig) == set()


def test_it_is_released_when_the_objects_cannot_be_watched_for_long(rig):
    launch_small_node(rig)
    assert shelved(rig) == {"first"}
    rig.informers.why_not_synced = lambda: "cannot watch noderesourcetopologies: 404"
    assert shelved(rig) == {"first"}
    rig.world.run(timings.SHELF_BLIND + timings.SHELF_RECHECK)
    assert shelved(rig) == set()


def test_a_pod_is_shelved_for_as_long_as_it_has_waited(rig):
    waited = 4 * timings.SHORTEST_SHELF_TIME
    rig.edit_pod("first", creationTimestamp=rig.clock.timestamp(ago=waited))
    launch_small_node(rig, created=rig.clock.timestamp())
    assert shelved(rig) == {"first"}
    rig.index.put_node("small", None)
    rig.world.run(waited - 60)
    assert shelved(rig) == {"first"}
    rig.world.run(60)
    assert shelved(rig) == set()


def test_a_pod_that_cannot_be_patched_holds_up_no_other(rig):
    rig.put_pod(waiting_pod("second", 3))
    rig.protected = {"first"}
    launch_small_node(rig)
    assert shelved(rig) == {"second"} and rig.world.findings()
    rig.protected = set()
    rig.world.run(timings.SHELF_RETRY)
    assert shelved(rig) == {"first", "second"} and not rig.world.findings()


def test_the_daemon_takes_the_label_off_a_pod_of_its_node():
    world = World()
    bound = replace(api_pod("bound"), key="default/bound", own_labels=((SHELVED_LABEL, "1"),))
    world.informers.pods.cache = Cache({bound.key: bound})
    world.manager.add("janitor", LabelJanitor(world.informers, Value(None)))
    world.run()
    (call,) = world.client.calls
    assert call.body == {"metadata": {"uid": "bound", "labels": {SHELVED_LABEL: None}}}
