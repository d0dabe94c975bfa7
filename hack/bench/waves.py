"""Bursts of uneven pods on several real kubelets: with nothing, slots, the webhook or another scheduler.

Each wave submits at once pods for the free GPUs and a quarter more. Once all is quiet, the pods that wait or
were refused are deleted, and half of the others end.

`--delays` times one-GPU pods that fill the empty nodes instead, and a pod that waits for room in a zone.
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
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tests.testbed.api import PODS, Json, Recorder
from tests.testbed.cluster import Cluster, why_no_kubelet
from tests.testbed.peers import NRT_SCHEDULER, nrt_cache, start_nrt_scheduler
from tests.testbed.pods import GPU, limits, on_host_network, parked, pod, slot_entry, unbound, with_slot
from tests.testbed.waiting import until
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers

WAYS = ("nothing", "slots", "webhook", "nrt")
_QUIET_SECONDS = 2.5
"""Longer than the scheduler's first two back-offs."""
_NRT_QUIET_SECONDS = 5
"""Its cache needs a few seconds more."""
UNEVEN = [(2, 1), (5, 1), (6, 2), (9, 2), (8, 3), (12, 4)]
_CPUS_BY_GPUS = {
    1: (0.5, 1.5, 2, 2.5, 3.2, 4, 4.5, 6.5),
    2: (2.5, 4, 5.5, 6, 7.5, 9.5),
    3: (6.5, 8, 10.5),
    4: (8.5, 12, 13.5),
}


class Mix(NamedTuple):
    pods: list[Json]
    policy: str = "single-numa-node"


def _plain(shapes: list[tuple[int, int]]) -> list[Json]:
    return [pod(f"c{cpus}-g{gpus}", limits(cpus, gpus)) for cpus, gpus in shapes]


MIXES = {
    "uneven": Mix(_plain(UNEVEN)),
    "sidecars": Mix(
        [
            pod("init-1", limits(2, 1), init=[limits(1)]),
            pod("side-1", limits(4, 1), sidecars=[limits("200m")]),
            pod("side-2", limits(5, 2), sidecars=[limits(1)]),
            pod("two-apps", limits(3, 1), limits(3, 1), init=[limits("500m")]),
            pod("both-3", limits(7, 3), init=[limits(4, 2)], sidecars=[limits(1)]),
        ]
    ),
    "restricted": Mix([*_plain(UNEVEN), pod("two-zones", limits(18, 6, "40Gi"))], "restricted"),
    # kubelet cannot refuse the first two, but they take GPUs that another pod was counting on.
    "unrefusable": Mix(
        [
            pod("g1", limits(gpu=1)),
            pod("g1-g1", limits(gpu=1), limits(gpu=1)),
            pod("g2", limits(gpu=2)),
            *_plain([(2, 1), (8, 3)]),
        ]
    ),
    # The runners of PyTorch's CI that fit one zone of a p5.48xlarge, scaled down to a Worker's zone.
    "pytorch": Mix([pod(f"g{gpus}", limits(3 * gpus, gpus, f"{7 * gpus}Gi")) for gpus in (1, 2, 4)]),
    "fractional": Mix(
        [
            pod(f"m{round(1000 * cpus)}-g{gpus}", limits(cpus, gpus, f"{round(2048 * cpus)}Mi"))
            for gpus, amounts in _CPUS_BY_GPUS.items()
            for cpus in amounts
        ]
    ),
}


@contextmanager
def cluster(policy: str, nodes: int, config: Json) -> Iterator[tuple[Cluster, list[Worker]]]:
    with cluster_for_workers() as bed, ExitStack() as stack:
        workers = [Worker(bed, number, topologyManagerPolicy=policy) for number in range(nodes)]
        for worker in start_workers(stack, workers, f"--config={bed.put('config.yaml', config)}"):
            worker.load_busybox()
            # Every real node has one. The cache of NodeResourceTopologyMatch never catches up without it.
            resident = on_host_network(pod(""))
            resident["spec"]["nodeName"] = worker.name
            metadata = {"name": worker.name, "namespace": "kube-system"}
            bed.api.call("POST", "/api/v1/namespaces/kube-system/pods", resident | {"metadata": metadata})
        yield bed, workers


def gpus_of(manifest: Json) -> int:
    return sum(int(app["resources"]["limits"].get(GPU, 0)) for app in manifest["spec"]["containers"])


def _stage(stored: Json) -> str:
    if stored["status"]["phase"] == "Failed":
        return "refused"
    if stored["status"].get("containerStatuses"):
        return "admitted"
    if stored["spec"].get("nodeName"):
        return "bound"
    reasons = [condition.get("reason") for condition in stored["status"].get("conditions", ())]
    return "unschedulable" if "Unschedulable" in reasons else "new"


