"""`kubectl topo` on a real API server with 5,000 Nodes, their objects, and their daemons' pods.

The nodes then get the policy `none` and 100,000 pods in all, for `plan`.
"""

import argparse
import json
import os
import random
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from hack.bench.controller import large_node
from hack.bench.plan_cluster import add_workload, load_node
from hack.bench.probes import report
from hack.bench.slot_speed import empty_node, with_pods
from hack.bench.webhook.fleet import SHAPES, Fleet
from tests.testbed.api import NRTS, PODS
from tests.testbed.control_plane import ControlPlane
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.karpenter import NODES
from tests.testbed.pods import GPU, deployment, limits, pod, unbound
from topo_updater.fleet.reader import MAX_PODS_READ
from topo_updater.nrt.build import build_nrt
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.rules import Rules

_KUBECTL_TOPO = TOPO_UPDATER.with_name("kubectl-topo")
_WORKLOADS = 2000


def _add_node(bed: ControlPlane, zones: int, number: int) -> None:
    node, rng = large_node(number), random.Random(number)
    name, (snapshot, pods) = (
        node["metadata"]["name"],
        with_pods(empty_node("single-numa-node", zones), rng, zones),
    )
    listed = tuple(replace(one, requests=pods[one.key].requests) for one in snapshot.pods)
    snapshot = replace(snapshot, node_name=name, pods=listed)
    amounts = {key: str(amount) for key, amount in snapshot.node_allocatable.items()} | {
        "cpu": f"{snapshot.node_millicpus}m"
    }
    node["status"] |= {"capacity": amounts, "allocatable": amounts, "nodeInfo": {"kubeletVersion": "v1.34.3"}}
    bed.api.call("POST", NODES, node)
    bed.api.call("POST", NRTS, build_nrt(snapshot, compute_usage(snapshot, Rules()), Rules()))
    daemon = pod(f"daemon-{number}")
    daemon["metadata"]["labels"], daemon["spec"]["nodeName"] = (
        {"app.kubernetes.io/name": "topo-updater"},
        name,
    )
    bed.api.call("POST", PODS, daemon)
    status = {
        "phase": "Running",
        "containerStatuses": [{"name": "app-0", "ready": True, "state": {"running": {}}}],
    }
    bed.api.call("PATCH", f"{PODS}/daemon-{number}/status", {"status": status})


def _run(bed: ControlPlane, program: Path, words: Sequence[str | Path]) -> tuple[int, str, str]:
    """The exit status, the output, and what the command has cost."""
    output = bed.folder / "output"
    began = time.monotonic()
    with output.open("w") as file:
        command = [program, *words, f"--kubeconfig={bed.admin_kubeconfig}"]
        _, status, used = os.wait4(bed.launcher.popen(command, stdout=file).pid, 0)
    took = time.monotonic() - began
    cost = f"{took:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss / 1024:.0f} MiB"
    return os.waitstatus_to_exitcode(status), output.read_text(), cost


def measure(bed: ControlPlane, programs: Mapping[str, Path], *, with_refused_pod: bool) -> None:
    fitting = unbound(pod("p", limits(12, 2, "32Gi")))
    files = {"a pod": fitting, "a Deployment": deployment(fitting, 100)}
    if with_refused_pod:
        files["a refused pod"] = unbound(pod("p", limits(12, 4)))
    commands = {"nodes": ["nodes"]}
    commands |= {f"explain, {what}": ["explain", bed.put(f"{what}.json", one)] for what, one in files.items()}
    commands |= {f"{title}, -o json": [*words, "-ojson"] for title, words in commands.items()}
    for title, words in commands.items():
        for who, program in programs.items():
            status, text, cost = _run(bed, program, words)
            assert status == ("refused" in title), text[:2000]
            assert "stale:" not in text and (GPU in text or json.loads(text)), text[:2000]
            report(who, title, cost)


def measure_plan(bed: ControlPlane, nodes: int, pods: int) -> None:
    status, text, cost = _run(bed, _KUBECTL_TOPO, ["plan", "-ojson"])
    plan = json.loads(text)
    assert (status, plan["nodes"], plan["pods"], plan["unknown"]) == (0, nodes, pods, [])
    assert {row["kind"] for row in (*plan["neverFit"], *plan["split"])} == {"Deployment"}
    report("", "plan, -o json", f"{cost}; {len(plan['neverFit'])} never fit, {len(plan['split'])} are split")
    status, text, cost = _run(bed, _KUBECTL_TOPO, ["plan"])
    assert status == 0 and "no empty node would admit" in text, text[:2000]
    report("", "plan", cost)
    status, text, cost = _run(bed, _KUBECTL_TOPO, ["nodes", "--all-pods", "-ojson"])
    assert status == 0 and json.loads(text)["strandedDevices"], text[:2000]
    report("", "nodes --all-pods, -o json", cost)


def measure_waiting(bed: ControlPlane, nodes: int) -> None:
    """Each zone has one free GPU, and pods of twenty shapes wait for two."""
    fleet = Fleet(bed, nodes)
    fleet.make_pods_movable()
    fleet.load()
    for number, amounts in enumerate(SHAPES[2]):
        bed.api.call("POST", PODS, unbound(pod(f"pair-{number}", amounts)))
    _, text, cost = _run(bed, _KUBECTL_TOPO, ["nodes"])
    assert f"Idle because of zones: {2 * len(SHAPES[2])} " in text, text[-2000:]
    report("", "nodes, with pods that wait", cost)
    _, text, cost = _run(bed, _KUBECTL_TOPO, ["explain", "pod/pair-0"])
    assert "move 1 pod of" in text, text[-2000:]
    report("", "explain, with the pods to move", cost)
    _, text, cost = _run(bed, _KUBECTL_TOPO, ["doctor"])
    assert f"{nodes} with single-numa-node" in text, text[-2000:]
    report("", "doctor", cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--zones", type=int, default=2)
    parser.add_argument("--pods-per-node", type=int, default=20, help="for `plan`; 0 leaves that out")
    parser.add_argument("--base", type=Path, help="another build's kubectl-topo, to measure beside this one")
    parser.add_argument("--waiting", action="store_true", help="it only times a fleet on which pods wait")
    options = parser.parse_args()
    programs = {"base": options.base, "this": _KUBECTL_TOPO} if options.base else {"": _KUBECTL_TOPO}
    bed = ControlPlane()
    bed.launcher.environment["GOGC"] = "100"  # the API server keeps every pod in memory
    with bed, ThreadPoolExecutor(4) as threads:
        bed.install_crd()
        if options.waiting:
            measure_waiting(bed, options.nodes)
            return
        list(threads.map(partial(_add_node, bed, options.zones), range(options.nodes)))
        if options.nodes > MAX_PODS_READ:  # or else the pods are read, and show these objects as stale
            measure(bed, programs, with_refused_pod=True)
        if not options.pods_per_node:
            return
        workloads = list(threads.map(partial(add_workload, bed), range(_WORKLOADS)))
        load = partial(load_node, bed, workloads, options.pods_per_node - 1, options.zones)
        list(threads.map(load, range(options.nodes)))
        pods = options.nodes * options.pods_per_node
        report("", f"With the policy none and {pods} pods", "")
        measure_plan(bed, options.nodes, pods)
        measure(bed, programs, with_refused_pod=False)


if __name__ == "__main__":
    main()
