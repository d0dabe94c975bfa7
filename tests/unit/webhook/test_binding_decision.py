"""The decision on a binding, for each thing that can have been read. Zone 0 has the GPUs 0 to 3."""

import pytest

from tests.support.webhook import Rig, avoiding, gpu_holder, raw_node, shape_of, waiting_pod
from tests.testbed.pods import burstable, limits, pod, unbound
from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.fleet.in_flight import SEVERAL_SHAPES
from topo_updater.runtime import timings
from topo_updater.webhook import denials
from topo_updater.webhook.checks.binding_decision import decide
from topo_updater.webhook.checks.binding_step import Facts
from topo_updater.webhook.state.informers import lean_node

PAIR = waiting_pod("new", 2)
SINGLE = unbound(pod("new", limits(gpu=1)))
RIVAL = SINGLE | {"metadata": SINGLE["metadata"] | {"labels": {"app": "rival"}}}
BARE_WITHOUT_TERM = waiting_pod("new", 2, affinity={})
OWNED_WITHOUT_TERM = waiting_pod("new", 2, affinity={})
OWNED_WITHOUT_TERM["metadata"]["ownerReferences"] = [{"kind": "Job", "uid": "job", "controller": True}]
LONG = timings.WAIT_WITHOUT_TERM + 1


def empty(rig):
    rig.add_node()


def split(rig):
    rig.run_pods([gpu_holder("left", 0, 1, 2), gpu_holder("right", 4, 5, 6)])


def without_object(rig):
    rig.index.put_node("node", lean_node(raw_node()))


def with_a_starting_daemon(rig):
    without_object(rig)
    rig.add_daemon("node")


def after_an_unshown_end(rig):
    split(rig)
    rig.delete_pod("left")
    rig.clock.sleep(timings.OBJECT_LAG + 1)


def stale(rig):
    """It depends on the zone of the unshown pod whether a pair fits."""
    rig.run_pods([gpu_holder("left", 0, 1, 2)])
    rig.put_pod(waiting_pod("unshown", 1, nodeName="node"), "Running")
    rig.put_pod(waiting_pod("unshown too", 2, nodeName="node"), "Running")
    rig.clock.sleep(timings.OBJECT_LAG + 1)


def with_an_unshown_terminating_pod(rig):
    stale(rig)
    rig.edit_pod("unshown too", deletionTimestamp="2026-02-02T00:00:00Z")


def without_kubelet(rig):
    rig.add_node()
    rig.put_pod(waiting_pod("unreported", 1, nodeName="node"))
    rig.clock.sleep(timings.KUBELET_DECISION_WAIT + 1)


def known_in_flight(*sizes):
    def scene(rig):
        rig.add_node()
        for number, gpus in enumerate(sizes):
            rig.put_pod(waiting_pod(str(number), gpus))
        rig.record(SEVERAL_SHAPES, *map(str, range(len(sizes))))

    return scene


def stale_for_long(rig):
    stale(rig)
    rig.clock.sleep(timings.DAEMON_WAIT)


def stale_with_a_nominee(rig):
    stale(rig)
    rig.put_pod(also_nominated(waiting_pod("preemptor", 4)))


def nominated_after_us(rig):
    rig.run_pods([gpu_holder("left", 0, 1), gpu_holder("right", 4, 5, 6, 7)])
    rig.put_pod(also_nominated(waiting_pod("preemptor", 2)))


def in_flight(gpus, *names):
    def scene(rig):
        rig.add_node()
        rig.record(shape_of(waiting_pod("", gpus)).digest, *names)

    return scene


def evicted(rig):
    """The victim is terminating in zone 0, and zone 1 has three free GPUs."""
    rig.run_pods([gpu_holder("victim", 0), gpu_holder("top", 4)], {"top": 9})
    rig.preempt("victim")


def nominated(gpus, priority=5, **status):
    def scene(rig):
        evicted(rig)
        rig.put_pod(waiting_pod("preemptor", gpus, priority=priority))
        rig.set_status("preemptor", **(status or {"nominatedNodeName": "node"}))

    return scene