def _stages(bed: Cluster) -> dict[str, str]:
    listed = bed.api.get(f"{PODS}?resourceVersion=0")["items"]
    return {stored["metadata"]["name"]: _stage(stored) for stored in listed}


def _submit(bed: Cluster, manifests: dict[str, Json]) -> None:
    named = [manifest | {"metadata": {"name": name}} for name, manifest in manifests.items()]
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda manifest: bed.api.call("POST", PODS, manifest), named))


def _wait_until_quiet(bed: Cluster, names: set[str], quiet_seconds: float) -> dict[str, str]:
    """Until every pod is admitted, refused or unschedulable, and that has not changed for a while."""
    stages, since = {}, time.monotonic()

    def is_quiet() -> bool:
        nonlocal stages, since
        if (current := _stages(bed)) != stages:
            stages, since = current, time.monotonic()
        is_decided = names <= stages.keys() and not {"new", "bound"} & set(stages.values())
        return is_decided and time.monotonic() - since > quiet_seconds

    until(is_quiet, 120, 0.25)
    return stages


def _admission_waits(recorder: Recorder) -> dict[str, float]:
    """By name, the seconds from a pod's creation until kubelet admitted it."""
    created_at: dict[str, float] = {}
    waits: dict[str, float] = {}
    for seen_at, _, stored in recorder.events:
        name = stored["metadata"]["name"]
        created_at.setdefault(name, seen_at)
        if _stage(stored) == "admitted":
            waits.setdefault(name, seen_at - created_at[name])
    return waits


def _by_size(sizes: dict[str, int], waits: dict[str, float]) -> Json:
    figures = {}
    for size in sorted(set(sizes.values())):
        names = [name for name, gpus in sizes.items() if gpus == size]
        admitted = sorted(waits[name] for name in names if name in waits)
        figures[size] = {"submitted": len(names), "admitted": len(admitted)}
        if admitted:
            figures[size]["median wait, s"] = round(statistics.median(admitted), 1)
            figures[size]["worst wait, s"] = round(admitted[-1], 1)
    return figures


