"""Waves of uneven pods on four real kubelets. It prints a line of JSON for each run."""

import argparse
import json
import sys
from contextlib import ExitStack
from itertools import product

from hack.bench.alignment.shapes import DEVICES_PER_NODE, NIC
from hack.bench.alignment.waves import Run, measure
from tests.testbed.cluster import Cluster, why_no_kubelet
from tests.testbed.plugin import Plugin
from tests.testbed.pods import GPU
from tests.testbed.waiting import until
from tests.testbed.worker import Worker, cluster_for_workers, start_workers

WAYS_BY_POLICY = {
    "none": ("none",),
    "best-effort": ("best-effort", "preferred", "required"),
    "restricted": ("restricted",),
}
WAYS = [way for ways in WAYS_BY_POLICY.values() for way in ways]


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


def _start_nodes(stack: ExitStack, bed: Cluster, zones: int, **kubelet: str) -> list[Worker]:
    per_zone = DEVICES_PER_NODE // zones
    workers = start_workers(stack, [Worker(bed, at, zones, per_zone, **kubelet) for at in range(4)])
    nics = {f"nic-{index}": [index // per_zone] for index in range(DEVICES_PER_NODE)}
    for worker in workers:
        stack.enter_context(Plugin(worker.kubelet_dir, NIC, nics))
    for worker in workers:
        until(lambda worker=worker: worker.node()["status"]["allocatable"][NIC] == str(len(nics)))
    return workers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--way", choices=WAYS, nargs="+", default=WAYS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--loads", type=float, nargs="+", default=[0.7, 1.25], help="above 1 for a backlog")
    parser.add_argument("--waves", type=int, default=6)
    parser.add_argument("--zones", type=int, choices=(2, 4), default=2)
    parser.add_argument("--memory-manager", choices=("None", "Static"), default="None")
    parser.add_argument("--pack", action="store_true", help="score by MostAllocated, with a weight for GPUs")
    parser.add_argument("--outage", choices=("replicas", "daemons"), help="kill these for every third wave")
    options = parser.parse_args()
    if reason := why_no_kubelet():
        sys.exit(reason)
    setting = {"pack": options.pack, "zones": options.zones, "memory manager": options.memory_manager}
    for policy, its_ways in WAYS_BY_POLICY.items():
        ways = [way for way in options.way if way in its_ways]
        if not ways:
            continue
        with cluster_for_workers() as bed, ExitStack() as stack:
            if options.pack:
                _pack_gpus(bed)
            policies = {"topologyManagerPolicy": policy, "memoryManagerPolicy": options.memory_manager}
            workers = _start_nodes(stack, bed, options.zones, **policies)
            for seed, load, way in product(options.seeds, options.loads, ways):
                run = Run(way, seed, load, options.waves, options.outage)
                print(json.dumps({**run._asdict(), **setting, **measure(bed, workers, run)}), flush=True)


if __name__ == "__main__":
    main()
