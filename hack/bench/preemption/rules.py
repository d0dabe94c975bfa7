"""Judges a scene's history. It shares no code with the product.

1. Each eviction is followed by its preemptor's start on that node, unless something else changed first.
2. No victim could have been spared.
3. No budget is broken where another choice on some node would have kept it.
4. kubelet refuses no pod.
5. No pod waits for 15 s while a node that is open to it has room and a daemon.

The scheduler acts on a view that may be a little old. So a choice is wrong only if it is wrong in each view
that the scheduler may have had.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hack.bench.preemption.history import LAG, UPGRADE, UPGRADE_OVER, History, Pod, Pods
from hack.bench.preemption.room import choices, fits, on_node

IN_VAIN = "evicted in vain"
NOT_SPARED = "could have been spared"
BROKEN_BUDGET = "broke a budget"
REFUSED = "refused by kubelet"
UNATTRIBUTED = "evicted for an unknown pod"
WAITED = "waited beside room"
RULES = (IN_VAIN, NOT_SPARED, BROKEN_BUDGET, REFUSED, UNATTRIBUTED, WAITED)
_LONGEST_WAIT = 15
_LONGEST_BINDING = 5


@dataclass
class Preemption:
    """All that one pod has evicted on one node, until a rival came there."""

    preemptor: Pod
    node: str
    victims: list[tuple[float, Pod]] = field(default_factory=list)
    """With the time of each eviction."""

    @property
    def began(self) -> float:
        return self.victims[0][0]

    @property
    def names(self) -> set[str]:
        return {victim.name for _, victim in self.victims}


class Miss(NamedTuple):
    rule: str
    why: str
    time: float
    node: str
    preemption: Preemption | None = None


def judge(history: History) -> Iterator[Miss]:
    for preemption in preemptions(history):
        for rule, check in ((IN_VAIN, _in_vain), (NOT_SPARED, _not_spared), (BROKEN_BUDGET, _broken_budget)):
            if why := check(history, preemption):
                yield Miss(rule, why, preemption.began, preemption.node, preemption)
    for time, victim in evictions(history):
        if victim.name not in history.preemptors:
            yield Miss(UNATTRIBUTED, f"no Event names the preemptor of {victim.name}", time, victim.node)
    refused = {pod.name: (time, pod) for time, pod in reversed(history.changes) if pod.refusal}
    for time, pod in refused.values():
        yield Miss(REFUSED, f"{pod.name}: {pod.refusal}", time, pod.node)

    for since, pod, node in long_waits(history):
        if not cannot_be_woken(history, pod, since):
            yield Miss(WAITED, f"{pod.name} had room there for {_LONGEST_WAIT} s", since, node)


def long_waits(history: History) -> list[tuple[float, Pod, str]]:
    """Each pod that has had room on one node for too long without a break, with the start and that node."""
    found: dict[str, tuple[float, Pod, str]] = {}
    with_room: dict[tuple[str, str], tuple[float, Pod]] = {}
    for time, _, pods in history.replay():
        for (name, node), (since, pod) in with_room.items():
            if time - since > _LONGEST_WAIT and time - _daemons_back_at(history, time) > _LONGEST_WAIT:
                found.setdefault(name, (since, pod, node))
        with_room = {
            (pod.name, node): with_room.get((pod.name, node), (time, pod))
            for pod in pods.values()
            if not (pod.node or pod.is_terminating)
            for node in history.nodes
            if fits(pod, node, pods, history.zones)
        }
    return list(found.values())


def _daemons_back_at(history: History, time: float) -> float:
    """Without its daemon, a node's room may not be known. The result is infinite while they are away."""
    notes = [(at, text) for at, text in history.notes if at < time and text in (UPGRADE, UPGRADE_OVER)]
    at, text = notes[-1] if notes else (-math.inf, UPGRADE_OVER)
    return at if text == UPGRADE_OVER else math.inf


def cannot_be_woken(history: History, pod: Pod, since: float) -> bool:
    """Whether the scheduler may leave the pod asleep, where the webhook cannot help or is not the cause.

    The scheduler wakes no pod for the end of a pod whose anti-affinity kept it away, or when a nominee that
    it must avoid moves on. The webhook wakes a pod that has the term and an anti-affinity of its own, but
    only through a bound pod that matches that and holds a device.
    """
    is_avoided = any(other.away_from == pod.app for _, other in history.changes)
    has_term = pod.size.gpus > 1 or bool(pod.size.gpus and pod.size.cpus)  # one lone GPU fits some zone
    if (is_avoided or pod.away_from) and not has_term and pod.why_waiting == "Unschedulable":
        return True
    ended = (other for time, other in history.changes if time == since and other.is_over)
    if any(other.away_from == pod.app for other in ended) and not pod.away_from:
        return True
    pods = [pods for time, _, pods in history.replay() if time <= since + LAG][-1].values()
    return bool(pod.away_from) and not any(
        other.node and other.app == pod.away_from and other.size.gpus for other in pods
    )


