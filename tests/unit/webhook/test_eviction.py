"""The eviction check with the labeller, in virtual time. Zone 0 has the GPUs 0 to 3."""

import asyncio
from dataclasses import replace

import pytest

from tests.support.snapshots import STRICT
from tests.support.virtual_loop import later, run_virtually
from tests.support.webhook import Rig, gpu_holder, waiting_pod
from tests.testbed.pods import burstable
from topo_updater.admission.pod_spec import CRITICAL_PRIORITY
from topo_updater.runtime import timings
from topo_updater.webhook import denials
from topo_updater.webhook.checks.eviction import Eviction, EvictionCheck

FULL = [
    gpu_holder("big-0", 0, 1, 2),
    gpu_holder("small-0", 3),
    gpu_holder("big-1", 4, 5, 6),
    gpu_holder("small-1", 7),
]
NOMINATED = {"nominatedNodeName": "node"}
PUT_OFF = {
    "conditions": [{"type": "PodScheduled", "status": "False", "message": denials.preemption_put_off("node")}]
}


class Bench(Rig):
    def __init__(self):
        super().__init__()
        self.run_pods(FULL, {"big-0": 1, "big-1": 2})
        self.clock.sleep(1)  # the object is no news any more
        self.check = EvictionCheck(self.informers, self.demands, None)

    def wait(self, name, gpus, priority=5, status=None, **spec):
        self.put_pod(waiting_pod(name, gpus, priority=priority, **spec))
        self.set_status(name, **(status or {}))

    def evict(self, victim, meanwhile=None, scheduler="default-scheduler"):
        async def ask():
            other = asyncio.create_task(later(*meanwhile)) if meanwhile else None
            marked = replace(self.index.pod(f"default/{victim}"), is_preempted=True)
            decision = await self.check.check(Eviction(marked, scheduler))
            assert other is None or other.done()
            return decision

        began = self.clock.now()
        decision = run_virtually(self.clock, ask())
        self.held = round(self.clock.now() - began, 2)
        return decision.result


@pytest.fixture
def bench():
    return Bench()


def test_the_schedulers_own_choice_stands_where_it_works(bench):
    bench.wait("urgent", 2, status=NOMINATED)
    assert (bench.evict("big-1"), bench.held) == ("allowed", 0)
    assert bench.labelled() == set()


def test_a_choice_by_the_totals_is_put_off_until_the_scheduler_has_seen_the_labels(bench):
    bench.wait("urgent", 2)
    assert (bench.evict("small-0"), bench.held) == ("put-off", timings.EVICTION_HOLD)
    assert bench.labelled(after=0) == {"big-0"}
    assert bench.evict("big-0") == "put-off"
    bench.world.run(timings.LABELS_SEEN)
    assert bench.evict("small-1") == "put-off"
    assert bench.evict("big-0") == "allowed"


def test_a_victim_that_we_cannot_explain_is_allowed_once_the_labels_have_stood(bench):
    bench.wait("urgent", 2)
    bench.evict("small-0")
    bench.world.run(timings.LABELS_TRUSTED + 0.1)
    assert bench.evict("small-0") == "allowed"


def test_a_label_that_has_turned_false_gets_no_pod_evicted(bench):
    bench.wait("urgent", 2)
    bench.evict("small-0")
    assert bench.labelled(after=10) == {"big-0"}
    bench.delete_pod("big-1")
    bench.publish(FULL[0], FULL[1], FULL[3])
    assert bench.evict("big-0") == "put-off"


@pytest.mark.parametrize(
    "other",
    [
        {"preemptionPolicy": "Never"},
        {"nodeSelector": {"no": "such"}},
        {"priority": 0},
        {"schedulerName": "other"},
    ],
    ids=str,
)
def test_a_pod_that_cannot_be_the_preemptor_has_no_say(bench, other):
    bench.wait("bystander", 2, **other)
    bench.wait("single", 1, affinity={})
    assert bench.evict("small-0") == "allowed"


def test_a_pod_that_claims_the_node_and_needs_the_victim_is_believed(bench):
    bench.wait("bystander", 5, priority=9)
    bench.wait("single", 1, affinity={})
    assert bench.evict("small-0") == "in-vain"
    assert (
        bench.evict("small-0", meanwhile=(0.1, lambda: bench.set_status("single", **NOMINATED))) == "allowed"
    )
    bench.wait("single", 1, affinity={}, status=PUT_OFF)
    assert bench.evict("small-0") == "allowed"