def run_waves(
    bed: Cluster,
    shapes: list[Json],
    all_gpus: int,
    seed: int,
    waves: int,
    quiet_seconds: float = _QUIET_SECONDS,
) -> Json:
    """`shapes` are pods for a scheduler."""
    recorder = Recorder(bed.api, PODS)
    sizes: dict[str, int] = {}
    rng = random.Random(seed)
    running: dict[str, int] = {}
    counts = Counter[str]()
    held_shares = []
    admitted: set[str] = set()
    for wave in range(waves):
        submitted: dict[str, Json] = {}
        while sum(map(gpus_of, submitted.values())) < 1.25 * (all_gpus - sum(running.values())):
            shape = rng.choice(shapes)
            submitted[f"{shape['metadata']['name']}-{wave}-{len(submitted)}"] = shape
        _submit(bed, submitted)
        stages = _wait_until_quiet(bed, set(submitted), quiet_seconds)
        sizes |= {name: gpus_of(shape) for name, shape in submitted.items()}
        counts.update(stages[name] for name in submitted)
        running |= {name: gpus_of(shape) for name, shape in submitted.items() if stages[name] == "admitted"}
        admitted.update(running)
        held_shares.append(sum(running.values()) / all_gpus)
        if leftovers := stages.keys() - running.keys():
            bed.remove_pods(*leftovers)
        ending = rng.sample(sorted(running), len(running) // 2)
        bed.remove_pods(*ending)
        running = {name: gpus for name, gpus in running.items() if name not in ending}
    bed.remove_pods()
    recorder.close()
    waits = {name: wait for name, wait in _admission_waits(recorder).items() if name in admitted}
    return {
        "bound": counts["admitted"] + counts["refused"],
        "refused": counts["refused"],
        "GPUs held, %": round(100 * statistics.mean(held_shares), 1),
        "by GPUs": _by_size(sizes, waits),
    }


def time_to_fill(bed: Cluster, manifest: Json, count: int) -> float:
    """The seconds until kubelet has admitted so many pods that were created at once."""
    began = time.monotonic()
    _submit(bed, {f"fill-{number}": parked(unbound(manifest)) for number in range(count)})
    until(lambda: list(_stages(bed).values()) == ["admitted"] * count, 120, 0.1)
    took = time.monotonic() - began
    bed.remove_pods()
    return round(took, 2)


def time_to_wake(bed: Cluster, workers: list[Worker], rounds: int) -> Json:
    """From the deletion of a pod until kubelet admits the one that waited. The zones take turns."""

    def place(worker: Worker, name: str) -> None:
        manifest = parked(pod(name, limits(gpu=3)))
        manifest["spec"]["nodeName"] = worker.name
        assert bed.verdict(manifest) == "admitted"

    for worker in workers:
        for zone in (0, 1):
            place(worker, f"{worker.name}-{zone}")
    delays = []
    for number in range(rounds):
        _submit(bed, {"waiting": parked(unbound(pod("", limits(gpu=2))))})
        until(lambda: _stages(bed)["waiting"] == "unschedulable")
        ending = f"{workers[0].name}-{number % 2}"
        began = time.monotonic()
        bed.api.delete(f"{PODS}/{ending}")
        until(lambda: _stages(bed)["waiting"] == "admitted")
        delays.append(time.monotonic() - began)
        bed.remove_pods("waiting", ending)
        place(workers[0], ending)
    bed.remove_pods()
    return {"median": round(statistics.median(delays), 2), "worst": round(max(delays), 2)}


def _webhook_figures(webhooks: Webhooks) -> Json:
    lines = [json.loads(line) for replica in webhooks.replicas for line in replica.log_text().splitlines()]
    checks = [line for line in lines if line["event"] == "binding"]
    holds = sorted(line["held"] for line in checks)
    return {
        "checks": Counter(line["result"] for line in checks),
        "unknown": Counter(line["detail"] for line in checks if line["result"] == "unknown"),
        "checks by replica": [replica.log_text().count('"binding"') for replica in webhooks.replicas],
        "hold, s": {
            "median": statistics.median(holds),
            "p90": holds[len(holds) * 9 // 10],
            "worst": holds[-1],
        },
        "label writes": webhooks.metric("label_writes_total"),
    }


def _run_way(bed: Cluster, way: str, shapes: list[Json], options: argparse.Namespace) -> Json:
    scheduler = "default-scheduler"
    quiet_seconds = _QUIET_SECONDS
    if way == "nrt":
        start_nrt_scheduler(bed, options.nrt_scheduler, nrt_cache(options.resync))
        scheduler = NRT_SCHEDULER
        quiet_seconds = _NRT_QUIET_SECONDS
    prepare = parked if options.parked else on_host_network
    manifests = [prepare(unbound(shape, scheduler)) for shape in shapes]
    return run_waves(bed, manifests, 8 * options.nodes, options.seed, options.waves, quiet_seconds)


def measure(mix_name: str, ways: list[str], options: argparse.Namespace) -> None:
    """`ways` share a cluster, so they must all be with slots or all without."""
    mix = MIXES[mix_name]
    shapes = mix.pods
    config = {}
    if ways == ["slots"]:
        slots = [f"example.com/{shape['metadata']['name']}" for shape in shapes]
        config = {"mock": {"resources": list(map(slot_entry, slots, shapes))}}
        shapes = list(map(with_slot, shapes, slots))
    with cluster(mix.policy, options.nodes, config) as (bed, workers):
        for way in ways:
            with ExitStack() as stack:
                webhooks = stack.enter_context(Webhooks(bed)) if way == "webhook" else None
                if options.delays:
                    fillers = {"plain": pod("", limits(gpu=1)), "guaranteed": pod("", limits(2, 1))}
                    figures = {
                        f"seconds, {kind}": [time_to_fill(bed, filler, 8 * len(workers)) for _ in range(3)]
                        for kind, filler in fillers.items()
                    }
                else:
                    figures = _run_way(bed, way, shapes, options)
                if webhooks:
                    figures |= _webhook_figures(webhooks)
                if webhooks and options.delays:
                    figures["seconds to wake"] = time_to_wake(bed, workers, rounds=10)
                print(json.dumps({"mix": mix_name, "way": way, **figures}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mix", choices=MIXES, nargs="+", default=list(MIXES))
    parser.add_argument("--way", choices=WAYS, nargs="+", default=["nothing", "slots", "webhook"])
    parser.add_argument("--nrt-scheduler", help="for the way nrt, a program with NodeResourceTopologyMatch")
    parser.add_argument(
        "--resync", type=int, default=1, help="its cacheResyncPeriodSeconds; 0 for discardReservedNodes"
    )
    parser.add_argument("--nodes", type=int, default=4)
    parser.add_argument("--waves", type=int, default=12, help="for each mix and way")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--parked", action="store_true", help="start no container, which saves most of the CPU"
    )
    parser.add_argument("--delays", action="store_true", help="time pods, in place of the waves")
    options = parser.parse_args()
    if "nrt" in options.way and not options.nrt_scheduler:
        parser.error("the way nrt needs --nrt-scheduler")
    if reason := why_no_kubelet():
        sys.exit(reason)
    for mix_name in ["uneven"] if options.delays else options.mix:
        if without_slots := [way for way in options.way if way != "slots"]:
            measure(mix_name, without_slots, options)
        if "slots" in options.way and not options.delays:
            measure(mix_name, ["slots"], options)


if __name__ == "__main__":
    main()