def evictions(history: History) -> list[tuple[float, Pod]]:
    """The scheduler may mark a pod that is terminating anyway. That costs nobody anything."""
    first: dict[str, tuple[float, Pod]] = {}
    for time, pod in history.changes:
        if pod.is_victim or pod.is_terminating:
            first.setdefault(pod.name, (time, pod))
    return [(time, pod) for time, pod in first.values() if pod.is_victim and pod.node]


def preemptions(history: History) -> list[Preemption]:
    pods = {pod.name: pod for _, pod in history.changes}
    found: list[Preemption] = []
    latest: dict[tuple[str, str], Preemption] = {}
    for time, victim in evictions(history):
        if preemptor := _preemptor_of(history, victim, time, pods):
            key = (preemptor.name, victim.node)
            if key not in latest or _has_met_a_rival(history, latest[key], time):
                latest[key] = Preemption(preemptor, victim.node)
                found.append(latest[key])
            latest[key].victims.append((time, victim))
    return found


def _preemptor_of(history: History, victim: Pod, time: float, pods: Pods) -> Pod | None:
    """The scheduler's Event names the pod whose try got through first, which may be one that is over.

    If that pod has a node by then, or has left the victim's, the eviction is judged for the node's
    first nominee by priority.
    """
    named = pods.get(history.preemptors.get(victim.name, ""))
    if named is None:
        return None
    view = history.views(named.name, time)[-1]
    was_nominated = any(
        pod.name == named.name and pod.nominated == victim.node for at, pod in history.changes if at < time
    )
    has_left = was_nominated and view[named.name].nominated != victim.node
    comes_back = any(
        pod.name == named.name and pod.nominated == victim.node
        for at, pod in history.changes
        if time <= at < time + LAG
    )
    if view[named.name].node or (has_left and not comes_back):
        nominees = (pod for pod in view.values() if pod.nominated == victim.node and not pod.node)
        outranking = (pod for pod in nominees if pod.priority > victim.priority)
        return max(outranking, key=lambda pod: pod.priority, default=named)
    return named


def has_started(history: History, preemption: Preemption) -> bool:
    return _started_on(history, preemption.preemptor) == preemption.node


def _in_vain(history: History, preemption: Preemption) -> str:
    preemptor, node = preemption.preemptor, preemption.node
    views = _views(history, preemptor, preemption.began)
    if again := preemption.names - {pod.name for pod in on_node(views[-1], node)}:
        return f"it had to evict {_listed(again)} too, which came after its first eviction"
    if has_started(history, preemption):
        return ""
    if not any(_would_fit(history, preemptor, node, view) for view in views):
        return "its victims' end does not let it in"

    lost_at, cause = _room_lost(history, preemption)
    if _overtaken_at(history, preemption, preemption.began - LAG) <= lost_at:
        return ""
    if cause:
        # Its own workload's other pod is as good as itself, and one that it must be beside comes first.
        return "" if cause.app in (preemptor.app, preemptor.beside) else f"{cause.name} took its room"
    if other := _started_on(history, preemptor):
        victims = _victims_of(history, preemptor)
        is_new_room = not all(fits(preemptor, other, view, history.zones, victims) for view in views)
        return "" if is_new_room else f"it started on {other}, where nothing had changed"
    return "" if preemptor.app in history.withdrawn else "it never started, although the room was there"


def _not_spared(history: History, preemption: Preemption) -> str:
    preemptor, zones = preemption.preemptor, history.zones
    views = _views(history, preemptor, preemption.began)
    for node in history.nodes:
        if all(fits(preemptor, node, view, zones) for view in views):
            return f"it had room on {node}"
    # Two pods may share their victims, and the second may be nominated only after the first eviction.
    last_views = _views(history, preemptor, preemption.victims[-1][0])
    spared = {
        victim.name
        for time, victim in preemption.victims
        if all(
            _fits_beside(history, preemption, victim, view)
            for view in (*_views(history, preemptor, time), *last_views)
        )
    }
    return f"it would have fitted with {_listed(spared, 'or')} left alive" if spared else ""


def _fits_beside(history: History, preemption: Preemption, victim: Pod, pods: Pods) -> bool:
    """Whether the preemptor fits once its other victims are gone. Those may include terminating pods."""
    preemptor = preemption.preemptor
    terminating = {pod.name for pod in pods.values() if pod.is_terminating}
    others = (preemption.names | (_victims_of(history, preemptor) & terminating)) - {victim.name}
    return fits(preemptor, preemption.node, pods | {victim.name: victim}, history.zones, others)


