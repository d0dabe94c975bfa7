"""How busy do a node's GPUs stay under a backlog, and how many pods does kubelet refuse?

The node has two zones of four GPUs. Pods ask for 1, 2 or 4 GPUs, and run for 3 to 10 seconds.
"""

import argparse
import json
import random
import shlex
import sys
import time
from collections import Counter

from hack.bench.node import GPUS
from hack.testbed.api import PODS, Json
from hack.testbed.cluster import Cluster, why_no_kubelet
from hack.testbed.exporter import TOPO_UPDATER, Exporter
from hack.testbed.plugin import Plugin
from hack.testbed.pods import GPU, limits, pod
from hack.testbed.waiting import until, until_equal

_BACKLOG = 6
_PLUGIN = [{"name": "NodeResourceTopologyMatch"}]


def start_scheduler(bed: Cluster, program: str, cache: Json) -> None:
    """A second scheduler, named nrt."""
    profile = {
        "schedulerName": "nrt",
        "plugins": {point: {"enabled": _PLUGIN} for point in ("filter", "score", "reserve", "postBind")},
        "pluginConfig": [{**_PLUGIN[0], "args": cache}],
    }
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(bed.admin_kubeconfig)},
        "profiles": [profile],
    }
    bed.commands["nrt"] = [program, f"--config={bed.put('nrt.json', config)}", "--secure-port=0"]
    bed.start("nrt")


def run(bed: Cluster, scheduler: str, seconds: float, seed: int, init_seconds: int) -> Json:
    """A pod's GPUs count as busy from its admission until it has finished."""
    rng, outcomes, created, held, busy = random.Random(seed), Counter[str](), 0, 0, 0.0
    began = last = time.monotonic()
    while (now := time.monotonic()) - began < seconds:
        busy, last, held, waiting = busy + held * (now - last), now, 0, 0
        for one in bed.api.get(PODS)["items"]:
            phase, gpus = (
                one["status"]["phase"],
                int(one["spec"]["containers"][0]["resources"].get("limits", {}).get(GPU, 0)),
            )
            if phase in ("Succeeded", "Failed"):
                outcomes["finished" if phase == "Succeeded" else "refused"] += 1
                bed.api.delete(f"{PODS}/{one['metadata']['name']}", grace=0)
            elif "startTime" in one["status"]:
                held += gpus
            else:
                waiting += 1
        for _ in range(_BACKLOG - waiting):
            created += 1
            job = pod(
                f"job-{created}",
                limits(gpu=rng.choice([1, 2, 4])),
                init=[{}] * bool(init_seconds),
                script=f"sleep {rng.randint(3, 10)}",
            )
            for init in job["spec"]["initContainers"]:
                init["command"] = ["sleep", str(init_seconds)]
            bed.api.call(
                "POST", PODS, job | {"spec": job["spec"] | {"nodeName": "", "schedulerName": scheduler}}
            )
        time.sleep(0.25)
    return {"refused": 0, **outcomes, "GPUs busy": f"{busy / seconds / len(GPUS):.0%}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scheduler", help="a program with NodeResourceTopologyMatch; else the default scheduler"
    )
    parser.add_argument(
        "--resync", type=int, default=2, help="its cacheResyncPeriodSeconds; 0 for discardReservedNodes"
    )
    parser.add_argument("--flags", default="", help="for the daemon")
    parser.add_argument(
        "--init-seconds", type=int, default=0, help="how long each pod stays Pending, as for an image pull"
    )
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if reason := why_no_kubelet():
        sys.exit(reason)
    cached = {
        "cacheResyncPeriodSeconds": options.resync,
        "cache": {"informerMode": "Shared", "foreignPodsDetect": "OnlyExclusiveResources"},
    }
    with Cluster() as bed, Plugin(bed.kubelet_dir, GPU, GPUS):
        bed.install_crd()
        bed.install_rbac()
        bed.run_pod(pod("resident"))  # the scheduler's cache never catches up with a node that runs no pod
        with Exporter(bed.launcher, [TOPO_UPDATER, "run", *shlex.split(options.flags)], bed.as_in_a_pod()):
            until_equal(lambda: (bed.api.amounts(GPU), bed.api.allocatable(GPU)), ([4, 4], "8"))
            name = "nrt" if options.scheduler else "default-scheduler"
            if options.scheduler:
                start_scheduler(
                    bed, options.scheduler, cached if options.resync else {"discardReservedNodes": True}
                )
            first = pod("first")
            bed.api.call(
                "POST", PODS, first | {"spec": first["spec"] | {"nodeName": "", "schedulerName": name}}
            )
            until(lambda: bed.phase("first") == "Running", 120, 0.2, "the scheduler to bind a pod")
            result = run(bed, name, options.seconds, options.seed, options.init_seconds)
    print(json.dumps({**vars(options), **result}))


if __name__ == "__main__":
    main()
