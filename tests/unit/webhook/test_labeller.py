"""The labels over time, with the labeller and the daemon's janitor in virtual time."""

from dataclasses import replace

import pytest

from tests.support.snapshots import STRICT, holder
from tests.support.virtual import World
from tests.support.webhook import Rig, gpu_holder, object_with, shape_of, waiting_pod
from tests.testbed.pods import limits, pod
from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.cluster.informer import Cache
from topo_updater.cluster.label_selector import LabelSelector
from topo_updater.cluster.objects import ApiPod
from topo_updater.nrt.published import PublishedTopology
from topo_updater.runtime import Value, timings
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.steering.janitor import LabelJanitor
from topo_updater.webhook.steering.stamp import stamp_of

LEFT = gpu_holder("left", 0, 1, 2)
RIGHT = gpu_holder("right", 4, 5, 6)


@pytest.fixture
def rig():
    made = Rig()
    made.run_pods([LEFT, RIGHT], {"right": 1})
    return made


def test_a_label_comes_with_a_denial_and_stays_while_a_pod_of_the_shape_runs_on_a_node_launched_for_it(rig):
    rig.put_pod(waiting_pod("pair", 2))
    assert rig.labelled() == set()
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"left"}
    rig.add_node("elsewhere", created="2026-03-01T00:00:00Z")
    rig.put_pod(waiting_pod("pair", 2, nodeName="elsewhere"), "Running")
    assert rig.labelled(after=600) == {"left"} and rig.writes == 1
    rig.delete_pod("pair")
    assert rig.labelled(after=timings.NEW_POD_WAIT + 1) == set()


def test_otherwise_it_goes_a_while_after_the_last_wait(rig):
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"left"}
    rig.add_node("elsewhere")
    rig.put_pod(waiting_pod("pair", 2, nodeName="elsewhere"), "Running")
    assert rig.labelled(after=timings.DEMAND_AFTERLIFE - 1) == {"left"}
    assert rig.labelled(after=timings.NEW_POD_WAIT + 2) == set()
    rig.deny(waiting_pod("next", 2))
    assert rig.labelled() == {"left"}


def test_our_daemons_label_goes_once_the_totals_close_its_node(rig):
    rig.add_daemon("node")
    rig.selector.set(LabelSelector.of({"matchLabels": {"name": "other"}}))
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"daemon-node"}
    rig.run_pods([gpu_holder("last", 3)])
    rig.publish(LEFT, RIGHT, gpu_holder("last", 3))
    assert rig.labelled() == set()


def test_it_stays_on_a_full_node_where_the_pod_could_preempt(rig):
    rig.add_daemon("node")
    wide = waiting_pod("wide", 5, priority=5)
    rig.edit_pod(
        "daemon-node",
        labels={"app.kubernetes.io/name": "topo-updater", BLOCKS_PREFIX + shape_of(wide).digest: "stamp"},
    )
    rig.deny(wide)
    assert rig.labelled() == {"daemon-node"}


def test_a_label_goes_when_another_pods_end_makes_room(rig):
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"left"}
    rig.delete_pod("right")
    rig.publish(LEFT)
    assert rig.labelled(after=0) == set()


def test_a_label_outlasts_a_restart_of_the_daemon_but_not_its_absence(rig):
    rig.put_pod(waiting_pod("pair", 2))
    rig.fail_binding("pair")
    assert rig.labelled() == {"left"}
    rig.put_pod(waiting_pod("unshown", 1, nodeName="node"), "Running")
    assert rig.labelled() == {"left"}
    assert rig.labelled(after=timings.DAEMON_WAIT - 2) == {"left"}
    assert rig.labelled(after=2) == set()


def test_a_label_that_a_pods_end_makes_false_goes_before_the_object_shows_that(rig):
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"left"}
    rig.delete_pod("right")
    assert rig.labelled(after=0) == set()


