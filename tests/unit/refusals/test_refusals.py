"""Events on refused pods, in virtual time."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.snapshots import group, holder, scene, server
from tests.support.webhook import waiting_pod
from tests.testbed.machine import GIB
from tests.testbed.pods import GPU, limits, pod
from topo_updater.cluster.objects import ApiPod
from topo_updater.kubelet.pod_resources import KubeletInstance
from topo_updater.nrt.scanner import Scan
from topo_updater.refusals.explainer import RefusalExplainer
from topo_updater.runtime import Value
from topo_updater.runtime.metrics import REGISTRY
from topo_updater.slots.annotation import SLOTS_ANNOTATION, format_slots
from topo_updater.webhook.state.scope import OPT_OUT_LABEL, OPT_OUT_VALUE

FRAGMENTED = (
    holder("mine", gpus=[group("g0", 0)]),
    replace(holder("secret", gpus=[group("g2", 1)]), namespace="other"),
)
REFUSED = {"phase": "Failed", "reason": "TopologyAffinityError"}


class Node:
    def __init__(self, world):
        self.world = world
        self.scan = Value(None)
        self.kubelet = Value(None)
        self.start_kubelet(seconds_ago=3600)
        self.pods = {}
        world.manager.add(
            "explainer",
            RefusalExplainer(world.manager, world.informers, self.scan, self.kubelet),
            world.informers.changed,
            self.scan,
        )
        self.holds(*FRAGMENTED)
        self.set("before-our-start", REFUSED)

    def start_kubelet(self, seconds_ago):
        self.kubelet.set(KubeletInstance(Path("kubelet.sock"), 1, self.world.clock.wall() - seconds_ago))

    def holds(self, *pods, snapshot=None):
        self.scan.set(
            Scan(
                0,
                snapshot or scene(*pods, node_allocatable={"pods": 9, "memory": 57 * GIB}),
                None,
                None,
                None,
                False,
            )
        )
        self.world.run()

    def set(self, name, status, owner="", amounts=None, metadata=None, **spec):
        owners = [{"uid": owner, "controller": True}] if owner else []
        metadata = {"uid": name, "ownerReferences": owners, **(metadata or {})}
        spec = pod(name, amounts or limits(gpu=2))["spec"] | spec
        self.pods[f"default/{name}"] = ApiPod.of({"metadata": metadata, "spec": spec, "status": status})
        self.world.fill(self.world.informers.pods, items=dict(self.pods))
        self.world.run()

    def events(self):
        self.world.run(2)
        return {call.body["involvedObject"]["name"]: call.body["message"] for call in self.world.client.calls}


@pytest.fixture
def node(world):
    return Node(world)


def unpredicted():
    return REGISTRY.get_sample_value("topo_updater_refusals_unpredicted_total")


def test_the_event_names_the_owner_of_its_pod(node):
    node.set("p", REFUSED, owner="replica-set")
    assert node.events().keys() == {"p"}
    assert [call.body["related"] for call in node.world.client.calls] == [{"uid": "replica-set"}]


def test_the_cause_is_that_of_the_moment_and_names_no_pod_of_another_namespace(node):
    node.set("p", {"phase": "Pending"})
    node.holds()
    node.set("p", REFUSED)
    assert node.events() == {
        "p": f"TopologyAffinityError: no single zone has all that the container app-0 needs. Needed 2 {GPU}. "
        f"Short: {GPU}. Free then: node-0 1 {GPU}; node-1 1 {GPU}. "
        f"Held by: mine (1), 1 other pod (1) for {GPU}. "
        "The webhook is off, did not answer, or leaves this namespace out. "
        "Fix: make it wait for room with the webhook (set `webhook.enabled=true`) "
        f"or with `topo-updater slots`, or ask for {GPU}: 1 in app-0."
    }


@pytest.mark.parametrize(
    ("fields", "cause", "fix"),
    [
        ({"schedulerName": "a/packing"}, "scheduler a/packing is not in `webhook.schedulers`", "list the"),
        ({"schedulerName": "x" * 253}, "is not in `webhook.schedulers`", "list the"),
        ({"metadata": {"labels": {OPT_OUT_LABEL: OPT_OUT_VALUE}}}, "has the label", "remove that label"),
        ({"metadata": {"namespace": "kube-system"}}, "the pods of kube-system", "use another namespace"),
        (
            {"metadata": {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}},
            "nodeName",
            "use a",
        ),
        ({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}}, "the pods of DaemonSets", None),
        ({"affinity": waiting_pod("p", 2)["spec"]["affinity"]}, "did not stop the binding", "check its"),
    ],
)
def test_the_event_says_why_the_webhook_did_not_help_and_offers_it_before_slots(node, fields, cause, fix):
    node.set("p", REFUSED, **fields)
    before, _, advice = node.events()["p"].partition("Fix: ")
    assert cause in before and "`topo-updater slots`, or ask for" in advice
    assert f"with the webhook ({fix}" in advice if fix else "webhook" not in advice


@pytest.mark.parametrize("is_our_bug", [False, True])
def test_a_refusal_counts_as_our_bug_only_if_the_next_scan_does_not_explain_it(node, is_our_bug):
    before = unpredicted()
    node.holds()
    node.set("p", REFUSED)
    node.holds(*() if is_our_bug else FRAGMENTED)
    assert ("a bug in topo-updater" in node.events()["p"], unpredicted() - before) == (is_our_bug, is_our_bug)


@pytest.mark.parametrize("is_held_back", [False, True])
def test_a_refusal_by_a_starting_kubelet_is_not_our_bug(node, world, is_held_back):
    before = unpredicted()
    node.holds()
    node.start_kubelet(seconds_ago=1)
    if is_held_back:
        node.set("p", {"phase": "Pending", "startTime": "2026-01-01T00:00:00Z"})
        world.run(10)
    node.set("p", REFUSED)
    assert "while it was starting" in node.events()["p"] and unpredicted() == before


def test_a_pod_without_room_gets_that_cause_also_from_a_starting_kubelet(node):
    node.start_kubelet(seconds_ago=1)
    node.set("p", REFUSED)
    assert "no single zone" in node.events()["p"]


def test_a_plugins_own_failure_and_a_running_pod_that_fails_get_no_event(node):
    node.set("p", {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "rpc error: no"})
    node.set("q", {"phase": "Running"})
    node.set("q", REFUSED)
    assert node.events() == {}


def test_a_failing_replica_set_neither_floods_nor_silences_others(node, world):
    before = REGISTRY.get_sample_value("topo_updater_refusals_total", {"reason": "TopologyAffinityError"})
    for number in range(1000):
        node.pods.clear()
        node.set(f"web-{number}", REFUSED, owner="web")
        world.run(0.05)
    node.set("another", REFUSED)
    assert [*node.events()] == [*(f"web-{number}" for number in range(5)), "another"]
    assert (
        REGISTRY.get_sample_value("topo_updater_refusals_total", {"reason": "TopologyAffinityError"}) - before
        == 1001
    )


def test_the_fix_fits_into_the_event_on_a_node_with_many_zones(node):
    node.holds(snapshot=server(32, 2, held=range(1, 64)))
    node.set("p", REFUSED, amounts=limits(4))
    message = node.events()["p"]
    assert len(message) <= 1024 and message.endswith("`topo-updater slots`.")


def test_a_pod_that_has_a_slot_is_not_told_to_use_slots(node, world):
    world.set_node(annotations={SLOTS_ANNOTATION: format_slots({"a/slot": 2}, {})})
    node.set("p", REFUSED, amounts=limits(gpu=2, **{"a/slot": 1}))
    message = node.events()["p"]
    assert "start it again" in message and "topo-updater slots" not in message


def test_a_pod_with_thousands_of_containers_is_not_followed(node):
    manifest = pod("p", *[limits(gpu=1)] * 2000) | {"metadata": {"uid": "p"}, "status": REFUSED}
    node.pods["default/p"] = ApiPod.of(manifest)
    node.set("q", REFUSED)
    events = node.events()
    assert "cannot tell why" in events["p"] and "no single zone" in events["q"]
