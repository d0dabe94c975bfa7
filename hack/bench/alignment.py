"""Waves of uneven pods under best-effort, with each way of aligning them, and under a strict policy.

Each wave submits pods until a share of all GPUs is asked for. Once all is quiet, half of the running pods
end. Waiting pods stay, so large ones can be passed over. kubelet's own List says which pods are split.
"""

import argparse
import json
import random
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import product
from typing import NamedTuple

from hack.bench.waves import gpus_of
from tests.testbed.api import PODS, Json, Recorder
from tests.testbed.cluster import Cluster, why_no_kubelet
from tests.testbed.pods import GPU, limits, parked, pod, unbound
from tests.testbed.waiting import until
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers

WAYS = ("best-effort", "preferred", "required", "restricted")
_QUIET_SECONDS = 2.5
"""Longer than the scheduler's first two back-offs."""
_WHOLE_NODE = 8
_SHAPES = [
    *(pod("", limits(cpus, gpus)) for cpus, gpus in ((2, 1), (5, 1), (6, 2), (9, 2), (8, 3), (12, 4))),
    pod("", limits(gpu=2)),
    pod("", limits(5, 2), sidecars=[limits(1)]),
    pod("", limits(2, 1), init=[limits(1)]),
]
_WHOLE_NODE_SHAPE = pod("", limits(24, _WHOLE_NODE, "40Gi"))
_WHOLE_NODE_SHARE = 0.04


class Run(NamedTuple):
    way: str
    seed: int
    load: float
    """The share of all GPUs that the running and the waiting pods ask for at the start of a wave."""
    waves: int
    with_outages: bool
    """Whether the replicas are dead in every third wave."""


def _stage(stored: Json) -> str:
    if stored["status"]["phase"] == "Failed":
        return "refused"
    if stored["status"].get("containerStatuses"):
        return "admitted"
    conditions = stored["status"].get("conditions", ())
    is_waiting = any(condition.get("reason") == "Unschedulable" for condition in conditions)
    return "waiting" if is_waiting and not stored["spec"].get("nodeName") else "undecided"