def evicted_a_while_ago(rig):
    evicted(rig)
    rig.clock.sleep(timings.NOMINATION_WAIT)


def nominated_and_avoiding(rig):
    evicted(rig)
    rig.put_pod(also_nominated(avoiding(waiting_pod("preemptor", 3, priority=5), app="rival")))


def half_evicted(rig):
    """The second victim has the label, and the scheduler has yet to mark it."""
    nominated(4)(rig)
    rig.put_pod(waiting_pod("next", 1, nodeName="node"), "Running")
    rig.publish(gpu_holder("victim", 0), gpu_holder("next", 1), gpu_holder("top", 4))
    rig.edit_pod("next", labels={BLOCKS_PREFIX + shape_of(waiting_pod("", 4)).digest: "stamp"})


def denied_as_busy(is_nominated):
    message = denials.keeping_room(denials.busy("other"), "node" if is_nominated else "")
    return {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}


def busy_long_ago(rig):
    nominated(4, **denied_as_busy(is_nominated=False))(rig)
    rig.clock.sleep(timings.NOMINATION_WAIT)


def left_by_its_preemptor(seconds):
    def scene(rig):
        nominated(4, priority=1)(rig)
        rig.delete_pod("victim")
        rig.publish(gpu_holder("top", 4))
        rig.put_pod(waiting_pod("preemptor", 4, cpus=14, priority=1))
        rig.set_status("preemptor", nominatedNodeName="other")
        rig.clock.sleep(seconds)

    return scene


def also_nominated(manifest):
    return manifest | {"status": {"nominatedNodeName": "node"}}