def test_it_waits_for_a_preemptor_that_the_watch_has_not_brought(bench):
    assert bench.evict("small-0", meanwhile=(0.3, lambda: bench.wait("urgent", 2))) == "put-off"
    bench.delete_pod("urgent")
    assert (bench.evict("small-0"), bench.held) == ("put-off", timings.POD_WATCH_WAIT)
    bench.clock.sleep(timings.EVICTION_PATIENCE)
    assert bench.evict("small-0") == "unknown"


def test_one_preemptors_wait_does_not_use_up_the_patience_for_the_next(bench):
    bench.protected = {"big-0"}
    bench.wait("first", 2, status=NOMINATED)
    assert bench.evict("small-0") == "put-off"
    bench.world.run(timings.EVICTION_PATIENCE)
    bench.delete_pod("first")
    bench.wait("second", 2, status=NOMINATED)
    assert bench.evict("small-0") == "put-off"


def test_a_victim_is_not_evicted_for_a_pod_that_has_moved_on_to_another_node(bench):
    bench.wait("urgent", 2, status={"nominatedNodeName": "other"})
    assert bench.evict("big-1") == "put-off"


@pytest.mark.parametrize(("gpus", "spec"), [(2, {}), (1, {"affinity": {}})], ids=["term", "no-term"])
@pytest.mark.parametrize("status", [NOMINATED, {}], ids=["nominated-first", "older-scheduler"])
def test_a_pod_that_seems_to_fit_already_gets_its_victim_only_after_a_while(bench, gpus, spec, status):
    bench.delete_pod("big-1")
    bench.publish(FULL[0], FULL[1], FULL[3])
    bench.wait("urgent", gpus, status=status, **spec)
    assert [bench.evict("small-0") for _ in range(2)] == ["put-off", "put-off"]
    bench.clock.sleep(timings.EVICTION_HELD_BINDING)
    assert bench.evict("small-0") == "allowed"


def test_a_second_try_on_the_node_gets_no_further_victim(bench):
    bench.wait("urgent", 2, status=NOMINATED)
    assert bench.evict("big-1") == "allowed"
    bench.preempt("big-1")
    assert bench.evict("big-0") == "put-off"


def test_a_second_try_on_the_node_waits_until_the_first_victim_shows(bench):
    bench.wait("urgent", 2, status=NOMINATED)
    assert bench.evict("big-1") == "allowed"
    assert bench.evict("big-0", meanwhile=(0.3, lambda: bench.preempt("big-1"))) == "put-off"


def test_a_victim_that_never_shows_holds_the_next_one_only_briefly(bench):
    bench.wait("urgent", 2, status=NOMINATED)
    assert bench.evict("big-1") == "allowed"
    assert bench.evict("big-0") == "allowed"
    assert bench.held == pytest.approx(timings.EVICTION_MARK_WAIT, abs=2 * timings.EVICTION_POLL)


@pytest.mark.parametrize(("delay", "former"), [(0.1, ["urgent"]), (timings.EVICTION_TRY_LINGERS + 1, [])])
def test_room_is_kept_for_a_preemptor_that_has_left_just_before_its_victim_shows(bench, delay, former):
    bench.wait("urgent", 2, status=NOMINATED)
    bench.set_status("urgent", nominatedNodeName="other")
    bench.clock.sleep(delay)
    bench.preempt("big-1")
    assert [pod.name for pod in bench.index.read("node").former_nominees] == former


def test_a_second_try_on_another_node_gets_no_victim_while_the_first_has_made_room(bench):
    bench.run_pods([gpu_holder("left", 0, 1, 2, 3), gpu_holder("right", 4, 5, 6, 7)], node="other")
    bench.wait("urgent", 2, status={"nominatedNodeName": "other"})
    bench.set_status("urgent", **NOMINATED)
    assert bench.evict("big-1") == "allowed"
    bench.preempt("left")
    assert bench.evict("big-1") == "in-vain"


def test_an_earlier_denial_of_the_victim_lets_no_hopeless_pod_evict_it(bench):
    bench.protected = {"big-0"}
    bench.wait("bystander", 2)
    bench.evict("small-0")
    bench.world.run(timings.EVICTION_PATIENCE)
    bench.wait("wide", 5, status=NOMINATED)
    assert bench.evict("small-0") == "in-vain"


@pytest.mark.parametrize("daemon", ["running", "absent", "crashed"])
def test_a_pod_that_can_never_fit_evicts_nobody_however_long_it_tries(bench, daemon):
    bench.wait("wide", 5, status=NOMINATED)
    if daemon != "absent":
        bench.add_daemon("node", priority=0)
    if daemon == "crashed":
        bench.set_status("daemon-node", containerStatuses=[{"state": {"terminated": {}}}])
    for _ in range(4):
        assert bench.evict("big-0") == "in-vain"
        bench.world.run(timings.EVICTION_PATIENCE / 2)