def _broken_budget(history: History, preemption: Preemption) -> str:
    def broken_by(victims: Sequence[Pod], allowed: Callable[[str], int]) -> set[str]:
        counts = Counter(victim.budget for victim in victims if victim.budget)
        return {budget for budget, count in counts.items() if count > allowed(budget)}

    def least_at_the_start(budget: str) -> int:
        return min(history.allowed_around(budget, preemption.began))

    def most_at_its_evictions(budget: str) -> int:
        times = [time for time, victim in preemption.victims if victim.budget == budget]
        return max(count for time in times for count in history.allowed_around(budget, time))

    def harmless_choice(view: Pods) -> str:
        for node in history.nodes:
            for victims in choices(preemption.preemptor, node, view, history.zones):
                if not broken_by(victims, least_at_the_start):
                    return f"{_listed({victim.name for victim in victims}) or 'nobody'} on {node}"
        return ""

    if broken := broken_by([victim for _, victim in preemption.victims], most_at_its_evictions):
        others = list(map(harmless_choice, _views(history, preemption.preemptor, preemption.began)))
        if all(others):
            return f"the budget {_listed(broken)} would have been kept by evicting {others[-1]}"
    return ""


def _views(history: History, preemptor: Pod, evicted_at: float) -> list[Pods]:
    """The scheduler counts a pod on its node from the moment that it chooses, and we only from the binding.

    So a last view has each waiting pod that had room on a node then, and was bound there soon afterwards, or
    was evicted from there before its binding was stored.
    """
    views = history.views(preemptor.name, evicted_at)
    assumed = dict(views[-1])
    for time, pod in history.changes:
        was_waiting = pod.name in assumed and not assumed[pod.name].node and pod.name != preemptor.name
        if was_waiting and evicted_at <= time <= evicted_at + _LONGEST_BINDING:
            node = pod.node or _evicted_from(history, pod, time)
            if node and fits(pod, node, assumed, history.zones):
                assumed[pod.name] = assumed[pod.name]._replace(node=node, nominated="")
    return [*views, assumed]


def _evicted_from(history: History, unbound: Pod, time: float) -> str:
    """The node to which the preemptor of a victim without a binding was nominated, or an empty string."""
    preemptor = history.preemptors.get(unbound.name) if unbound.is_victim else None
    nodes = [pod.nominated for at, pod in history.changes if pod.name == preemptor and at <= time]
    return nodes[-1] if nodes else ""


def _victims_of(history: History, preemptor: Pod) -> set[str]:
    return {victim for victim, name in history.preemptors.items() if name == preemptor.name}


def _would_fit(history: History, preemptor: Pod, node: str, pods: Pods) -> bool:
    """Once all its victims are gone, and all that is terminating anyway."""
    ending = {pod.name for pod in pods.values() if pod.is_terminating or pod.is_victim}
    rivals = {
        pod.name: pod._replace(nominated="")  # each has victims of its own, which may not be marked yet
        for pod in pods.values()
        if pod.nominated
    }
    return fits(preemptor, node, pods | rivals, history.zones, _victims_of(history, preemptor) | ending)


def _room_lost(history: History, preemption: Preemption) -> tuple[float, Pod | None]:
    """When and by which pod's change the preemptor ceased to fit its node, or else when its wait ended."""
    preemptor = preemption.preemptor
    for time, changed, pods in history.replay():
        if time >= preemption.began:
            if preemptor.name not in pods or pods[preemptor.name].node:
                return time, None
            if not _would_fit(history, preemptor, preemption.node, pods):
                return time, changed
    return history.changes[-1][0], None


def _overtaken_at(history: History, preemption: Preemption, since: float) -> float:
    """When a pod that outranks the preemptor was first bound or nominated to its node after that time."""
    seen = set()
    for time, pod in history.changes:
        step = (pod.name, bool(pod.node))
        if (pod.node or pod.nominated) == preemption.node and step not in seen:
            seen.add(step)
            if time > since and pod.priority > preemption.preemptor.priority:
                return time
    return math.inf


def _has_met_a_rival(history: History, preemption: Preemption, until: float) -> bool:
    """Whether the scheduler may have chosen further victims by then for a pod that it had not counted before.

    It counts each nominee of at least the same priority as present, and so evicts for both.
    """
    preemptor, node = preemption.preemptor, preemption.node
    if _overtaken_at(history, preemption, preemption.began) < until:
        return True
    states = (pod for time, pod in history.changes if preemption.began < time < until)
    if any(pod.name == preemptor.name and pod.nominated not in ("", node) for pod in states):
        return False  # it has left the room that it made, which is a fault of its own
    first_view = history.views(preemptor.name, preemption.began)[0]
    counted = {pod.name for pod in first_view.values() if node in (pod.node, pod.nominated)}
    first_end = min(
        (time for time, pod in history.changes if pod.name in preemption.names and pod.is_over),
        default=math.inf,
    )
    # A pod does not preempt again before its victims have ended.
    return first_end < until and any(
        time < until and pod.nominated == node and pod.priority == preemptor.priority
        for time, pod in history.changes
        if time > preemption.began - LAG and pod.name not in {preemptor.name, *counted}
    )


def _started_on(history: History, preemptor: Pod) -> str:
    return next(
        (pod.node for _, pod in history.changes if pod.name == preemptor.name and pod.is_admitted), ""
    )


def _listed(names: set[str], word: str = "and") -> str:
    return f" {word} ".join(sorted(names))
