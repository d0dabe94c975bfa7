"""The time from a preemptor's creation to its admission, with and without the webhook.

In each case the totals and the zones agree, so the scheduler's own choice of victims is the right one.
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack, closing
from itertools import count
from typing import NamedTuple

from hack.bench.probes import report, spread
from tests.testbed.api import PODS, Json, Recorder
from tests.testbed.cluster import Cluster, why_no_kubelet
from tests.testbed.pods import burstable, limits, parked, pod, unbound
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers

_MEBIBYTES = count(64)
_FIXED = pod("fixed", limits(10, 4))
"""It fills zone 0, and has the preemptor's priority."""


class Case(NamedTuple):
    title: str
    victims: list[Json]


_CASES = (
    Case("one victim", [pod("victim", limits(gpu=4))]),
    Case("two victims", [pod(f"victim-{number}", limits(gpu=2)) for number in range(2)]),
    Case("a second victim for shared CPUs", [pod("victim", limits(gpu=4)), burstable("shared", cpu=10)]),
)


def _manifest(manifest: Json, priority: str = "") -> Json:
    manifest = parked(unbound(manifest))
    manifest["spec"]["priorityClassName"] = priority
    return manifest


def _time_one(bed: Cluster, worker: Worker, case: Case) -> float:
    """Each preemptor has a new shape, so that it finds no label from an earlier run."""
    for victim in case.victims:
        assert bed.verdict(_manifest(victim)) == "admitted"
    until_equal(worker.free_gpus, [0, 0])
    with closing(Recorder(bed.api, PODS)) as recorder:
        began = time.monotonic()
        assert (
            bed.verdict(_manifest(pod("urgent", limits(12, 4, f"{next(_MEBIBYTES)}Mi")), "high"))
            == "admitted"
        )
        admitted_at = until(
            lambda: [
                seen_at
                for seen_at, _, stored in recorder.events
                if stored["metadata"]["name"] == "urgent" and stored["status"].get("containerStatuses")
            ]
        )[0]
    bed.remove_pod("urgent")
    until_equal(lambda: [stored["metadata"]["name"] for stored in bed.api.get(PODS)["items"]], ["fixed"])
    until_equal(worker.free_gpus, [0, 4])
    return admitted_at - began


def measure(runs: int) -> None:
    with cluster_for_workers() as bed, ExitStack() as stack:
        [worker] = start_workers(stack, [Worker(bed, 0)])
        bed.kubectl("create", "priorityclass", "high", "--value=100")
        assert bed.verdict(_manifest(_FIXED, "high")) == "admitted"
        without = [[_time_one(bed, worker, case) for _ in range(runs)] for case in _CASES]
        stack.enter_context(Webhooks(bed))
        for case, stock in zip(_CASES, without, strict=True):
            ours = [_time_one(bed, worker, case) for _ in range(runs)]
            report("", f"{case.title}, without", spread(stock))
            report("", f"{case.title}, with", spread(ours))
            median = statistics.median(stock)
            report("", "  later by", spread([seconds - median for seconds in ours]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    if reason := why_no_kubelet():
        sys.exit(reason)
    measure(runs)


if __name__ == "__main__":
    main()