def test_nobody_is_evicted_where_a_pod_that_outranks_the_preemptor_is_in_each_zone(bench):
    bench.run_pods(FULL, {"small-0": 9, "small-1": 9})
    bench.wait("urgent", 4)
    assert bench.evict("big-0") == "in-vain"
    assert len(bench.labelled() & {"small-0", "small-1"}) == 1


def test_it_gives_way_where_the_label_cannot_be_written(bench):
    bench.protected = {held.name for held in FULL}
    bench.wait("urgent", 2)
    assert bench.evict("small-0") == "put-off"
    bench.world.run(timings.EVICTION_PATIENCE)
    assert bench.evict("small-0") == "unknown"


def test_it_waits_for_an_object_that_is_behind_but_not_for_ever(bench):
    bench.wait("urgent", 2)
    bench.delete_pod("small-1")
    bench.clock.sleep(2 * timings.OBJECT_LAG)
    assert bench.evict("big-0") == "put-off"
    assert bench.evict("big-0", meanwhile=(0.5, lambda: bench.publish(*FULL[:3]))) == "allowed"
    bench.delete_pod("small-0")
    bench.clock.sleep(timings.DAEMON_WAIT)
    assert bench.evict("big-0") == "unknown"


def test_it_has_no_business_with_other_schedulers_or_where_the_zones_decide_nothing(bench):
    bench.wait("urgent", 2)
    assert (bench.evict("small-0", scheduler="other"), bench.held) == ("skipped", 0)
    bench.publish(*FULL, config=replace(STRICT, policy="none"))
    bench.wait("urgent", 2, cpus=1)  # its memory could be refused under any policy, but has room
    assert bench.evict("small-0") == "allowed" and bench.labelled() == set()


def test_two_nominees_get_room_together(bench):
    bench.wait("first", 3, status=NOMINATED)
    bench.wait("second", 3, status=NOMINATED)
    assert bench.evict("big-0") == "put-off"
    assert bench.labelled(after=2) == {"big-0", "big-1"} and bench.evict("big-1") == "allowed"


def test_of_two_nominees_for_one_room_the_later_loses_its_nomination(bench):
    bench.run_pods(
        [gpu_holder("low", 0, 1, 2, 3), gpu_holder("top", 4, 5), gpu_holder("other", 6, 7)], {"top": 9}
    )
    for held in FULL:
        bench.delete_pod(held.name)
    bench.wait("first", 3, status=NOMINATED)
    bench.wait("second", 3, status=NOMINATED)
    bench.world.run(1)
    assert [bench.pods[name]["status"]["nominatedNodeName"] for name in ("first", "second")] == ["node", None]


def test_a_pod_that_an_older_scheduler_leaves_asleep_is_woken_ever_more_rarely(bench):
    bench.wait("wide", 5, status=PUT_OFF)
    bench.world.run(1)
    assert bench.writes == 2 and not bench.labelled(after=600)
    assert 600 / timings.WAKE_UP_BACKOFF.longest < bench.writes / 2 < 30


@pytest.mark.parametrize("has_rival", [False, True])
def test_the_scheduler_gets_a_second_look_when_another_node_has_just_got_room(bench, has_rival):
    bench.run_pods([gpu_holder("left", 0, 1, 2), gpu_holder("right", 4, 5, 6)], node="other")
    bench.wait("urgent", 2, status=NOMINATED)
    if has_rival:
        bench.wait("rival", 4, status={"nominatedNodeName": "other"})
    bench.delete_pod("left")
    assert bench.evict("big-1") == "put-off"
    bench.clock.sleep(timings.EVICTION_SECOND_LOOK)
    assert bench.evict("big-1") == "allowed"


def test_beside_a_hopeless_claimant_another_gets_its_victim_only_after_a_while(bench):
    bench.wait("wide", 5, status=NOMINATED)
    bench.wait("single", 1, affinity={}, status=NOMINATED)
    assert bench.evict("small-0") == "put-off"
    bench.clock.sleep(timings.LABELS_TRUSTED)
    assert bench.evict("small-0") == "allowed"


def test_an_older_scheduler_need_not_choose_the_same_node_twice(bench):
    put_off_elsewhere = {**PUT_OFF["conditions"][0], "message": denials.preemption_put_off("other")}
    bench.wait("urgent", 2, status={"conditions": [put_off_elsewhere]})
    assert bench.evict("big-1") == "allowed"


