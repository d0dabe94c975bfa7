"""The command line of a comparison with the real kubelet that goes through its set-ups one by one."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from tests.testbed.cluster import why_no_kubelet

SetUp = TypeVar("SetUp")


def compare_in_each(
    set_ups: Sequence[SetUp], run: Callable[[SetUp, int, int], Counter[str]], about: str | None, pods: int
) -> int:
    """`run` gets a set-up, a number of pods and a seed, and counts outcomes. Returns 1 if any is `wrong`."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--pods", type=int, default=pods, help="that count, per set-up")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", type=int, nargs="+", default=[*range(len(set_ups))], help="set-ups, from 0")
    options = parser.parse_args()
    if reason := why_no_kubelet():
        sys.exit(reason)
    total = Counter[str]()
    for number in options.only:
        outcomes = run(set_ups[number], options.pods, options.seed * 100 + number)
        print(json.dumps({"set-up": number, **dict(sorted(outcomes.items()))}), flush=True)
        total += outcomes
    print(json.dumps({"seed": options.seed, "wrong": 0, **dict(sorted(total.items()))}))
    return int(bool(total["wrong"]))
