"""Does the real kubelet admit each piece of advice that `explain` gives for random pods?"""

import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from copy import deepcopy

from hack.bench.explain_agreement import cluster_of
from hack.bench.set_ups import compare_in_each
from hack.bench.workload import NIC, AnyPods, Churn
from tests.testbed.api import PODS, Json
from tests.testbed.cluster import Cluster
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.pods import GPU, limits, parked, pod
from tests.testbed.waiting import until

SET_UPS = (
    "2 restricted container",
    "2 single-numa-node container",
    "4 restricted pod full-pcpus-only",
    "4 restricted container",
    "2 single-numa-node pod",
)
_PODS_PER_QUESTION = 12


def changed(manifest: Json, change: str) -> Json:
    """The pod after a change such as `cpu: 4 in app-0 and memory: 8Gi in app-0`."""
    manifest = deepcopy(manifest)
    spec = manifest["spec"]
    containers = {one["name"]: one for one in (*spec["initContainers"], *spec["containers"])}
    for resource, amount, name in re.findall(r"(\S+): (\S+) in (\S+)", change):
        for amounts in containers[name]["resources"].values():
            amounts[resource] = amount
    return manifest


def verdict_and_remove(bed: Cluster, manifest: Json) -> str:
    name = manifest["metadata"]["name"]
    verdict = bed.verdict(manifest)
    bed.api.delete(f"{PODS}/{name}", grace=0)
    until(lambda: name not in bed.listed_pods())
    return verdict


def _draw(rng: random.Random, pods: AnyPods, name: str) -> Json:
    """A third of the pods ask for more GPUs than a zone has."""
    if rng.random() < 2 / 3:
        return pods.draw(name)
    nics = {NIC: 1} if rng.random() < 0.2 else {}
    return pod(
        name, limits(rng.choice([4, 8, 16, 20]), rng.choice([4, 6, 8]), rng.choice(["1Gi", "40Gi"]), **nics)
    )


def run(set_up: str, pods: int, seed: int) -> Counter[str]:
    """Draws pods until so many have got advice. Advice for the empty node is tried at the end."""
    outcomes = Counter[str]()
    for_empty_node: list[tuple[Json, Json]] = []
    with ExitStack() as stack:
        bed = stack.enter_context(cluster_of(set_up))
        bed.install_rbac()
        rng = random.Random(seed)
        churn = stack.enter_context(Churn(bed, rng))
        churn.start_plugins()
        until(lambda: bed.api.allocatable(GPU) == "8" and bed.api.allocatable(NIC) == "3")
        drawn = AnyPods(rng)
        while outcomes["pods with advice"] < pods:
            if len(churn.residents) > 3:
                churn.delete_pod()
            churn.add_pod()
            names = (f"probe-{outcomes['pods'] + at}" for at in range(_PODS_PER_QUESTION))
            manifests = [parked(_draw(rng, drawn, name)) for name in names]
            for manifest, said in zip(manifests, _explain(bed, manifests), strict=True):
                outcomes.update({"pods": 1, "pods with advice": bool(said["advice"])})
                for choice in said["advice"]:
                    if said["fitsEmptyNode"]:
                        outcomes.update(_check(bed, manifest, choice))
                    else:
                        for_empty_node.append((manifest, choice))
        bed.remove_pods()
        for manifest, choice in sorted(for_empty_node, key=lambda entry: not entry[1]["change"]):
            if not choice["change"] and bed.kubelet_config["topologyManagerPolicy"] != "best-effort":
                bed.kubelet_config["topologyManagerPolicy"] = "best-effort"
                bed.put("var/lib/kubelet/config.yaml", bed.kubelet_config)
                churn.restart_kubelet()
            outcomes.update(_check(bed, manifest, choice))
    return outcomes


def _explain(bed: Cluster, manifests: list[Json]) -> list[Json]:
    flags = ["-ojson", "--as-written", f"--kubeconfig={bed.admin_kubeconfig}"]
    file = bed.put("probes.json", {"kind": "List", "items": manifests})
    result = bed.launcher.run(TOPO_UPDATER, "explain", file, *flags, env=bed.as_in_a_pod(), check=False)
    return json.loads(result.stdout)["pods"]


def _check(bed: Cluster, manifest: Json, choice: Json) -> Iterator[str]:
    advised = changed(manifest, choice["change"])
    advised["metadata"]["name"] += f"-{choice['givesUp'][:1].lower() or 'same'}"
    verdict = verdict_and_remove(bed, advised)
    if verdict != "admitted":
        print(f"wrong: kubelet says {verdict}\n{json.dumps(choice)}\n{json.dumps(manifest)}", file=sys.stderr)
    yield f"admitted, giving up {choice['givesUp'] or 'nothing'}" if verdict == "admitted" else "wrong"


if __name__ == "__main__":
    sys.exit(compare_in_each(SET_UPS, run, __doc__, pods=40))
