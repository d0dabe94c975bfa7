"""When a node's object is behind, and when it is stale."""

import pytest

from tests.support.snapshots import holder
from tests.support.webhook import Index, Rig, gpu_holder, object_with, shape_of, waiting_pod
from tests.testbed.pods import limits, pod
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.runtime import timings


@pytest.fixture
def index():
    made = Index()
    made.add_node()
    return made


def lag(index):
    reading = index.index.read("node")
    return reading.unknown or [change.stage.name for change in reading.changes]


def bind(index, phase="Pending"):
    index.put_pod(waiting_pod("new", 2, nodeName="node"), phase)


def test_a_pod_is_in_flight_from_its_record_until_the_object_shows_all_of_it(index):
    index.record("digest", "new")
    assert lag(index) == ["BINDING"]
    bind(index)
    assert lag(index) == ["ADMISSION"]
    index.publish(gpu_holder("new", 0))
    assert lag(index) == ["ADMISSION"]
    index.publish(gpu_holder("new", 0, 1))
    assert lag(index) == []


def test_a_pod_that_has_come_and_gone_is_not_in_flight_again(index):
    index.record("digest", "new")
    bind(index, "Running")
    index.publish(gpu_holder("new", 0, 1))
    index.publish()
    assert lag(index) == []
    index.delete_pod("new")
    assert lag(index) == []


def test_a_binding_that_was_never_stored_expires(index):
    index.put_pod(waiting_pod("new", 2))
    index.record("digest", "new")
    index.clock.sleep(timings.BINDING_STORED_WAIT + 0.1)
    assert lag(index) == []


@pytest.mark.parametrize(
    ("phase", "stage", "limit"),
    [("Pending", "ADMISSION", timings.KUBELET_DECISION_WAIT), ("Running", "PUBLICATION", timings.OBJECT_LAG)],
)
def test_an_object_that_never_shows_a_pod_is_stale_until_it_does(index, phase, stage, limit):
    bind(index, phase)
    assert lag(index) == [stage]
    index.clock.sleep(limit + 0.1)
    assert lag(index) == "stale"
    index.publish(gpu_holder("new", 0, 1))
    assert lag(index) == []


def test_an_object_that_keeps_a_deleted_pod_is_stale(index):
    index.run_pods([gpu_holder("old", 0)])
    index.delete_pod("old")
    assert lag(index) == ["RELEASE"]
    index.clock.sleep(timings.OBJECT_LAG + 0.1)
    assert lag(index) == "stale"


def test_a_pod_that_is_older_than_the_plugin_and_holds_nothing_is_no_lag(index):
    bind(index, "Running")
    index.publish(holder("new", uid="new"))
    assert lag(index) == []


def test_a_daemon_whose_container_is_down_makes_the_object_stale_at_once(index):
    daemon = pod("daemon")
    daemon["metadata"] |= {"namespace": "topo-updater", "labels": {"app.kubernetes.io/name": "topo-updater"}}
    daemon["spec"]["nodeName"] = "node"
    backing_off = {"state": {"waiting": {}}, "lastState": {"terminated": {}}}
    index.put_pod(daemon | {"status": {"containerStatuses": [backing_off]}})
    assert lag(index) == "stale"


def test_a_resource_that_no_node_has_yet_gets_the_term(index):
    assert index.index.may_be_refused(shape_of(pod("p", {"example.com/npu": 2})))
    assert not index.index.may_be_refused(shape_of(pod("p", {"example.com/npu": 1})))
    assert not Index().index.may_be_refused(shape_of(pod("p", limits(4))))


def test_only_a_list_takes_the_objects_version_back(index):
    index.publish()
    restored = PublishedObject.of(object_with() | {"metadata": {"name": "node", "resourceVersion": "1"}})
    index.index.put_object("node", restored)
    assert index.state().published.version == "2"
    index.index.put_object("node", restored, is_listed=True)
    assert index.state().published.version == "1"


def test_an_object_goes_stale_whether_or_not_anybody_has_read_it(index):
    bind(index, "Running")
    index.clock.sleep(timings.OBJECT_LAG + 0.1)
    assert lag(index) == "stale"


def test_a_daemon_that_is_being_replaced_leaves_the_object_as_it_is(index):
    daemon = pod("daemon")
    daemon["metadata"] |= {"namespace": "topo-updater", "labels": {"app.kubernetes.io/name": "topo-updater"}}
    daemon["metadata"]["deletionTimestamp"] = "2026-02-02T00:00:00Z"
    daemon["spec"]["nodeName"] = "node"
    index.put_pod(daemon | {"status": {"containerStatuses": [{"state": {"terminated": {}}}]}})
    assert lag(index) == []


@pytest.mark.parametrize(("kind", "expected"), [("Namespace", []), ("DaemonSet", []), ("Node", "stale")])
def test_only_another_node_as_its_owner_makes_an_object_stale(index, kind, expected):
    metadata = {"name": "node", "resourceVersion": "9", "ownerReferences": [{"kind": kind, "uid": "other"}]}
    index.index.put_object("node", PublishedObject.of(object_with() | {"metadata": metadata}))
    assert lag(index) == expected


def test_a_daemon_in_a_crash_loop_is_waited_for_only_once():
    rig = Rig()
    rig.add_node()
    rig.add_daemon("node")
    awaited = []
    for _ in range(3):
        rig.set_status("daemon-node", containerStatuses=[{"state": {"terminated": {}}}])
        awaited.append(rig.index.read("node").awaits_daemon)
        rig.clock.sleep(0.6 * timings.DAEMON_WAIT)
        rig.set_status("daemon-node", containerStatuses=[{"state": {"running": {}}}])
        rig.clock.sleep(2)
    assert awaited == [True, True, False]
