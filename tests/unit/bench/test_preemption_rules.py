"""The observer of `make preemptions` finds each kind of miss, and passes the same scene without the fault."""

import pytest

from hack.bench.preemption import rules
from hack.bench.preemption.history import LAG, History, Pod, Size
from hack.bench.preemption.report import describe_miss

LOW, MIDDLE, HIGH, TOP = 10, 20, 30, 40


class Script:
    """Writes a history on the nodes `a` and `b`. Each step comes long after the last. `b` starts full."""

    def __init__(self):
        self.history = History(("a", "b"))
        self.pause = 2 * LAG
        self._now = 0
        self._pods = {}
        self.run("wall-0", 4, TOP, 0, node="b")
        self.run("wall-1", 4, TOP, 1, node="b")

    def create(self, name, gpus, priority=HIGH, cpus=0, **fields):
        self._pods[name] = Pod(name, name, priority, Size(cpus, gpus), **fields)
        self.change(name)

    def change(self, name, **fields):
        self._now += self.pause
        self._pods[name] = self._pods[name]._replace(**fields)
        self.history.changes.append((self._now, self._pods[name]))

    def start(self, name, zone, node="a"):
        self.history.zones[name] = zone
        self.change(name, node=node, nominated="", is_admitted=True)

    def run(self, name, gpus, priority, zone, node="a", **fields):
        self.create(name, gpus, priority, **fields)
        self.start(name, zone, node)

    def allow(self, budget, disruptions):
        self._now += self.pause
        self.history.allowances.append((self._now, budget, disruptions))

    def evict(self, *victims, by="urgent"):
        for name in victims:
            self.history.preemptors[name] = by
            self.change(name, is_victim=True)
        for name in victims:
            self.end(name)

    def end(self, name):
        self.change(name, is_terminating=True, is_over=True)

    def misses(self):
        return [(miss.rule, miss.why) for miss in rules.judge(self.history)]


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def uneven(script):
    """Each zone of `a` has a big pod and a small one, and `urgent` waits for two GPUs."""
    for zone in (0, 1):
        script.run(f"big-{zone}", 3, MIDDLE, zone)
        script.run(f"small-{zone}", 1, LOW, zone)
    script.create("urgent", 2)
    return script


def test_one_victim_that_was_needed_is_no_miss(uneven):
    uneven.evict("big-0")
    uneven.start("urgent", 0)
    assert len(rules.preemptions(uneven.history)) == 1
    assert uneven.misses() == []


def test_victims_in_different_zones_are_in_vain_whatever_comes_later(uneven):
    uneven.evict("small-0", "small-1")
    uneven.run("later", 1, TOP, 0)
    uneven.history.withdrawn.add("urgent")
    assert uneven.misses() == [(rules.IN_VAIN, "its victims' end does not let it in")]


def test_a_zone_with_gpus_and_too_few_cpus_is_cleared_in_vain(script):
    script.run("hungry", 1, TOP, 0, cpus=10)
    script.run("victim", 3, LOW, 0)
    script.run("fixed", 4, TOP, 1)
    script.create("urgent", 2, cpus=5)
    script.evict("victim")
    assert script.misses() == [(rules.IN_VAIN, "its victims' end does not let it in")]


def test_a_preemptor_must_start_unless_the_scene_has_withdrawn_it(uneven):
    uneven.evict("big-0")
    assert uneven.misses() == [(rules.IN_VAIN, "it never started, although the room was there")]
    uneven.history.withdrawn.add("urgent")
    assert uneven.misses() == []


@pytest.mark.parametrize("priority", [LOW, HIGH, TOP])
def test_only_a_pod_that_outranks_the_preemptor_may_take_its_room(uneven, priority):
    uneven.evict("big-0")
    uneven.run("intruder", 2, priority, 0)
    assert uneven.misses() == ([] if priority == TOP else [(rules.IN_VAIN, "intruder took its room")])


def test_a_higher_pod_that_comes_after_the_room_is_lost_is_no_excuse(uneven):
    uneven.evict("big-0")
    uneven.run("intruder", 2, LOW, 0)
    uneven.run("later", 1, TOP, 0)
    assert uneven.misses() == [(rules.IN_VAIN, "intruder took its room")]


def test_a_loop_is_a_miss_even_if_the_preemptor_starts_in_the_end(uneven):
    uneven.evict("big-0")
    uneven.run("replacement", 3, MIDDLE, 0)
    uneven.evict("replacement")
    uneven.start("urgent", 0)
    why = "it had to evict replacement too, which came after its first eviction"
    assert (rules.IN_VAIN, why) in uneven.misses()


def test_a_preemptor_may_evict_again_after_a_higher_pod_has_taken_its_room(uneven):
    uneven.evict("big-0")
    uneven.run("intruder", 3, TOP, 0)
    uneven.evict("big-1")
    uneven.start("urgent", 1)
    assert len(rules.preemptions(uneven.history)) == 2
    assert uneven.misses() == []


