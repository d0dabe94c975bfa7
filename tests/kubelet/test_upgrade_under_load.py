"""An upgrade from the last release, in the chart's order, while a backlog of uneven pods comes and goes."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.support.workers import place
from tests.testbed.api import PODS, Recorder
from tests.testbed.daemon_pods import add_daemon_pod, daemons_replaced
from tests.testbed.pods import deployment, limits, parked, pod
from tests.testbed.waiting import until
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers
from topo_updater.runtime import timings

pytestmark = pytest.mark.long
SHAPES = {"pair": limits(6, 2), "wide-pair": limits(9, 2), "triple": limits(8, 3), "cpus": limits(1)}
LONG_ENOUGH_TO_TURN_STALE = 5


def is_replaced_when_ended(stored):
    return stored["status"].get("startTime") and stored["metadata"].get("ownerReferences")


def end_pods_until(bed, ends):
    rng = random.Random(1)
    while not ends.wait(0.7):
        running = [stored for stored in bed.api.get(PODS)["items"] if is_replaced_when_ended(stored)]
        if running:
            bed.api.delete(f"{PODS}/{rng.choice(running)['metadata']['name']}")


def names_where(recorder, condition):
    return {stored["metadata"]["name"] for stored in recorder.objects if condition(stored["status"])}


def upgrade_replicas(webhooks):
    for replica in webhooks.replicas:
        webhooks.replace(replica)
        time.sleep(timings.PEERS_SETTLED)


def upgrade_daemons(bed, workers):
    for worker in workers:
        with daemons_replaced(bed, [worker]):
            bed.remove_pod(f"short-{worker.name}")
            time.sleep(LONG_ENOUGH_TO_TURN_STALE)


def test_no_pod_is_refused_or_evicted(root, older_build, record_property):
    with cluster_for_workers() as bed, ExitStack() as stack:
        workers = start_workers(stack, [Worker(bed, number) for number in range(3)])
        webhooks = stack.enter_context(Webhooks(bed, first_program=older_build))
        for worker in workers:
            add_daemon_pod(bed, worker)
            worker.daemon.kill()
            worker.daemon.start(older_build)
            until(worker.daemon.is_ready)
            place(bed, workers.index(worker), f"short-{worker.name}", 0, priority="", cpus=1)
        for name in (
            "left",
            "right",
        ):  # all the time, the totals of worker-0 take a pair and its zones do not
            place(bed, 0, name, 3, priority="")
        recorder = stack.enter_context(closing(Recorder(bed.api, PODS)))
        bed.apply(*(deployment(parked(pod(name, amounts)), 5) for name, amounts in SHAPES.items()))
        until(lambda: "blocks." in bed.kubectl("get", "pods", "--show-labels"))

        ends = threading.Event()
        churn = stack.enter_context(ThreadPoolExecutor(1)).submit(end_pods_until, bed, ends)
        stack.callback(ends.set)
        upgrade_replicas(webhooks)
        upgrade_daemons(bed, workers)
        admitted = names_where(recorder, lambda status: status.get("containerStatuses"))
        until(
            lambda: len(names_where(recorder, lambda status: status.get("containerStatuses")) - admitted) >= 5
        )
        ends.set()
        churn.result()

        record_property("pods that were admitted during the upgrade", len(admitted))
        assert not names_where(recorder, lambda status: "was rejected" in status.get("message", ""))
        assert not names_where(recorder, lambda status: "PreemptionByScheduler" in str(status))
