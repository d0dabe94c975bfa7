"""The time until a burst of small Guaranteed pods is admitted, with and without the webhook.

The two nodes have ample room, so all that the webhook adds is the wait of pods for each other.
"""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from hack.bench.probes import report, spread
from tests.testbed.api import PODS, Recorder
from tests.testbed.cluster import Cluster, why_no_kubelet
from tests.testbed.pods import limits, parked, pod, unbound
from tests.testbed.waiting import until
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers

_PODS = 100
_SHAPES = [limits("100m", memory=f"{mebibytes}Mi") for mebibytes in (64, 96, 128, 160, 192)]


def _time_one(bed: Cluster) -> float:
    manifests = [parked(unbound(pod(f"pod-{at}", _SHAPES[at % len(_SHAPES)]))) for at in range(_PODS)]
    with closing(Recorder(bed.api, PODS)) as recorder, ThreadPoolExecutor(4) as threads:
        began = time.monotonic()
        list(threads.map(lambda manifest: bed.api.call("POST", PODS, manifest), manifests))

        def admitted_at() -> dict[str, float]:
            return {
                stored["metadata"]["name"]: seen_at
                for seen_at, _, stored in reversed(recorder.events)
                if stored["status"].get("containerStatuses")
            }

        until(lambda: len(admitted_at()) == _PODS, 180, 0.5)
        took = max(admitted_at().values()) - began
        assert not any(stored["status"]["phase"] == "Failed" for stored in recorder.objects)
    bed.remove_pods()
    time.sleep(3)  # for kubelet to clean up
    return took


def measure(runs: int) -> None:
    """The runs alternate, which cancels a drift of the machine."""
    without, ours = [], []
    with cluster_for_workers() as bed, ExitStack() as stack:
        start_workers(stack, [Worker(bed, 0), Worker(bed, 1)])
        for _ in range(runs):
            without.append(_time_one(bed))
            with Webhooks(bed) as webhooks:
                ours.append(_time_one(bed))
                report(
                    "",
                    "bindings",
                    {result: webhooks.bindings(result) for result in ("fits", "busy", "unknown")},
                )
            time.sleep(1)  # for the API server to see that the configurations are gone
    report("", "without the webhook", spread(without))
    report("", "with the webhook", spread(ours))
    report("", "ratio of the medians", f"{statistics.median(ours) / statistics.median(without):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    if reason := why_no_kubelet():
        sys.exit(reason)
    measure(runs)


if __name__ == "__main__":
    main()
