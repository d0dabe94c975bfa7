"""Steering by nomination, in virtual time. The node `node` has one free GPU in each zone."""

import pytest

from tests.support.webhook import Rig, avoiding, gpu_holder, raw_node, waiting_pod
from topo_updater.runtime import timings
from topo_updater.webhook import denials
from topo_updater.webhook.state.informers import lean_node
from topo_updater.webhook.steering.demands import MAX_SHAPES
from topo_updater.webhook.steering.node_choice import MAX_TRIES

HOSTNAME = "kubernetes.io/hostname"
OF_THE_APP = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "a"}}}


@pytest.fixture
def rig():
    made = Rig()
    made.run_pods([gpu_holder("left", 0, 1, 2), gpu_holder("right", 4, 5, 6)], {"right": 1})
    return made


def add_half_full(rig, name):
    rig.run_pods([gpu_holder(f"on-{name}", 0, 1, 2, 3)], node=name)


def denied(rig, name, gpus=2, **spec):
    manifest = waiting_pod(name, gpus, **spec)
    manifest["metadata"]["labels"] = {"app": "a"}
    rig.put_pod(manifest)
    return rig.fail_binding(name)


@pytest.mark.parametrize("spec", [{}, {"affinity": {}}], ids=["term", "no-term"])
def test_a_denied_pod_is_sent_to_the_fullest_node_with_room_by_one_write(rig, spec):
    rig.add_node("empty")
    add_half_full(rig, "half")
    denied(rig, "pair", **spec)
    assert rig.labelled(after=60) == set() and rig.nominations == ["half"]


def test_earlier_nominations_count_and_the_labels_take_over_where_no_room_is_left(rig):
    add_half_full(rig, "half")
    assert [denied(rig, name) for name in "ab"] == ["half", "half"] and rig.labelled() == set()
    assert denied(rig, "c") is None and rig.labelled() == {"left"}


def test_the_higher_priority_gets_the_last_room(rig):
    for name, priority in (("low", 1), ("high", 2)):
        denied(rig, name, 4, priority=priority)
    add_half_full(rig, "half")
    rig.world.run(1)
    assert (rig.nominated_node("low"), rig.nominated_node("high")) == (None, "half")


def test_where_the_scheduler_passes_over_the_nodes_the_labels_take_over(rig):
    for number in range(10):
        rig.add_node(f"empty-{number}")
    tried = [denied(rig, "pair"), *(rig.fail_binding("pair") for _ in range(MAX_TRIES - 1))]
    assert len(set(tried)) == MAX_TRIES and rig.labelled() == set()
    rig.fail_binding("pair")
    assert rig.labelled() == {"left"}


def test_a_pod_without_the_term_is_offered_every_node_in_the_end(rig):
    names = {f"empty-{number}" for number in range(15)}
    for name in names:
        rig.add_node(name)
    denied(rig, "pair", affinity={})
    for _ in range(80):
        rig.clock.sleep(timings.NOMINATION_BACKOFF.longest)
        rig.fail_binding("pair")
    assert set(rig.nominations) == names


def test_a_pod_that_never_goes_where_it_is_sent_rarely_keeps_that_room_from_others(rig):
    rig.add_node("empty")
    denied(rig, "pair", affinity={})
    for _ in range(100):
        rig.clock.sleep(10)
        rig.fail_binding("pair")
    assert 3 < len(rig.nominations) < 15


def test_a_pod_that_waits_without_labels_is_sent_to_room_that_appears(rig):
    assert denied(rig, "pair", affinity={}) is None
    rig.delete_pod("left")
    rig.world.run(0.5)
    assert rig.nominated_node("pair") == "node"


def test_a_pod_of_one_shape_too_many_is_steered_all_the_same(rig):
    for number in range(MAX_SHAPES):
        rig.deny(waiting_pod(f"other-{number}", 100 + number))
    rig.add_node("empty")
    assert denied(rig, "pair") == "empty"


def test_a_nomination_that_is_no_longer_true_is_moved_or_taken_back(rig):
    add_half_full(rig, "half")
    rig.add_node("empty")
    assert denied(rig, "pair") == "half"
    for name in ("half", "empty"):
        rig.run_pods([gpu_holder(f"on-{name}", 0, 1, 2, 3), gpu_holder(f"new-{name}", 4, 5, 6)], node=name)
        rig.world.run(0.5)
    assert rig.nominations == ["half", "empty", None]


@pytest.mark.parametrize(("policy", "node"), [("Never", None), ("PreemptLowerPriority", "node")])
def test_only_a_preemptor_keeps_its_nomination_while_it_is_unschedulable(rig, policy, node):
    rig.add_node("empty")
    rig.put_pod(waiting_pod("pair", 2, priority=5, preemptionPolicy=policy))
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    rig.set_status("pair", conditions=[condition], nominatedNodeName="node")
    rig.world.run(1)
    assert rig.nominated_node("pair") == node


