"""Does `explain` agree with the real kubelet, on the verdict, its reason, the zones and the very CPUs?

It asks on the node, from the objects and the pods, and from the objects alone as in a large cluster.
"""

import argparse
import json
import multiprocessing
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from hack.bench.rare_events import RareChurn
from tests.testbed import toolchain
from tests.testbed.api import Json
from tests.testbed.cluster import Cluster, why_no_kubelet
from tests.testbed.control_plane import NAMESPACE
from tests.testbed.dra_driver import DraDriver
from tests.testbed.exporter import TOPO_UPDATER, Exporter
from tests.testbed.waiting import until
from topo_updater.parsing.cpuset import format_cpu_list
from topo_updater.topology.fingerprint import numa_bound_zones
from topo_updater.topology.usage import zone_name

# Zones, policy, scope, and then policy options and other words that `cluster_of` knows.
SET_UPS = (
    "2 single-numa-node container dra",
    "2 single-numa-node pod",
    "2 restricted container",
    "2 best-effort pod",
    "2 none container",
    "4 single-numa-node container strict-cpu-reservation",
    "4 restricted pod dra",
    "4 best-effort container",
    "2 single-numa-node container full-pcpus-only split-cores",
    "2 none pod full-pcpus-only split-cores",
    "4 restricted pod full-pcpus-only",
    "4 best-effort container full-pcpus-only split-cores distribute-cpus-across-numa",
    "2 restricted container align-by-socket",
    "4 restricted container align-by-socket",
    "4 best-effort pod align-by-socket",
    "4 restricted container prefer-closest-numa-nodes",
    "4 best-effort pod prefer-closest-numa-nodes",
    "4 restricted container distribute-cpus-across-numa",
    "2 best-effort container distribute-cpus-across-cores",
    "2 best-effort container prefer-align-cpus-by-uncorecache",
)
_PROBES_PER_EVENT = 3
# The command in a process that has its imports behind it, since they would take most of a run.
_EXPLAIN_EACH = """
import os, sys, topo_updater.cli.explain, topo_updater.dump.inspection
from topo_updater.cli.main import main
for line in sys.stdin:
    if not os.fork():
        main(["explain", "-ojson", *line.split()])
        sys.stdout.flush()
        os._exit(0)
    os.wait()
    print("end", flush=True)
"""


def cluster_of(set_up: str, version: str = toolchain.DEFAULT_VERSION, **gates: bool) -> Cluster:
    """A machine of 32 CPUs. `split-cores` reserves one thread each of two cores."""
    zones, policy, scope, *words = set_up.split()
    options = dict.fromkeys((word for word in words if word not in ("dra", "split-cores")), "true")
    closest = {name: options.pop(name) for name in ["prefer-closest-numa-nodes"] if name in options}
    more: dict[str, Any] = {"reservedSystemCPUs": "0,9"} if "split-cores" in words else {}
    return Cluster(
        version,
        int(zones),
        16 // int(zones),
        zones_per_socket=2 if zones == "4" or "align-by-socket" in options else 1,
        cores_per_l3=4 if zones == "2" else 0,
        topologyManagerPolicy=policy,
        topologyManagerScope=scope,
        cpuManagerPolicyOptions=options,
        topologyManagerPolicyOptions=closest,
        featureGates={"CPUManagerPolicyAlphaOptions": True, **gates},
        **more,
    )


def run(
    set_up: str, pods: int, seed: int, version: str = toolchain.DEFAULT_VERSION, **gates: bool
) -> Counter[str]:
    """Draws `pods` pods on a cluster of its own. None is drawn again."""
    outcomes: Counter[str] = Counter()
    with ExitStack() as stack:
        bed, rng = stack.enter_context(cluster_of(set_up, version, **gates)), random.Random(seed)
        bed.install_crd()
        bed.install_rbac()
        env, sources = bed.as_in_a_pod(), _sources(bed)
        daemon = stack.enter_context(Exporter(bed.launcher, [TOPO_UPDATER, "run"], env))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        explain = stack.enter_context(bed.launcher.popen([sys.executable, "-c", _EXPLAIN_EACH], env, **pipes))
        devices = {f"gpu-{index}": index % bed.zones for index in range(4)}
        driver = stack.enter_context(DraDriver(bed, devices)) if "dra" in set_up.split() else None
        churn = stack.enter_context(RareChurn(bed, rng, driver))
        churn.start_plugins()
        until(daemon.is_ready)
        for number in range(pods):
            if number % _PROBES_PER_EVENT == 0:
                outcomes[f"event {churn.step()}"] += 1
            probe = churn.pods.draw("probe")
            if driver and rng.random() < 0.08:
                probe["spec"] |= {"nodeName": probe["spec"]["nodeName"], **driver.claiming(probe)["spec"]}
            if rng.random() < 0.05:
                probe["spec"]["priorityClassName"] = "system-cluster-critical"
            churn.settle()
            if gates and "resources" in probe["spec"]:  # its devices are checked against the Node, which lags
                until(
                    lambda: all(
                        bed.api.allocatable(one.resource) == str(one.healthy) for one in churn.plugins
                    )
                )
            until(daemon.is_ready)
            answers = {}
            for source, flags in sources.items():
                print(bed.put("probe.json", probe), flags, file=explain.stdin, flush=True)
                report = json.loads("".join(iter(explain.stdout.readline, "end\n")))
                (answers[source],) = (report["nodes"][0] if flags else report)["pods"]
            outcomes.update(["pods", *_compare(bed, env, probe, answers)])
    return outcomes


