"""Seeded scenes of preemption on real kubelets. It fails if an eviction breaks a rule or a pod is refused."""

import argparse
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from hack.bench.preemption.rules import RULES
from hack.bench.preemption.run import judge_again, run
from hack.bench.probes import report
from tests.testbed.cluster import why_no_kubelet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("--preemptions", type=int, default=100, help="it judges at least so many")
    amount.add_argument("--seeds", type=int, nargs="+", help="it plays just these scenes")
    amount.add_argument("--judge", type=Path, metavar="LOGS", help="it judges an earlier run again")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--pools", type=int, default=8, help="scenes at a time, on two nodes each")
    parser.add_argument("--without-webhook", action="store_true", help="the stock cluster, to compare with")
    parser.add_argument("--logs", type=Path, help="the folder for logs and timelines; by default a new one")
    options = parser.parse_args()
    began = time.monotonic()
    if options.judge:
        outcome = judge_again(options.judge)
    elif reason := why_no_kubelet():
        sys.exit(reason)
    else:
        logs = options.logs or Path(tempfile.mkdtemp(prefix="preemptions-"))
        logs.mkdir(parents=True, exist_ok=True)
        report("", "logs and timelines", logs)
        has_webhook = not options.without_webhook
        if options.seeds:
            seeds = dict.fromkeys(options.seeds)
            outcome = run(seeds, min(options.pools, len(seeds)), logs, has_webhook)
        else:
            outcome = run(count(options.first_seed), options.pools, logs, has_webhook, options.preemptions)

    for kind, number in outcome.counts.items():
        report("", kind, number)
    for rule in RULES:
        report("", f"misses: {rule}", outcome.misses[rule])
    report("", "stalls", outcome.stalls)
    report("", "time", f"{time.monotonic() - began:.0f} s")
    if outcome.misses or outcome.errors:
        sys.exit("\n".join([f"{outcome.misses.total()} misses", *outcome.errors]))


if __name__ == "__main__":
    main()