def test_a_false_label_does_not_stay_while_another_pod_is_on_its_way(rig):
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"left"}
    rig.put_pod(waiting_pod("unshown", 1, nodeName="node"))
    rig.delete_pod("right")
    rig.publish(LEFT)
    assert rig.labelled(after=0) == set()


def test_a_label_that_a_tenant_has_set_is_removed(rig):
    rig.edit_pod("right", labels={f"{BLOCKS_PREFIX}made-up": "x"})
    assert rig.labelled(after=timings.NEW_POD_WAIT + 1) == set()


def test_a_term_for_another_shape_than_the_pods_own_asks_for_nothing(rig):
    forged = waiting_pod("forged", 4, priority=9)
    forged["spec"]["affinity"] = waiting_pod("pair", 2)["spec"]["affinity"]
    rig.deny(forged)
    assert rig.labelled() == set()


def test_without_its_configuration_it_takes_all_labels_back(rig):
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"left"}
    rig.is_registered.set(False)
    assert rig.labelled(after=0) == set()


def put_off(rig, manifest, node="node"):
    """Adds a waiting pod for which an eviction was denied."""
    rig.put_pod(manifest)
    rig.demands.note_denied_eviction(node, [rig.index.pod(f"default/{manifest['metadata']['name']}")])


def test_a_full_node_gets_a_label_only_once_a_pod_has_tried_to_preempt(rig):
    rig.deny(waiting_pod("urgent", 3, priority=5))
    assert rig.labelled() == set()
    put_off(rig, waiting_pod("urgent", 3, priority=5))
    assert rig.labelled() == {"left"}


def test_a_replica_labels_the_other_full_nodes_for_an_eviction_that_its_peer_has_denied(rig):
    fragment_many(rig, 1)
    urgent = waiting_pod("urgent", 3, priority=5)
    rig.put_pod(urgent)
    rig.set_status("urgent", nominatedNodeName="node")
    rig.edit_pod("left", labels={BLOCKS_PREFIX + shape_of(urgent).digest: "stamp"})
    assert rig.labelled() == {"left", "right-0"}


def test_a_change_in_a_budget_moves_the_label(rig):
    rig.edit_pod("left", labels={"app": "serve"})
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"left"}
    rig.set_budget({"app": "serve"}, allowed=0)
    assert rig.labelled() == {"right"}
    rig.set_budget({"app": "serve"}, allowed=1)
    assert rig.labelled() == {"left"}


def test_a_budget_is_broken_only_if_the_pod_outranks_no_other_choice(rig):
    rig.edit_pod("left", labels={"app": "serve"})
    rig.set_budget({"app": "serve"}, allowed=0)
    rig.deny(waiting_pod("pair", 2, priority=1))
    assert rig.labelled() == {"left"}
    rig.deny(waiting_pod("pair", 2, priority=2))
    assert rig.labelled() == {"right"}


def test_no_pod_of_a_namespace_outside_the_selector_is_labelled(rig):
    rig.add_daemon("node")
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"left"}
    rig.selector.set(LabelSelector.of({"matchLabels": {"name": "other"}}))
    assert rig.labelled() == {"daemon-node"}


def test_a_pod_that_has_opted_out_is_not_labelled(rig):
    rig.edit_pod("left", labels={"topo-updater.io/webhook": "ignore"})
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"right"}


def test_a_node_whose_zones_decide_nothing_gets_no_label(rig):
    rig.publish(LEFT, RIGHT, config=replace(STRICT, policy="none"))
    put_off(rig, waiting_pod("urgent", 3, priority=5))
    assert rig.labelled() == set()


def test_a_node_that_never_fits_is_closed_unless_it_was_launched_for_the_pod(rig):
    rig.add_node("old")
    rig.add_node("launched", created="2026-03-01T00:00:00Z")
    for node in ("old", "launched"):
        rig.add_daemon(node)
    rig.deny(waiting_pod("wide", 5))
    assert rig.labelled() == {"daemon-old"}


