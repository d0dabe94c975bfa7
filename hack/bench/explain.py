"""Does `explain` agree with the real kubelet, on the verdict, its reason and the zones?"""

import argparse
import json
import random
import sys
from collections import Counter
from contextlib import closing
from itertools import product
from typing import get_args

from hack import toolchain
from hack.bench.workload import Churn
from hack.testbed.api import PODS, Json
from hack.testbed.cluster import Cluster, why_no_kubelet
from hack.testbed.exporter import TOPO_UPDATER, Exporter
from hack.testbed.waiting import until
from topo_updater.kubelet.pod_resources import PodResourcesClient
from topo_updater.runtime import Clock
from topo_updater.topology.fingerprint import numa_bound_zones
from topo_updater.topology.snapshot import Policy, Scope
from topo_updater.topology.usage import zone_name


def run(bed: Cluster, pods: int, seed: int) -> Counter[str]:
    """Under kubelet's present policy, until `pods` verdicts have been compared."""
    outcomes: Counter[str] = Counter()
    env = bed.as_in_a_pod(bed.tokens["admin"])
    with Churn(bed, random.Random(seed), wide=True) as churn:
        churn.start_plugins()
        while outcomes["compared"] < pods:
            churn.step()
            # kubelet frees an init container's memory when it ends, which must not fall between the verdicts.
            until(
                lambda: all(one["status"]["phase"] != "Pending" for one in bed.api.get(PODS)["items"]),
                120,
                0.1,
            )
            probe = churn.pods.draw("probe")
            result = bed.launcher.run(
                TOPO_UPDATER, "explain", "-ojson", "-", stdin=json.dumps(probe), env=env, check=False
            )
            (said,) = json.loads(result.stdout)["pods"]
            if said["verdict"] == "unknown":
                outcomes["cannot tell"] += 1
                continue
            verdict = bed.verdict(probe)
            agrees = verdict == (said["reason"] or "admitted") and _zones_agree(bed, said)
            outcomes.update(["compared", verdict if agrees else "wrong"])
            if not agrees:
                print(f"kubelet: {verdict}\n{json.dumps(said)}\n{json.dumps(probe)}", file=sys.stderr)
                print(bed.launcher.run(TOPO_UPDATER, "dump", "--save=-", env=env).stdout, file=sys.stderr)
            bed.remove_pod(said["name"])
        bed.remove_pods()
    return outcomes


def _zones_agree(bed: Cluster, said: Json) -> bool:
    with closing(
        PodResourcesClient([bed.kubelet_dir / "pod-resources/kubelet.sock"], 1 << 24, Clock())
    ) as kubelet:
        _, listed = kubelet.list_pods()
    options = {container["name"]: container["zones"] for container in said["containers"]}
    for container in (
        one for pod in listed if pod.name == said["name"] and options for one in pod.containers
    ):
        zones = {zone for place in numa_bound_zones(container.resources) for zone in place}
        zones |= {cpu % 16 // 8 for cpu in container.resources.cpus}  # the test bed's numbering
        if not any(
            not option or set(map(zone_name, zones)) <= set(option) for option in options[container.name]
        ):
            return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=40, help="per policy and scope")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--version", choices=toolchain.KUBERNETES, default=toolchain.DEFAULT_VERSION)
    options = parser.parse_args()
    if reason := why_no_kubelet():
        sys.exit(reason)
    total: Counter[str] = Counter()
    for number, (policy, scope) in enumerate(product(get_args(Policy), get_args(Scope))):
        with Cluster(options.version, topologyManagerPolicy=policy, topologyManagerScope=scope) as bed:
            bed.install_crd()
            with Exporter(bed.launcher, [TOPO_UPDATER, "run"], bed.as_in_a_pod(bed.tokens["admin"])):
                total += (outcomes := run(bed, options.pods, options.seed * 100 + number))
        print(json.dumps({"policy": policy, "scope": scope, **outcomes}), flush=True)
    print(json.dumps({**vars(options), "wrong": 0, **total}))
    return int(bool(total["wrong"]))


if __name__ == "__main__":
    sys.exit(main())
