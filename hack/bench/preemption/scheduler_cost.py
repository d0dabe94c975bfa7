"""The scheduler's CPU for one failed attempt of a pod with the term, with and without a label on each node.

The fleet is made up, and no webhook runs. Each node has two free GPUs. So a pod of four fails by the totals,
whatever the labels, and a pod of two fails by the labels alone. An attempt includes its search for victims.
"""

import argparse
import statistics
import time
from itertools import count

from hack.bench.probes import report
from hack.bench.webhook.fleet import PODS_PER_NODE, Fleet, realistic
from tests.testbed.api import PODS, Json
from tests.testbed.control_plane import ControlPlane
from tests.testbed.pods import limits, pod, unbound
from tests.testbed.processes import cpu_seconds
from tests.testbed.waiting import until

_LABEL = f"blocks.topo-updater.io/{'0' * 20}"
_TERM = {
    "topologyKey": "kubernetes.io/hostname",
    "labelSelector": {"matchExpressions": [{"key": _LABEL, "operator": "Exists"}]},
    "namespaceSelector": {},
    "namespaces": ["topo-updater-none"],
}
_RANKS = {"outranks nobody": "", "outranks all": "high"}
_NUMBERS = count()


def _cpu_once_calm(bed: ControlPlane) -> float:
    """The scheduler's CPU time so far, once it has next to nothing to do."""

    def reading() -> float:
        before = cpu_seconds(bed.processes["scheduler"])
        time.sleep(1)
        after = cpu_seconds(bed.processes["scheduler"])
        return after if after - before < 0.02 else 0

    return until(reading, 600, what="a calm scheduler")


def _waiting_pod(gpus: int, priority: str) -> Json:
    manifest = unbound(realistic(pod(f"waiting-{next(_NUMBERS)}", limits(4, gpus, "8Gi"))))
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_TERM]}}
    manifest["spec"] |= {"affinity": affinity, "priorityClassName": priority}
    return manifest


def _attempt_cost(bed: ControlPlane, manifest: Json) -> float:
    name = manifest["metadata"]["name"]
    before = _cpu_once_calm(bed)
    bed.api.call("POST", PODS, manifest)
    [condition] = until(lambda: bed.api.get(f"{PODS}/{name}")["status"]["conditions"], 600)
    assert condition.get("reason") == "Unschedulable", condition
    used = _cpu_once_calm(bed) - before
    has_preempted = "nominatedNodeName" in bed.api.get(f"{PODS}/{name}")["status"]
    assert has_preempted == bool(manifest["spec"]["priorityClassName"])
    bed.api.delete(f"{PODS}/{name}")
    lines = (bed.folder / "scheduler.log").read_text().splitlines()
    attempts = sum("Unable to schedule pod" in line and f'"default/{name}"' in line for line in lines)
    assert attempts == 1, f"the scheduler has tried {name} {attempts} times"
    return used


def _report_costs(bed: ControlPlane, title: str, gpus: int, runs: int) -> None:
    for rank, priority in _RANKS.items():
        costs = [1000 * _attempt_cost(bed, _waiting_pod(gpus, priority)) for _ in range(runs)]
        figures = (
            f"median {statistics.median(costs):.0f} ms, {min(costs):.0f} to {max(costs):.0f} ({runs} runs)"
        )
        report("", f"{title}, {gpus} GPUs, {rank}", figures)


def measure(nodes: int, runs: int) -> None:
    report("", "Nodes and pods", f"{nodes} and {nodes * PODS_PER_NODE}")
    bed = ControlPlane()
    bed.launcher.environment["GOGC"] = "100"  # as in a real cluster
    with bed:
        bed.install_crd()
        bed.kubectl("create", "priorityclass", "high", "--value=100")
        fleet = Fleet(bed, nodes)
        fleet.load()
        fleet.give_terms()
        flags = (f"--kubeconfig={bed.admin_kubeconfig}", "--leader-elect=false", "--secure-port=0", "-v=2")
        bed.commands["scheduler"] = ["kube-scheduler", *flags]
        bed.start("scheduler")
        first = bed.api.call("POST", PODS, unbound(realistic(pod("first"))))["metadata"]["name"]
        until(lambda: bed.api.get(f"{PODS}/{first}")["spec"].get("nodeName"), 600, what="the scheduler")
        _report_costs(bed, "no labels", 4, runs)
        fleet.label_one_pod_of_each_node(_LABEL)
        _report_costs(bed, "labels", 4, runs)
        _report_costs(bed, "labels", 2, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    measure(options.nodes, options.runs)


if __name__ == "__main__":
    main()
