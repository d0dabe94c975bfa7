"""One run of waves.

Each wave submits pods until a share of all GPUs is asked for. Once all is quiet, half of the running pods
end. Waiting pods stay, so large ones can be passed over.
"""

import json
import math
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from hack.bench.alignment.records import Grant, grants_by_uid, is_split
from hack.bench.alignment.shapes import DEVICES_PER_NODE, random_shape
from hack.bench.alignment.timeline import Life, lives, spread, stage, why_split
from hack.bench.waves import gpus_of
from tests.support.cluster import events
from tests.testbed.api import PODS, Json, Recorder
from tests.testbed.cluster import Cluster
from tests.testbed.exporter import Exporter
from tests.testbed.pods import parked, unbound
from tests.testbed.waiting import until
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker

_QUIET_SECONDS = 2.5
"""Longer than the scheduler's first two back-offs."""


class Run(NamedTuple):
    way: str
    seed: int
    load: float
    """The share of all GPUs that the running and the waiting pods ask for at the start of a wave."""
    waves: int
    outage: str | None
    """Whether the `replicas` or the `daemons` are dead in every third wave."""


@dataclass
class _Tally:
    """The pods go by their names, except in `grants`."""

    gpus: dict[str, int] = field(default_factory=dict)
    submitted_in: dict[str, int] = field(default_factory=dict)
    admitted_in: dict[str, int] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)
    """kubelet's messages."""
    held_shares: list[float] = field(default_factory=list)
    grants: dict[str, list[Grant]] = field(default_factory=dict)


def measure(bed: Cluster, workers: list[Worker], run: Run) -> Json:
    bed.api.delete("/api/v1/namespaces/default/events")
    with ExitStack() as stack:
        replicas: Sequence[Exporter] = ()
        if run.way not in ("none", "best-effort"):
            flags = ["--alignment=required"] if run.way == "required" else []
            replicas = stack.enter_context(Webhooks(bed, flags=flags)).replicas
        time.sleep(1)  # for the API server to see the configurations come or go
        recorder = stack.enter_context(closing(Recorder(bed.api, PODS)))
        failing = {"replicas": replicas, "daemons": [worker.daemon for worker in workers], None: ()}
        tally = _play(bed, workers, run, failing[run.outage])
        figures = _figures(tally, lives(recorder, tally.grants), workers, run)
        lines = (json.loads(line) for replica in replicas for line in replica.log_text().splitlines())
        figures["checks"] = Counter(line["result"] for line in lines if line["event"] == "binding")
    obstacles = (
        message.partition("all the same, since ")[2].partition(".")[0] for message in events(bed, "RunsSplit")
    )
    return figures | {"causes in the Events": Counter(obstacles)}


def _play(bed: Cluster, workers: list[Worker], run: Run, failing: Sequence[Exporter]) -> _Tally:
    # With one generator for each, every way gets the same pods in the same order.
    shapes_rng, endings_rng = random.Random(run.seed), random.Random(-run.seed)
    all_gpus = DEVICES_PER_NODE * len(workers)
    tally = _Tally()
    live: set[str] = set()
    ending: list[str] = []
    for wave in range(run.waves):
        with _outage(failing if wave % 3 == 1 else ()):
            if ending:
                bed.remove_pods(*ending)
            new: dict[str, Json] = {}
            while sum(tally.gpus[name] for name in live) < run.load * all_gpus:
                shape = random_shape(shapes_rng, workers[0].zones)
                name = f"pod-{len(tally.gpus)}"
                new[name] = parked(unbound(shape)) | {"metadata": {"name": name}}
                tally.gpus[name] = gpus_of(shape)
                tally.submitted_in[name] = wave
                live.add(name)
            for manifest in new.values():
                bed.api.call("POST", PODS, manifest)
            stages = _wait_until_quiet(bed, set(new))
        running = sorted(name for name in live if stages[name] == "admitted")
        tally.admitted_in = dict.fromkeys(running, wave) | tally.admitted_in
        tally.held_shares.append(sum(tally.gpus[name] for name in running) / all_gpus)
        for worker in workers:  # kubelet drops an ended pod's entries one manager after the other
            tally.grants = until(lambda worker=worker: [grants_by_uid(worker)])[0] | tally.grants
        failed = [name for name in live if stages[name] == "refused"]
        tally.refusals += [bed.api.get(f"{PODS}/{name}")["status"]["message"] for name in failed]
        ending = [*failed, *endings_rng.sample(running, (len(running) + 1) // 2)]
        live.difference_update(ending)
    bed.api.delete(f"{PODS}?fieldSelector=spec.nodeName=")
    bed.remove_pods()
    return tally


def _wait_until_quiet(bed: Cluster, names: set[str]) -> dict[str, str]:
    """A pod without the term stays denied for as long as it has no room, so that ends a wait too."""
    stages: dict[str, str] = {}
    since = time.monotonic()

    def is_quiet() -> bool:
        nonlocal stages, since
        listed = bed.api.get(f"{PODS}?resourceVersion=0")["items"]
        if (current := {stored["metadata"]["name"]: stage(stored) for stored in listed}) != stages:
            stages, since = current, time.monotonic()
        patience = 12 if "undecided" in stages.values() else _QUIET_SECONDS
        return names <= stages.keys() and time.monotonic() - since > patience

    until(is_quiet, 180, 0.25)
    return stages


@contextmanager
def _outage(processes: Sequence[Exporter]) -> Iterator[None]:
    for process in processes:
        process.kill()
    yield
    for process in processes:
        process.start()
    for process in processes:
        until(process.is_ready)


def _figures(tally: _Tally, pods: dict[str, Life], workers: list[Worker], run: Run) -> Json:
    zones = workers[0].zones
    admitted = [pods[name] for name in tally.admitted_in]
    assert all(pod.grants for pod in admitted), "kubelet has no record of an admitted pod"
    split = [pod for pod in admitted if is_split(pod.grants, zones)]
    nodes = [worker.name for worker in workers]
    waves_waited = {
        name: tally.admitted_in.get(name, run.waves) - wave for name, wave in tally.submitted_in.items()
    }
    by_size = {
        size: [waves_waited[name] for name, gpus in tally.gpus.items() if gpus == size]
        for size in sorted(set(tally.gpus.values()))
    }
    at_once = [pod for pod in admitted if not waves_waited[pod.name]]
    steered = [pod for pod in pods.values() if pod.steered < math.inf]
    return {
        "admitted": len(admitted),
        "split": len(split),
        "refused": len(tally.refusals),
        "refusals": Counter(tally.refusals),
        "GPUs held, %": round(100 * statistics.mean(tally.held_shares), 1),
        "waves waited and pods, by GPUs": {size: [sum(waits), len(waits)] for size, waits in by_size.items()},
        "seconds to start": spread([pod.admitted - pod.created for pod in at_once]),
        "seconds lost by steering": spread([min(pod.bound, pod.gone) - pod.steered for pod in steered]),
        "when it was split": Counter(why_split(pod, admitted, nodes, zones) for pod in split),
    }