def test_an_object_that_stays_stale_denies_nothing(bench):
    bench.wait("wide", 5, status=NOMINATED)
    bench.delete_pod("small-1")
    bench.clock.sleep(timings.DAEMON_WAIT)
    assert bench.evict("big-0") == "unknown"


def test_a_critical_pod_that_is_stuck_elsewhere_does_not_switch_the_check_off(bench):
    bench.wait("critical", 1, priority=CRITICAL_PRIORITY, affinity={})
    bench.wait("urgent", 2, status=NOMINATED)
    assert bench.evict("small-0") == "put-off"


@pytest.mark.parametrize(
    ("priority", "seconds"),
    [(5, timings.EVICTION_HELD_BINDING + timings.LABELS_TRUSTED), (CRITICAL_PRIORITY, 0)],
)
def test_a_hopeless_bystander_delays_a_claimant_with_a_reason_of_its_own_only_briefly(
    bench, priority, seconds
):
    bench.wait("wide", 5)
    bench.wait("host-port", 0, priority=priority, affinity={}, status=NOMINATED)
    began = bench.clock.now()
    while bench.evict("small-0") == "put-off":
        pass
    assert bench.clock.now() - began == pytest.approx(seconds, abs=timings.EVICTION_HOLD + 0.01)


def test_a_pod_that_has_room_gets_no_victim_for_the_totals_of_a_nomination_that_has_just_gone(bench):
    bench.wait("wide", 5)
    bench.wait("has-room", 0, affinity={}, status=NOMINATED)
    for _ in range(5):
        bench.set_status("wide", **NOMINATED)
        bench.set_status("wide", nominatedNodeName=None)
        assert bench.evict("small-0") == "put-off"
        bench.clock.sleep(timings.LABELS_TRUSTED)


def test_of_two_tries_that_both_look_right_only_one_gets_its_victim(bench):
    bench.run_pods([gpu_holder("left", 0, 1, 2, 3), gpu_holder("right", 4, 5, 6, 7)], node="other")
    bench.wait("urgent", 2, status={"nominatedNodeName": "other"})
    bench.set_status("urgent", **NOMINATED)
    assert bench.evict("big-1", meanwhile=(0.1, lambda: bench.preempt("left"))) == "in-vain"


@pytest.mark.parametrize(
    ("other", "held"), [("a-node", timings.EVICTION_YIELD), ("other", timings.EVICTION_OTHER_TRY)]
)
def test_of_two_tries_that_are_judged_at_once_the_first_node_by_name_goes_first(bench, other, held):
    bench.run_pods([gpu_holder("left", 0, 1, 2, 3), gpu_holder("right", 4, 5, 6, 7)], node=other)
    bench.wait("urgent", 2, status={"nominatedNodeName": other})
    bench.set_status("urgent", **NOMINATED)
    assert (bench.evict("big-1"), bench.held) == ("allowed", held)


def test_a_nomination_that_comes_back_late_in_a_hold_does_not_free_the_victim_at_once(bench):
    bench.run_pods([gpu_holder("left", 0, 1, 2, 3), gpu_holder("right", 4, 5, 6, 7)], node="a-node")
    bench.wait("urgent", 2, status={"nominatedNodeName": "a-node"})
    assert bench.evict("big-1", meanwhile=(0.4, lambda: bench.set_status("urgent", **NOMINATED))) == "allowed"
    assert bench.held == 0.4 + timings.EVICTION_YIELD


def test_a_victim_waits_for_the_bindings_that_the_same_object_sets_free(bench):
    bench.wait("urgent", 2, status=NOMINATED)
    bench.delete_pod("small-1")
    assert bench.evict("big-0", meanwhile=(0.5, lambda: bench.publish(*FULL[:3]))) == "allowed"
    assert bench.held == 0.5 + timings.EVICTION_AFTER_OBJECT


def test_a_hopeless_pods_try_gets_no_victim_although_it_has_moved_on_and_another_claims_the_node(bench):
    bench.wait("wide", 5, status=NOMINATED)
    bench.set_status("wide", nominatedNodeName="other")
    bench.wait("urgent", 2, status=NOMINATED)
    assert bench.evict("big-1") == "put-off"
    bench.clock.sleep(timings.LABELS_TRUSTED)
    assert bench.evict("big-1") == "allowed"