def test_a_preemptor_may_start_where_room_has_appeared_since(uneven):
    uneven.change("wall-0", is_terminating=True)
    uneven.evict("big-0")
    uneven.end("wall-0")
    uneven.start("urgent", 0, "b")
    assert uneven.misses() == []


def test_to_clear_two_nodes_for_one_pod_is_in_vain(uneven):
    uneven.end("wall-0")
    uneven.run("other", 4, LOW, 0, node="b")
    uneven.evict("big-0")
    uneven.evict("other")
    uneven.start("urgent", 0, "b")
    assert (rules.IN_VAIN, "it started on b, where nothing had changed") in uneven.misses()


def test_three_victims_where_one_was_enough(uneven):
    uneven.evict("small-0", "small-1")
    uneven.evict("big-0")
    uneven.start("urgent", 0)
    assert uneven.misses() == [(rules.NOT_SPARED, "it would have fitted with small-0 or small-1 left alive")]
    [miss] = rules.judge(uneven.history)
    text = describe_miss(7, uneven.history, miss)
    assert "seed 7" in text and "zone 1: big-1 (0 CPUs, 3 GPUs" in text and "EVICTED for urgent" in text


@pytest.mark.parametrize(("pause", "is_miss"), [(2 * LAG, True), (LAG / 2, False)])
def test_a_victim_beside_a_node_with_room_is_a_miss_once_the_scheduler_can_know(uneven, pause, is_miss):
    uneven.end("wall-0")
    uneven.pause = pause
    uneven.evict("big-0")
    uneven.start("urgent", 0)
    assert uneven.misses() == [(rules.NOT_SPARED, "it had room on b")] * is_miss


def test_room_that_a_pod_is_on_its_way_to_is_no_room(uneven):
    uneven.create("earlier", 4)
    uneven.end("wall-0")
    uneven.evict("big-0")
    uneven.pause = 0.1
    uneven.start("earlier", 0, "b")
    uneven.start("urgent", 0)
    assert uneven.misses() == []


@pytest.mark.parametrize(
    ("fields", "is_needed"), [({}, False), ({"cpus": 12}, True), ({"away_from": "shared"}, True)]
)
def test_a_victim_outside_the_zones_may_be_needed_for_the_totals_or_an_affinity(script, fields, is_needed):
    script.run("victim", 4, LOW, 0)
    script.run("fixed", 4, TOP, 1, cpus=10)
    script.run("shared", 0, LOW, 0, cpus=10)
    script.create("urgent", 4, **fields)
    script.evict("victim", "shared")
    script.start("urgent", 0)
    spared = [(rules.NOT_SPARED, "it would have fitted with shared left alive")]
    assert script.misses() == ([] if is_needed else spared)


def test_room_that_an_equal_pod_is_nominated_to_is_no_room(uneven):
    uneven.create("first", 3)
    uneven.evict("big-0", by="first")
    uneven.change("first", nominated="a")
    uneven.evict("big-1")
    uneven.start("first", 0)
    uneven.start("urgent", 1)
    assert uneven.misses() == []


@pytest.mark.parametrize(
    ("allowed", "other_priority", "other_node", "is_miss"),
    [(0, MIDDLE, "a", True), (0, MIDDLE, "b", True), (1, MIDDLE, "a", False), (0, TOP, "a", False)],
)
def test_a_budget_is_broken_only_where_no_choice_keeps_it(
    script, allowed, other_priority, other_node, is_miss
):
    script.run("serve", 4, LOW, 0, budget="serve")
    if other_node == "b":
        script.end("wall-1")
        script.run("fixed", 4, TOP, 1)
    script.run("batch", 4, other_priority, 1, node=other_node)
    script.allow("serve", allowed)
    script.create("urgent", 4)
    script.evict("serve")
    script.allow("serve", 0)
    script.start("urgent", 0)
    why = f"the budget serve would have been kept by evicting batch on {other_node}"
    assert script.misses() == [(rules.BROKEN_BUDGET, why)] * is_miss


def test_a_budget_that_allows_one_is_broken_by_two(script):
    script.run("serve-0", 2, LOW, 0, budget="serve")
    script.run("serve-1", 2, LOW, 0, budget="serve")
    script.run("batch", 4, MIDDLE, 1)
    script.allow("serve", 1)
    script.create("urgent", 4)
    script.evict("serve-0", "serve-1")
    script.start("urgent", 0)
    assert [rule for rule, _ in script.misses()] == [rules.BROKEN_BUDGET]


def test_a_refusal_is_a_miss(script):
    script.create("pair", 2)
    script.change("pair", node="a", refusal="TopologyAffinityError", is_over=True)
    assert script.misses() == [(rules.REFUSED, "pair: TopologyAffinityError")]


def test_an_eviction_that_cannot_be_judged_is_a_miss(uneven):
    uneven.change("big-0", is_victim=True)
    assert uneven.misses() == [(rules.UNATTRIBUTED, "no Event names the preemptor of big-0")]


def test_the_mark_on_a_terminating_pod_is_no_eviction(uneven):
    uneven.change("small-0", is_terminating=True)
    uneven.evict("small-0")
    assert rules.preemptions(uneven.history) == []