def test_an_old_pod_that_selects_no_node_keeps_no_node_open_for_the_others(rig):
    rig.add_node("small", created="2026-03-01T00:00:00Z")
    rig.add_daemon("small")
    holders = [gpu_holder("agent-0", 0, 1), gpu_holder("agent-1", 4, 5)]
    rig.run_pods(holders, node="small", created="2026-03-01T00:00:00Z")
    for held in holders:
        rig.edit_pod(held.name, ownerReferences=[{"kind": "DaemonSet"}])
    rig.add_node("empty")
    rig.put_pod(waiting_pod("stuck", 3, nodeSelector={"no": "such"}))
    rig.deny(waiting_pod("new", 3))
    rig.edit_pod("new", creationTimestamp="2026-04-01T00:00:00Z")
    assert rig.labelled() == {"daemon-small"}


def test_a_pod_that_cannot_be_patched_holds_up_no_other(rig):
    rig.run_pods([gpu_holder("near", 0, 1, 2), gpu_holder("far", 4, 5, 6)], {"far": 1}, node="other")
    rig.protected = {"left", "right"}
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"near"} and rig.world.findings()
    rig.protected = set()
    assert rig.labelled(after=11) == {"left", "near"} and not rig.world.findings()


def test_where_a_label_is_refused_another_pod_gets_it_and_keeps_it(rig):
    rig.protected = {"left"}
    rig.deny(waiting_pod("pair", 2))
    rig.fail_binding("pair")
    assert rig.labelled(after=120) == {"right"} and rig.writes == 1
    assert "LabelRefused" not in rig.events


def test_where_no_pod_takes_the_label_the_waiting_pod_is_told(rig):
    rig.protected = {"left", "right"}
    rig.put_pod(waiting_pod("pair", 2))
    rig.fail_binding("pair")
    assert rig.labelled(after=2) == set()
    assert "a webhook of the tenant is down" in rig.events["LabelRefused"]


def test_it_does_not_fight_a_controller_that_removes_the_label(rig):
    rig.deny(waiting_pod("pair", 2))
    for _ in range(100):
        if "left" in rig.labelled(after=0.2):
            rig.edit_pod("left", labels={})
    assert rig.labelled(after=0) == {"right"} and rig.writes <= 10
    assert "keeps removing" in str(rig.world.findings())


@pytest.mark.parametrize("labels", [{}, {"kubernetes.io/hostname": "twin"}], ids=["missing", "shared"])
def test_a_node_without_a_host_name_of_its_own_gets_no_label(rig, labels):
    rig.add_node("twin")
    rig.deny(waiting_pod("pair", 2))
    assert rig.labelled() == {"left"}
    rig.label_node("node", labels)
    assert rig.labelled() == set()
    rig.label_node("node", {"kubernetes.io/hostname": "twin"})
    rig.index.put_node("twin", None)
    assert rig.labelled() == {"left"}


def test_a_preemptor_gets_no_labels_where_it_cannot_preempt(rig):
    put_off(rig, waiting_pod("urgent", 3, priority=5, nodeSelector={"no": "such"}))
    assert rig.labelled() == set()


def test_our_daemon_is_known_in_nfds_daemon_set_too(rig):
    daemon = pod("nfd")
    daemon["metadata"] |= {"namespace": "nfd", "ownerReferences": [{"kind": "DaemonSet"}]}
    daemon["spec"]["nodeName"] = "node"
    daemon["spec"]["containers"][0]["command"] = ["nfd-topology-updater"]
    rig.put_pod(daemon, "Running")
    rig.deny(waiting_pod("wide", 5))
    assert rig.labelled() == set()  # the node's totals turn it down
    for name in ("left", "right"):
        rig.delete_pod(name)
    rig.publish()
    assert rig.labelled() == {"nfd"}


def test_our_daemon_has_no_label_that_could_get_it_evicted(rig):
    rig.add_node("old")
    rig.add_daemon("old", priority=0)
    rig.deny(waiting_pod("wide", 5, priority=1))
    assert rig.labelled() == set()


