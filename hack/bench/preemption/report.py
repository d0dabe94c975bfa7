"""Words a scene's misses and its timeline, and counts what kinds of preemption it had."""

import time
from collections import Counter
from collections.abc import Iterator

from hack.bench.preemption.history import UPGRADE, History, Pod, Pods
from hack.bench.preemption.room import free_in_zones, on_node, passes_filters
from hack.bench.preemption.rules import (
    Miss,
    Preemption,
    cannot_be_woken,
    has_started,
    long_waits,
    preemptions,
)
from hack.bench.preemption.scene import GAVE_UP, REPLICAS_UPGRADE, WAITED_FOR_SWEEP

_SECONDS_BEFORE, _SECONDS_AFTER = 5, 20
_MOST_LINES = 60
_WALL_CLOCK_OFFSET = time.time() - time.monotonic()


def describe_miss(seed: int, history: History, miss: Miss) -> str:
    lines = [f"MISS in seed {seed} on {miss.node} at {_clock(miss.time)}, {miss.rule}: {miss.why}"]
    if miss.preemption:
        lines.append(f"  preemptor: {_pod(miss.preemption.preemptor)}")
        lines += [f"  victim: {_pod(victim)}" for _, victim in miss.preemption.victims]
    before = [pods for at, _, pods in history.replay() if at < miss.time][-1]
    lines += [f"  {line}" for line in _nodes(history, before, miss.time)]
    nearby = timeline(history, miss.time - _SECONDS_BEFORE, miss.time + _SECONDS_AFTER)
    return "\n".join(lines + [f"    {line}" for line in nearby[:_MOST_LINES]])


def stalls(history: History) -> list[str]:
    return [
        f"{_clock(at)} {text}" for at, text in history.notes if text.startswith((GAVE_UP, WAITED_FOR_SWEEP))
    ]


def timeline(history: History, since: float = 0, until: float = float("inf")) -> list[str]:
    """The times are those of the logs, in UTC."""
    entries = [(at, f"* {text}") for at, text in history.notes]
    allowed: dict[str, int] = {}
    for at, budget, count in history.allowances:
        if allowed.get(budget) != count:
            entries.append((at, f"the budget {budget} allows {count}"))
        allowed[budget] = count
    earlier: Pods = {}
    for at, pod in history.changes:
        before = set(_facts(history, earlier[pod.name])) if pod.name in earlier else set()
        if news := [fact for fact in _facts(history, pod) if fact not in before]:
            entries.append((at, f"{pod.name}: {', '.join(news)}"))
        earlier[pod.name] = pod
    return [f"{_clock(at)} {text}" for at, text in sorted(entries) if since <= at <= until]


def coverage(history: History) -> Counter[str]:
    """A run that lacks some kind of preemption says nothing about that kind."""
    counts = Counter[str]()
    for preemption in preemptions(history):
        counts.update(_kinds(history, preemption))
    counts["upgrades of a pool's daemons"] = sum(text == UPGRADE for _, text in history.notes)
    counts["upgrades of the replicas"] = sum(text == REPLICAS_UPGRADE for _, text in history.notes)
    counts["pods"] = len({pod.name for _, pod in history.changes})
    counts["  that the scheduler left asleep beside room"] = sum(
        cannot_be_woken(history, pod, since) for since, pod, _ in long_waits(history)
    )
    return counts


def _kinds(history: History, preemption: Preemption) -> dict[str, int]:
    preemptor, victims = preemption.preemptor, [victim for _, victim in preemption.victims]
    pods = history.views(preemptor.name, preemption.began)[-1]
    lower = [pod for pod in pods.values() if pod.node and pod.priority < preemptor.priority]
    allowed = [history.allowed_around(pod.budget, preemption.began)[-1] for pod in lower if pod.budget]
    later = {pod.app for _, pod in history.changes if pod.name not in pods}
    holders = on_node(pods, preemption.node)
    kinds = {
        "preemptions": True,
        "  whose preemptor started there": has_started(history, preemption),
        "  with several victims": len(victims) > 1,
        "  on a node whose totals had room": passes_filters(preemptor, preemption.node, holders),
        "  whose victim was replaced": any(victim.app in later for victim in victims),
        "  whose victim had a budget": any(victim.budget for victim in victims),
        "  beside a budget that allowed none": 0 in allowed,
        "  beside a budget that allowed some": any(allowed),
        "  beside a terminating pod": any(pod.node and pod.is_terminating for pod in pods.values()),
        "  beside a pod that can never fit": any(pod.app.startswith("misfit") for pod in pods.values()),
        "  by a pod with an affinity": preemptor.only_on or preemptor.beside or preemptor.away_from,
    }
    return {kind: int(bool(is_so)) for kind, is_so in kinds.items()}


def _nodes(history: History, pods: Pods, at: float) -> Iterator[str]:
    for node in history.nodes:
        holders = on_node(pods, node)
        free = ", ".join(
            f"{cpus} CPUs and {gpus} GPUs" for cpus, gpus in free_in_zones(holders, history.zones)
        )
        yield f"{node} before, whose zones had {free} free:"
        for pod in sorted(holders, key=lambda pod: history.zones.get(pod.name, -1)):
            zone = f"zone {history.zones[pod.name]}" if pod.name in history.zones else "no zone"
            marks = {
                f"its budget allows {history.allowed_around(pod.budget, at)[-1]}": pod.budget,
                "labelled": pod.is_labelled,
                "terminating": pod.is_terminating,
            }
            yield f"  {zone}: {', '.join([_pod(pod), *filter(marks.get, marks)])}"
    for pod in pods.values():
        if not pod.node:
            yield f"waiting: {_pod(pod)}" + (f", nominated to {pod.nominated}" if pod.nominated else "")


def _pod(pod: Pod) -> str:
    rules = {"only on": pod.only_on, "beside": pod.beside, "away from": pod.away_from}
    parts = [f"{pod.size.cpus} CPUs", f"{pod.size.gpus} GPUs", f"priority {pod.priority}"]
    parts += [f"{rule} {name}" for rule, name in rules.items() if name]
    return f"{pod.name} ({', '.join(parts)}{'' if pod.may_preempt else ', never preempts'})"


def _facts(history: History, pod: Pod) -> list[str]:
    facts = {
        "created": True,
        pod.why_waiting: pod.why_waiting,
        f"nominated to {pod.nominated or 'no node'}": pod.nominated or (pod.why_waiting and not pod.node),
        f"bound to {pod.node}": pod.node,
        f"admitted to zone {history.zones.get(pod.name)}": pod.is_admitted,
        "labelled" if pod.is_labelled else "not labelled": pod.node,
        f"refused with {pod.refusal}": pod.refusal,
        f"EVICTED for {history.preemptors.get(pod.name)}": pod.is_victim,
        "terminating": pod.is_terminating,
        "over": pod.is_over,
    }
    return list(filter(facts.get, facts))


def _clock(monotonic: float) -> str:
    seconds = monotonic + _WALL_CLOCK_OFFSET
    return f"{time.strftime('%H:%M:%S', time.gmtime(seconds))}.{int(seconds % 1 * 100):02}"