def test_a_preemptor_that_waits_for_its_victims_is_sent_nowhere_else(rig):
    rig.add_node("empty")
    rig.preempt("left")
    rig.put_pod(waiting_pod("wide", 4, priority=5))
    assert rig.fail_binding("wide", denials.keeping_room(denials.busy("other"), "node")) is None


def test_a_node_whose_zones_are_not_known_is_left_for_another_and_asks_for_no_label(rig):
    rig.add_node("stale")
    rig.put_pod(waiting_pod("unshown", 1, nodeName="stale"), "Running")
    rig.world.run(timings.OBJECT_LAG + 1)
    rig.put_pod(waiting_pod("pair", 2))
    assert rig.fail_binding("pair", denials.stale("stale")) is None and rig.labelled() == set()
    rig.add_node("empty")
    rig.world.run(0.5)
    assert rig.nominations == ["empty"]


def test_where_the_write_is_refused_the_labels_take_over(rig):
    rig.add_node("empty")
    rig.protected = {"pair"}
    assert denied(rig, "pair") is None and rig.labelled() == {"left"} and rig.world.findings()


def test_it_keeps_to_the_pods_selector_taints_and_anti_affinity(rig):
    for name in ("other-pool", "tainted", "rival"):
        add_half_full(rig, name)
    rig.add_node("right-one")
    for name in ("rival", "right-one"):
        rig.label_node(name, {HOSTNAME: name, "pool": "a"})
    rig.label_node("tainted", {"pool": "a"}, [{"key": "a", "effect": "NoSchedule"}])
    rig.edit_pod("on-rival", labels={"app": "rival"})
    rig.put_pod(avoiding(waiting_pod("pair", 2, nodeSelector={"pool": "a"}, tolerations=[]), app="rival"))
    assert rig.fail_binding("pair") == "right-one"


def test_a_preferred_node_comes_before_a_fuller_one(rig):
    add_half_full(rig, "half")
    rig.add_node("empty")
    expression = {"key": HOSTNAME, "operator": "In", "values": ["empty"]}
    terms = [{"weight": 1, "preference": {"matchExpressions": [expression]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    assert denied(rig, "pair", affinity=affinity) == "empty"


def preferring(kind):
    terms = [{"weight": 1, "podAffinityTerm": OF_THE_APP}]
    return {"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}


@pytest.mark.parametrize(
    ("spec", "nodes"),
    [
        ({"topologySpreadConstraints": [OF_THE_APP | {"whenUnsatisfiable": "ScheduleAnyway"}]}, 3),
        (preferring("podAntiAffinity"), 3),
        (preferring("podAffinity"), 1),
    ],
    ids=["spread", "anti-affinity", "affinity"],
)
def test_replicas_that_are_steered_in_one_pass_go_apart_or_together_as_they_ask(rig, spec, nodes):
    for name in "abc":
        denied(rig, name, **spec)
    for number in range(3):
        rig.add_node(f"empty-{number}")
    rig.world.run(0.5)
    assert len(rig.nominations) == 3 and len(set(rig.nominations)) == nodes


def test_a_pod_with_a_term_of_its_own_is_woken_ever_more_rarely_while_it_has_room(rig):
    rig.edit_pod("right", labels={"app": "rival"})
    rig.put_pod(avoiding(waiting_pod("pair", 2), app="rival"))
    rig.set_status(
        "pair", conditions=[{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
    )
    assert rig.labelled(after=60) == set() and rig.writes == 0
    rig.add_node("empty")
    assert rig.labelled(after=2) == set() and rig.writes == 2
    assert rig.labelled(after=600) == set() and 2 < rig.writes <= 20


@pytest.mark.parametrize(("is_reported", "labelled"), [(True, set()), (False, {"left"})])
def test_the_labels_take_over_under_a_scheduler_that_does_not_report_a_denial(rig, is_reported, labelled):
    rig.add_node("empty")
    rig.put_pod(waiting_pod("pair", 2))
    rig.inbox.denied_pods.put(rig.index.pod("default/pair"))
    if is_reported:
        rig.fail_binding("pair")
    assert rig.labelled(after=timings.DENIAL_REPORT_WAIT + 1) == labelled


@pytest.mark.parametrize(("version", "writes"), [("v1.31.4", 2), ("v1.34.3", 0)])
def test_only_an_older_scheduler_is_made_to_wake_any_pod_that_has_room(rig, version, writes):
    node = raw_node()
    node["status"]["nodeInfo"] = {"kubeletVersion": version}
    rig.index.put_node("node", lean_node(node))
    rig.put_pod(waiting_pod("pair", 2))
    rig.set_status(
        "pair", conditions=[{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
    )
    rig.delete_pod("right")
    assert rig.labelled(after=2) == set() and rig.writes == writes