def split_pods(workers: list[Worker]) -> set[str]:
    """The pods with a container that spans zones, although one zone would hold it. A Worker has two zones."""
    names = set()
    for listed in (listed for worker in workers for listed in worker.listed_pods()):
        for held in (container.resources for container in listed.containers):
            groups = held.devices.get(GPU, ())
            zones = {zone for part in (*groups, *held.memory) for zone in part.zones}
            zones.update(cpu % 16 // 8 for cpu in held.cpus)
            if len(zones) > 1 and sum(len(group.ids) for group in groups) < _WHOLE_NODE:
                names.add(listed.name)
    return names


def _wait_until_quiet(bed: Cluster, names: set[str]) -> dict[str, str]:
    """A pod without the term stays denied for as long as it has no room, so that ends a wait too."""
    stages: dict[str, str] = {}
    since = time.monotonic()

    def is_quiet() -> bool:
        nonlocal stages, since
        listed = bed.api.get(f"{PODS}?resourceVersion=0")["items"]
        if (current := {stored["metadata"]["name"]: _stage(stored) for stored in listed}) != stages:
            stages, since = current, time.monotonic()
        patience = 12 if "undecided" in stages.values() else _QUIET_SECONDS
        return names <= stages.keys() and time.monotonic() - since > patience

    until(is_quiet, 180, 0.25)
    return stages


@contextmanager
def _outage(webhooks: Webhooks) -> Iterator[None]:
    for replica in webhooks.replicas:
        replica.kill()
    yield
    for replica in webhooks.replicas:
        replica.start()
    for replica in webhooks.replicas:
        until(replica.is_ready)


def _play(bed: Cluster, workers: list[Worker], run: Run, webhooks: Webhooks | None) -> Json:
    rng = random.Random(run.seed)
    all_gpus = _WHOLE_NODE * len(workers)
    live: dict[str, int] = {}
    sizes: dict[str, int] = {}
    submitted_in: dict[str, int] = {}
    waves_waited: dict[str, int] = {}
    refused: set[str] = set()
    split: set[str] = set()
    held_shares = []
    ending: list[str] = []
    for wave in range(run.waves):
        with ExitStack() as stack:
            if webhooks and run.with_outages and wave % 3 == 1:
                stack.enter_context(_outage(webhooks))
            if ending:
                bed.remove_pods(*ending)
            new: dict[str, Json] = {}
            while sum(live.values()) < run.load * all_gpus:
                shape = _WHOLE_NODE_SHAPE if rng.random() < _WHOLE_NODE_SHARE else rng.choice(_SHAPES)
                name = f"pod-{len(sizes)}"
                new[name] = parked(unbound(shape)) | {"metadata": {"name": name}}
                live[name] = sizes[name] = gpus_of(shape)
                submitted_in[name] = wave
            with ThreadPoolExecutor(16) as threads:
                list(threads.map(lambda manifest: bed.api.call("POST", PODS, manifest), new.values()))
            stages = _wait_until_quiet(bed, set(new))
        running = sorted(name for name in live if stages[name] == "admitted")
        for name in running:
            waves_waited.setdefault(name, wave - submitted_in[name])
        split |= split_pods(workers)
        held_shares.append(sum(live[name] for name in running) / all_gpus)
        failed = [name for name in live if stages[name] == "refused"]
        refused.update(failed)
        ending = [*failed, *rng.sample(running, (len(running) + 1) // 2)]
        live = {name: gpus for name, gpus in live.items() if name not in ending}
    bed.api.delete(f"{PODS}?fieldSelector=spec.nodeName=")
    bed.remove_pods()
    by_size = {
        size: [
            waves_waited.get(name, run.waves - submitted_in[name]) for name in sizes if sizes[name] == size
        ]
        for size in sorted(set(sizes.values()))
    }
    return {
        "admitted": len(waves_waited),
        "split": len(split),
        "refused": len(refused),
        "GPUs held, %": round(100 * statistics.mean(held_shares), 1),
        "waves waited and pods, by GPUs": {size: [sum(waits), len(waits)] for size, waits in by_size.items()},
        "started at once": [name for name, waited in waves_waited.items() if not waited],
    }


def _start_times(recorder: Recorder, names: list[str]) -> Json:
    """From creation to admission."""
    created_at: dict[str, float] = {}
    took: dict[str, float] = {}
    for seen_at, _, stored in recorder.events:
        name = stored["metadata"]["name"]
        created_at.setdefault(name, seen_at)
        if name in names and _stage(stored) == "admitted":
            took.setdefault(name, seen_at - created_at[name])
    return {"median": round(statistics.median(took.values()), 1), "worst": round(max(took.values()), 1)}


def measure(bed: Cluster, workers: list[Worker], run: Run) -> Json:
    with ExitStack() as stack:
        webhooks = None
        if run.way != "best-effort":
            flags = ["--alignment=required"] if run.way == "required" else []
            webhooks = stack.enter_context(Webhooks(bed, flags=flags))
        time.sleep(1)  # for the API server to see the configurations come or go
        recorder = stack.enter_context(closing(Recorder(bed.api, PODS)))
        figures = _play(bed, workers, run, webhooks)
        figures["seconds to start"] = _start_times(recorder, figures.pop("started at once"))
        if webhooks:
            lines = (json.loads(line) for one in webhooks.replicas for line in one.log_text().splitlines())
            figures["checks"] = Counter(line["result"] for line in lines if line["event"] == "binding")
    return figures


def _pack_gpus(bed: Cluster) -> None:
    resources = [{"name": "cpu", "weight": 1}, {"name": GPU, "weight": 10}]
    arguments = {"scoringStrategy": {"type": "MostAllocated", "resources": resources}}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(bed.admin_kubeconfig)},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": arguments}]}],
    }
    bed.commands["scheduler"].append(f"--config={bed.put('packing.yaml', config)}")
    bed.restart("scheduler")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--way", choices=WAYS, nargs="+", default=list(WAYS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--loads", type=float, nargs="+", default=[0.7, 1.25], help="above 1 for a backlog")
    parser.add_argument("--waves", type=int, default=6)
    parser.add_argument("--pack", action="store_true", help="score by MostAllocated, with a weight for GPUs")
    parser.add_argument("--outages", action="store_true", help="kill the replicas for every third wave")
    options = parser.parse_args()
    if reason := why_no_kubelet():
        sys.exit(reason)
    for policy in ("best-effort", "restricted"):
        ways = [way for way in options.way if (way == "restricted") == (policy == "restricted")]
        if not ways:
            continue
        with cluster_for_workers() as bed, ExitStack() as stack:
            if options.pack:
                _pack_gpus(bed)
            workers = start_workers(stack, [Worker(bed, at, topologyManagerPolicy=policy) for at in range(4)])
            for seed, load, way in product(options.seeds, options.loads, ways):
                run = Run(way, seed, load, options.waves, options.outages)
                print(
                    json.dumps({**run._asdict(), "pack": options.pack, **measure(bed, workers, run)}),
                    flush=True,
                )


if __name__ == "__main__":
    main()