def _sources(bed: Cluster) -> dict[str, str]:
    """The flags for each, by the prefix of its outcomes."""
    bed.kubectl("create", "serviceaccount", "viewer", "-n", NAMESPACE)
    bed.kubectl("create", "clusterrole", "viewer", "--verb=list", "--resource=nodes,noderesourcetopologies")
    bed.kubectl(
        "create",
        "clusterrolebinding",
        "viewer",
        "--clusterrole=viewer",
        f"--serviceaccount={NAMESPACE}:viewer",
    )
    return {
        "": "",
        "objects and pods: ": f"--all-nodes --kubeconfig={bed.admin_kubeconfig}",
        "objects alone: ": f"--all-nodes --kubeconfig={bed.kubeconfig('viewer', bed.token('viewer'))}",
    }


def _compare(bed: Cluster, env: dict[str, str], probe: Json, answers: dict[str, Json]) -> list[str]:
    has_claims = ", has claims" * ("resourceClaims" in probe["spec"])
    verdict, outcomes = "unknown" if has_claims else bed.verdict(probe), []
    for source, said in answers.items():
        if said["verdict"] == "unknown":
            print(f"{source}unknown: {said['cause']}", file=sys.stderr)
            outcomes.append(f"{source}unknown{has_claims}")
            continue
        verdict = bed.verdict(probe) if verdict == "unknown" else verdict
        if (misplaced := _misplaced(bed, said)) or verdict != (said["reason"] or "admitted"):
            snapshot = bed.launcher.run(TOPO_UPDATER, "dump", "--save=-", env=env).stdout
            details = f"{json.dumps(said)}\n{json.dumps(probe)}\n{snapshot}"
            print(f"{source}wrong: kubelet says {verdict} {misplaced}\n{details}", file=sys.stderr)
            outcomes.append("wrong")
        else:
            outcomes.append(f"{source}right" if source else verdict)
    bed.remove_pod(probe["metadata"]["name"])
    return outcomes


def _misplaced(bed: Cluster, said: Json) -> list[str]:
    predicted, listed = {one["name"]: one for one in said["containers"]}, bed.listed_pods().get(said["name"])
    faults = []
    for container in listed.containers if listed and predicted else ():
        cpus, expected = container.resources.cpus, predicted[container.name]
        zones = {zone for place in numa_bound_zones(container.resources) for zone in place}
        names = {zone_name(zone) for zone in zones | {cpu // bed.cores % bed.zones for cpu in cpus}}
        is_inside = any(not option or names <= set(option) for option in expected["zones"])
        if not is_inside or expected["cpus"] not in ("", format_cpu_list(cpus)):
            faults.append(f"{container.name} has the CPUs {format_cpu_list(cpus)}, and is on {sorted(names)}")
    return faults


def _run_one(options: argparse.Namespace, number: int) -> Counter[str]:
    gates = {"PodLevelResourceManagers": True} if options.pod_level_managers else {}
    outcomes = run(SET_UPS[number], options.pods, options.seed * 100 + number, options.version, **gates)
    print(
        json.dumps({"set-up": SET_UPS[number], **{k: n for k, n in outcomes.items() if "event" not in k}}),
        flush=True,
    )
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=50, help="per set-up")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", type=int, nargs="+", default=[*range(len(SET_UPS))], help="set-ups, from 0")
    parser.add_argument("--jobs", type=int, default=4, help="clusters at a time")
    parser.add_argument("--version", choices=toolchain.KUBERNETES, default=toolchain.DEFAULT_VERSION)
    parser.add_argument("--pod-level-managers", action="store_true", help="needs kubelet 1.36 or newer")
    options = parser.parse_args()
    if reason := why_no_kubelet():
        sys.exit(reason)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        total = sum(pool.map(partial(_run_one, options), options.only), Counter())
    print(json.dumps({"seed": options.seed, "wrong": 0, **dict(sorted(total.items()))}))
    return int(bool(total["wrong"]))


if __name__ == "__main__":
    sys.exit(main())