@pytest.mark.parametrize(("gpus", "nominated"), [(5, None), (2, "other")], ids=["hopeless", "moved-on"])
def test_a_try_that_outlasts_its_nomination_gets_no_victim_in_another_pods_name(bench, gpus, nominated):
    bench.wait("earlier", gpus, priority=4, status=NOMINATED)
    bench.set_status("earlier", nominatedNodeName=nominated)
    bench.wait("single", 1, affinity={}, status=NOMINATED)
    assert bench.evict("small-0") == "put-off"
    bench.clock.sleep(timings.EVICTION_TRY_LINGERS)
    assert bench.evict("small-0") == "allowed"


def test_a_victim_keeps_its_label_until_its_end_can_wake_the_nominee(bench):
    bench.wait("urgent", 2, status=NOMINATED)
    bench.evict("small-0")
    assert bench.labelled(after=2) == {"big-0"}
    bench.preempt("big-0")
    bench.publish(*FULL[1:])
    assert bench.labelled(after=1) == {"big-0"}


@pytest.mark.parametrize("status", [NOMINATED, PUT_OFF], ids=["nominated-first", "older-scheduler"])
def test_a_preemptor_that_has_left_its_room_gets_no_victim_elsewhere_for_a_while(bench, status):
    bench.run_pods([gpu_holder("left", 0, 1, 2, 3), gpu_holder("right", 4, 5, 6, 7)], node="other")
    bench.wait("urgent", 2, status={"nominatedNodeName": "other"})
    bench.preempt("left")
    bench.delete_pod("left")
    bench.publish(gpu_holder("right", 4, 5, 6, 7), node="other")
    bench.set_status("urgent", **status)
    bench.clock.sleep(5)
    assert bench.evict("big-1") == "in-vain"
    bench.clock.sleep(timings.MADE_ROOM_KEPT)
    assert bench.evict("big-1") == "allowed"


def test_the_scheduler_chooses_again_before_it_breaks_a_budget(bench):
    bench.edit_pod("big-1", labels={"app": "serve"})
    bench.set_budget({"app": "serve"}, allowed=0)
    bench.edit_pod("big-0", labels={"app": "serve"})
    bench.wait("urgent", 2, status=NOMINATED)
    assert bench.evict("big-0") == "put-off"
    bench.world.run(timings.EVICTION_AGAINST_BUDGET)
    assert bench.evict("big-0") == "allowed"


def test_the_scheduler_chooses_again_where_it_may_have_counted_a_denied_binding_on_a_node_with_room(bench):
    bench.run_pods([gpu_holder("left", 0, 1, 2), gpu_holder("right", 4, 5, 6)], node="other")
    bench.wait("pair", 2, priority=0)
    bench.wait("single", 1, affinity={}, status=NOMINATED)
    assert bench.evict("small-0") == "allowed"
    bench.fail_binding("pair", denials.busy("other"))
    assert bench.evict("small-0") == "put-off"


def test_a_pod_whose_binding_we_may_be_holding_is_not_evicted_before_our_answer(bench):
    bench.wait("held", 2, priority=0)
    assert bench.evict("held") == "put-off"
    bench.clock.sleep(timings.BINDING_HOLD)
    assert bench.evict("held") == "skipped"


def test_a_victim_follows_once_another_of_the_same_try_was_let_go(bench):
    bench.wait("urgent", 4, status=NOMINATED)
    bench.evict("small-1")
    assert bench.labelled(after=0) == {"big-0", "small-0"}
    assert bench.evict("small-0", meanwhile=(0.8, lambda: bench.preempt("big-0"))) == "allowed"


def test_a_hopeless_pod_gets_no_victim_while_another_is_about_to_take_the_room_that_it_has_made(bench):
    bench.wait("urgent", 2, status=NOMINATED)
    assert bench.evict("small-0") == "put-off"
    bench.world.run(timings.LABELS_TRUSTED + 1)
    bench.delete_pod("big-0")
    bench.publish(*FULL[1:])
    bench.wait("hopeless", 5)
    assert bench.labelled(after=timings.LABELS_SEEN + 1) == set()
    assert bench.evict("small-1") == "put-off"


def test_the_totals_excuse_only_a_victim_that_the_scheduler_would_choose_for_them(bench):
    hog = burstable("hog", cpu=29)
    hog["spec"] |= {"nodeName": "node", "priority": -1}
    bench.put_pod(hog, "Running")
    bench.wait("urgent", 2, cpus=4, status=NOMINATED)
    bench.evict("small-0")
    assert bench.labelled(after=timings.LABELS_SEEN + 0.1) == {"big-0"}
    assert [bench.evict(name) for name in ("small-1", "hog", "big-0")] == ["put-off", "allowed", "allowed"]