def test_a_label_that_is_still_true_gets_a_new_stamp_before_the_daemon_would_remove_it(rig):
    rig.deny(waiting_pod("pair", 2))
    rig.labelled()
    holders = [LEFT, RIGHT, gpu_holder("third", 7)]
    rig.run_pods(holders[2:], {"third": 2})
    rig.publish(*holders)
    assert rig.labelled(after=timings.LABEL_ABANDONED / 2) == {"left"}
    assert list(rig.pods["left"]["metadata"]["labels"].values()) == [stamp(*holders)]


def fragment_many(rig, count):
    for number in range(count):
        holders = [gpu_holder(f"left-{number}", 0, 1, 2), gpu_holder(f"right-{number}", 4, 5, 6)]
        rig.run_pods(holders, node=f"node-{number}")


def test_labels_are_written_no_faster_than_the_stated_rate(rig):
    rate = timings.LABEL_WRITE_RATE
    fragment_many(rig, rate.burst + rate.per_second)
    rig.deny(waiting_pod("pair", 2))
    assert len(rig.labelled(after=0.5)) <= rate.burst + rate.per_second / 2
    assert len(rig.labelled(after=1)) == rig.writes == rate.burst + rate.per_second + 1


def test_an_event_that_changes_no_holder_asks_the_model_nothing_and_looks_at_no_other_node(rig, monkeypatch):
    fragment_many(rig, 5)
    rig.deny(waiting_pod("urgent", 2, priority=5))
    assert len(rig.labelled()) == 6
    looked_at = set()
    read = rig.index.read
    monkeypatch.setattr(rig.index, "read", lambda name: looked_at.add(name) or read(name))
    monkeypatch.delattr(NodeState, "machines")
    bystander = pod("bystander")
    bystander["spec"]["nodeName"] = "node"
    rig.put_pod(bystander, "Running")
    assert len(rig.labelled()) == 6 and looked_at == {"node"}


def test_a_terminating_pod_keeps_its_rank_unless_it_is_a_victim(rig):
    rig.deny(waiting_pod("pair", 2))
    rig.edit_pod("right", deletionTimestamp="2026-02-02T00:00:00Z")
    assert rig.labelled() == {"left"}
    rig.preempt("right")
    assert rig.labelled() == {"right"}


def test_a_resize_that_kubelet_has_not_granted_does_not_fill_the_node(rig):
    """The scheduler goes by the status then, so it would choose the node again and again."""
    wishful = pod("wishful", limits(30))
    wishful["spec"]["nodeName"] = "node"
    wishful["status"] = {
        "phase": "Running",
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}],
        "containerStatuses": [{"name": "app-0", "allocatedResources": {"cpu": "500m", "memory": "256Mi"}}],
    }
    rig.put_pod(wishful)
    rig.publish(LEFT, RIGHT, holder("wishful", uid="wishful"))
    pair = waiting_pod("pair", 2)
    pair["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "1"}
    rig.deny(pair)
    assert rig.labelled() == {"left"}


def stamp(*holders):
    return stamp_of(PublishedTopology.of(object_with(*holders)))


def test_the_daemon_removes_only_a_label_that_nobody_has_vouched_for_since_a_change():
    world = World()
    desired = Value(object_with(LEFT, RIGHT))
    left = ApiPod.of(pod("left") | {"metadata": {"namespace": "default", "name": "left", "uid": "left"}})
    labels = ((f"{BLOCKS_PREFIX}abc", stamp(LEFT, RIGHT)),)
    world.informers.pods.cache = Cache({left.key: replace(left, own_labels=labels)})
    world.manager.add("janitor", LabelJanitor(world.informers, desired), desired)
    world.run(3600)
    desired.set(object_with(LEFT))
    world.run(timings.LABEL_ABANDONED - 1)
    assert world.client.calls == []
    world.run(2)
    (call,) = world.client.calls
    assert call.body == {"metadata": {"uid": "left", "labels": {f"{BLOCKS_PREFIX}abc": None}}}
