"""Plays scenes on all pools at once, and judges each as it ends."""

import pickle
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from hack.bench.preemption.history import History
from hack.bench.preemption.pools import Pool, cluster_of_pools
from hack.bench.preemption.report import coverage, describe_miss, stalls, timeline
from hack.bench.preemption.rules import judge
from hack.bench.preemption.scene import Scene

_STAGGER_SECONDS = 8
"""A scene begins by filling its nodes. If all did so at once, the machine's queue would count as a wait."""


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    misses: Counter[str] = field(default_factory=Counter)
    """By rule."""
    stalls: int = 0
    """How often a scene gave up waiting. That breaks no rule, unless a pod was evicted for it."""
    errors: list[str] = field(default_factory=list)
    """Of the scenes that could not be played to their end."""

    def add(self, seed: int, history: History) -> None:
        counts, misses = coverage(history), list(judge(history))
        self.counts.update(counts)
        self.misses.update(miss.rule for miss in misses)
        self.stalls += len(stalls(history))
        lines = [describe_miss(seed, history, miss) for miss in misses]
        lines += [f"STALL in seed {seed} at {stall}" for stall in stalls(history)]
        total = f"{self.counts['preemptions']} and {self.misses.total()} so far"
        lines.append(f"seed {seed}: {counts['preemptions']} preemptions, {len(misses)} misses; {total}")
        print(*lines, sep="\n", flush=True)


def run(seeds: Iterable[int], pools: int, logs: Path, has_webhook: bool = True, enough: int = 0) -> Outcome:
    """Once it has judged `enough` preemptions, unless that is 0, the running scenes end early."""
    outcome = Outcome()
    lock = threading.Lock()
    remaining = iter(seeds)

    def is_enough() -> bool:
        return 0 < enough <= outcome.counts["preemptions"]

    def next_seed() -> int | None:
        with lock:
            return None if is_enough() else next(remaining, None)

    def play_on(position: int, pool: Pool) -> None:
        time.sleep(position * _STAGGER_SECONDS)
        for seed in iter(next_seed, None):
            try:
                history = Scene(pool, seed).play(is_enough)
            except OSError as error:  # its pods are still there, so the pool is of no further use
                outcome.errors.append(f"seed {seed} on {pool.name}: {error}")
                print(f"ERROR in {outcome.errors[-1]}", flush=True)
                return
            (logs / f"seed-{seed}.txt").write_text("\n".join(timeline(history)) + "\n")
            (logs / f"seed-{seed}.pickle").write_bytes(pickle.dumps(history))
            with lock:
                outcome.add(seed, history)

    with cluster_of_pools(pools, has_webhook, logs) as started, ThreadPoolExecutor(pools) as threads:
        list(threads.map(play_on, count(), started))
    return outcome


def judge_again(logs: Path) -> Outcome:
    """The histories that an earlier run has left, as after a change to the rules."""
    outcome = Outcome()
    for path in sorted(logs.glob("seed-*.pickle")):
        outcome.add(int(path.stem.removeprefix("seed-")), pickle.loads(path.read_bytes()))
    return outcome