CASES = {
    "room": (empty, PAIR, {}, "RECORD fits"),
    "no zone has room": (split, PAIR, {}, "CONFIRM refused"),
    "takes nothing from a zone": (split, unbound(burstable("new", cpu=1)), {}, "ANSWER skipped"),
    "a resource from elsewhere": (
        empty,
        unbound(pod("new", {"a/b": 2, **limits(gpu=1)})),
        {},
        "RECORD unknown",
    ),
    "no object": (without_object, PAIR, {}, "ANSWER unknown"),
    "no object, and no risk": (without_object, SINGLE, {"is_at_risk": False}, "ANSWER skipped"),
    "a starting daemon": (with_a_starting_daemon, PAIR, {}, "WAIT busy"),
    "a daemon that never starts": (
        with_a_starting_daemon,
        PAIR,
        {"object_awaited_for": timings.DAEMON_WAIT},
        "ANSWER unknown",
    ),
    "a daemon that has just gone": (stale, PAIR, {}, "WAIT busy"),
    "the same for a pod that always fits": (stale, SINGLE, {"is_at_risk": False}, "ANSWER skipped"),
    "the same beside a nominee": (stale_with_a_nominee, SINGLE, {"is_at_risk": False}, "WAIT busy"),
    "the same where an end has made room": (after_an_unshown_end, PAIR, {}, "RECORD fits"),
    "the same where an unshown pod is terminating": (with_an_unshown_terminating_pod, PAIR, {}, "WAIT busy"),
    "a kubelet that has just gone": (without_kubelet, PAIR, {}, "WAIT busy"),
    "other shapes in flight, with room to spare": (known_in_flight(1, 3), PAIR, {}, "RECORD fits"),
    "other shapes in flight that fill the node": (known_in_flight(2, 4), PAIR, {}, "WAIT busy"),
    "other shapes in flight that spoil no zone": (known_in_flight(2, 2, 1), PAIR, {}, "RECORD fits"),
    "other shapes in flight, in a bad order": (known_in_flight(3, 3), PAIR, {}, "WAIT busy"),
    "a daemon that stays away": (stale_for_long, PAIR, {}, "ANSWER unknown"),
    "a nominee whose victims are yet to come": (nominated_after_us, SINGLE, {}, "RECORD fits"),
    "an unknown pod of another shape in flight": (in_flight(3, "a"), PAIR, {}, "WAIT busy"),
    "equal pods in flight": (in_flight(2, "a", "b", "c"), PAIR, {}, "RECORD fits"),
    "too many equal pods in flight": (in_flight(2, "a", "b", "c", "d"), PAIR, {}, "WAIT busy"),
    "itself in flight": (in_flight(2, "new"), PAIR, {}, "RECORD fits"),
    "no term": (split, OWNED_WITHOUT_TERM, {}, "CONFIRM refused"),
    "no term for long": (split, OWNED_WITHOUT_TERM, {"denied_for": LONG}, "CONFIRM unknown"),
    "no term and no controller": (split, BARE_WITHOUT_TERM, {"denied_for": LONG}, "CONFIRM refused"),
    "no term by a quota": (
        split,
        OWNED_WITHOUT_TERM,
        {"denied_for": LONG, "quota": "a/b"},
        "CONFIRM refused",
    ),
    "a victim without a nominee": (evicted, SINGLE, {}, "WAIT busy"),
    "a victim whose preemptor is gone": (evicted_a_while_ago, SINGLE, {}, "RECORD fits"),
    "a nominee's zone": (nominated(4), SINGLE, {}, "CONFIRM reserved"),
    "an equal nominee's zone": (nominated(4, priority=0), SINGLE, {}, "CONFIRM reserved"),
    "a lower nominee's zone": (nominated(4, priority=-1), SINGLE, {}, "RECORD fits"),
    "room beside a nominee": (nominated(3), SINGLE, {}, "RECORD fits"),
    "a nominee's anti-affinity": (nominated_and_avoiding, RIVAL, {}, "ANSWER reserved"),
    "a nominee with a victim to come": (half_evicted, SINGLE, {}, "CONFIRM reserved"),
    "a nominee before its victim's end": (evicted, also_nominated(waiting_pod("new", 4)), {}, "WAIT busy"),
    "a nominee that never fits": (nominated(5), SINGLE, {}, "RECORD fits"),
    "two equal nominees": (nominated(4, priority=0), also_nominated(PAIR), {}, "RECORD fits"),
    "a nominee that was busy": (nominated(4, **denied_as_busy(True)), SINGLE, {}, "CONFIRM reserved"),
    "the zone of a former nominee": (left_by_its_preemptor(1), SINGLE, {}, "ANSWER reserved"),
    "its totals": (left_by_its_preemptor(1), unbound(burstable("new", cpu=20)), {}, "ANSWER reserved"),
    "room beside it": (left_by_its_preemptor(1), unbound(burstable("new", cpu=1)), {}, "ANSWER skipped"),
    "its twin": (
        left_by_its_preemptor(1),
        also_nominated(waiting_pod("new", 4, priority=1)),
        {},
        "RECORD fits",
    ),
    "one that stays away": (left_by_its_preemptor(timings.MADE_ROOM_KEPT), SINGLE, {}, "RECORD fits"),
    "a busy pod that is no nominee": (busy_long_ago, SINGLE, {}, "RECORD fits"),
}


def step_for(scene, manifest, **facts):
    rig = Rig()
    scene(rig)
    rig.put_pod(manifest)
    return decide(
        Facts(rig.index.pod("default/new"), "node", rig.index.read("node"), rig.clock.now(), **facts)
    )


@pytest.mark.parametrize(("scene", "manifest", "facts", "expected"), CASES.values(), ids=CASES)
def test_the_step(scene, manifest, facts, expected):
    step = step_for(scene, manifest, **facts)
    assert f"{step.action.name} {step.decision.result}" == expected


def test_a_record_names_the_version_and_all_pods_in_flight():
    assert step_for(in_flight(2, "a", "b"), PAIR).record == ("2", shape_of(PAIR).digest, ("a", "b", "new"))


def test_only_a_denial_for_lack_of_room_asks_for_labels():
    assert denials.lacked_room(step_for(split, PAIR).decision.denial)
    assert not denials.lacked_room(step_for(nominated(4), SINGLE).decision.denial)


def test_a_record_of_several_shapes_has_the_digest_of_none():
    assert step_for(known_in_flight(1), PAIR).record[1:] == (SEVERAL_SHAPES, ("0", "new"))
