"""The observer of `make preemptions`, on made-up histories."""

import pytest

from hack.bench.preemption.history import History, Pod, Size
from hack.bench.preemption.rules import BROKEN_BUDGET, IN_VAIN, NOT_SPARED, WAITED, judge

URGENT = Pod("urgent", "urgent", 30, Size(0, 4))


def full_node(budget=""):
    """Zone 0 has one pod of four GPUs, and zone 1 has two pods of two."""
    history = History(("node",), zones={"large": 0, "left": 1, "right": 1})
    for name, gpus in (("large", 4), ("left", 2), ("right", 2)):
        holder = Pod(name, name, 10, Size(0, gpus), node="node", is_admitted=True)
        history.changes.append((0, holder._replace(budget=budget if name == "right" else "")))
    history.changes.append((10, URGENT))
    return history


def evict(history, name, at, preemptor="urgent"):
    victim = next(pod for _, pod in history.changes if pod.name == name)._replace(is_victim=True)
    history.changes += [(at, victim), (at + 1, victim._replace(is_over=True))]
    history.preemptors[name] = preemptor


def broken_rules(history, starts=True):
    if starts:
        history.changes.append((30, URGENT._replace(node="node", is_admitted=True)))
    history.changes.sort(key=lambda change: change[0])
    return [miss.rule for miss in judge(history) if miss.rule != WAITED]


@pytest.mark.parametrize(
    ("victims", "starts", "rules"),
    [
        (["large"], True, []),
        (["left", "right"], True, []),
        (["left"], False, [IN_VAIN]),
        (["large"], False, [IN_VAIN]),
        (["left", "large"], True, [NOT_SPARED]),
    ],
)
def test_victims_must_be_enough_and_needed_and_followed_by_the_start(victims, starts, rules):
    history = full_node()
    for name in victims:
        evict(history, name, at=11)
    assert broken_rules(history, starts) == rules


@pytest.mark.parametrize(("allows_one_at", "rules"), [(15, []), (25, [BROKEN_BUDGET])])
def test_a_budget_counts_as_it_was_when_its_pod_was_evicted(allows_one_at, rules):
    history = full_node(budget="budget")
    history.allowances += [(0, "budget", 0), (allows_one_at, "budget", 1)]
    evict(history, "left", at=11)
    evict(history, "right", at=20)
    assert broken_rules(history) == rules


@pytest.mark.parametrize(("is_evicted", "rules"), [(True, []), (False, [NOT_SPARED])])
def test_a_victim_without_a_binding_shows_that_the_scheduler_had_counted_it_on_the_node(is_evicted, rules):
    history = full_node()
    history.changes[0] = (0, Pod("large", "large", 10, Size(0, 4)))
    evict(history, "left", at=11)
    evict(history, "right", at=11)
    if is_evicted:
        history.changes.append((12, Pod("other", "other", 20, Size(0, 4), nominated="node")))
        evict(history, "large", at=13, preemptor="other")
    assert broken_rules(history) == rules


@pytest.mark.parametrize(("has_twin", "rules"), [(True, []), (False, [NOT_SPARED])])
def test_a_later_round_of_victims_may_be_for_a_twin(has_twin, rules):
    history = full_node()
    evict(history, "large", at=11)
    if has_twin:
        history.changes.append((11.5, URGENT._replace(name="twin", nominated="node")))
    evict(history, "left", at=15)
    evict(history, "right", at=15)
    assert broken_rules(history) == rules


@pytest.mark.parametrize(("starts_at", "rules"), [(26, []), (28, [WAITED])])
def test_a_pod_must_start_within_15_s_of_its_room(starts_at, rules):
    history = full_node()
    evict(history, "large", at=11)
    history.changes.append((starts_at, URGENT._replace(node="node", is_admitted=True)))
    assert [miss.rule for miss in judge(history)] == rules
