"""A large made-up cluster with the policy `none`, as objects in a real API server.

Its GPU pods have 60 shapes, and got their GPUs and CPUs from any zone. The nodes are of two instance types,
and differ a little in their memory, as real ones do.
"""

import random
from dataclasses import replace

from hack.bench.slot_speed import empty_node
from tests.testbed.api import NRTS, PODS, Json
from tests.testbed.control_plane import ControlPlane
from tests.testbed.karpenter import NODES
from tests.testbed.pods import GPU, burstable, deployment, limits, pod, unbound
from topo_updater.nrt.build import build_nrt
from topo_updater.topology import snapshot as parts
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.requests import pod_requests
from topo_updater.topology.rules import Rules

_APPS = "/apis/apps/v1/namespaces/default"
_GPU_SHAPES = [
    limits(gpus * cpus_per_gpu, gpus, f"{gpus * gib_per_gpu}Gi")
    for gpus in (1, 2, 3, 4, 6)
    for cpus_per_gpu in (2, 4, 6, 9)
    for gib_per_gpu in (8, 16, 24)
]
_SETTINGS = [{"name": f"SETTING_{number}", "value": "x" * 40} for number in range(25)]
"""They bring a pod's JSON to the size of a real one."""


def add_workload(bed: ControlPlane, number: int) -> Json:
    """A Deployment and its ReplicaSet. Returns their pod. Every fourth one asks for GPUs."""
    name = f"app-{number}"
    if number % 4:
        manifest = burstable(name, cpu=f"{10 + number % 40}m", memory=f"{32 + number % 200}Mi")
    else:
        sidecars = [limits("100m", memory="64Mi")] if number % 28 == 0 else []
        manifest = pod(name, _GPU_SHAPES[number // 4 % len(_GPU_SHAPES)], sidecars=sidecars)
    manifest["spec"]["containers"][0] |= {"name": name, "env": _SETTINGS}
    workload = deployment(manifest)
    made = bed.api.call("POST", f"{_APPS}/deployments", workload)
    status = {"replicas": 1, "updatedReplicas": 1}
    bed.api.call("PATCH", f"{_APPS}/deployments/{name}/status", {"status": status})
    replica_set = workload | {"kind": "ReplicaSet", "metadata": _owned_by(made)}
    made = bed.api.call("POST", f"{_APPS}/replicasets", replica_set)
    return unbound(manifest) | {"metadata": _owned_by(made)}


def _owned_by(owner: Json) -> Json:
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"], "controller": True}
    return {"generateName": f"{owner['metadata']['name']}-", "ownerReferences": [reference]}


def load_node(bed: ControlPlane, workloads: list[Json], pods: int, zones: int, number: int) -> None:
    """Binds pods to a Node that exists, and replaces its object."""
    name = f"node-{number}"
    rng = random.Random(number)
    snapshot = empty_node("none", zones)
    free_cpus = sorted(snapshot.allocatable.cpus)
    free_gpus = [(f"{zone}-{index}", zone) for zone in range(zones) for index in range(4)]
    rng.shuffle(free_gpus)
    listed = []
    for manifest in rng.sample(workloads[::4], 6):
        total = pod_requests(manifest["spec"]).total()
        if total[GPU] > len(free_gpus) or total["cpu"] >= 1000 * (len(free_cpus) - 1):
            continue
        cpus = frozenset(free_cpus.pop() for _ in range(total["cpu"] // 1000))
        gpus = [free_gpus.pop() for _ in range(total[GPU])]
        devices = {GPU: tuple(parts.DeviceGroup({gpu}, (zone,)) for gpu, zone in gpus)}
        listed.append(_bind(bed, manifest, name, parts.Resources(cpus, (), devices)))
    while len(listed) < pods:
        small = rng.randrange(len(workloads)) | 1
        listed.append(_bind(bed, workloads[small], name, parts.Resources()))
    listed.append(parts.Pod("default", f"daemon-{number}", (), f"daemon-{number}"))

    snapshot = replace(snapshot, node_name=name, pods=tuple(listed))
    bed.api.delete(f"{NRTS}/{name}")
    bed.api.call("POST", NRTS, build_nrt(snapshot, compute_usage(snapshot, Rules()), Rules()))
    memory = snapshot.node_allocatable["memory"] - (rng.randrange(8) << 12)
    bed.api.call("PATCH", f"{NODES}/{name}/status", {"status": {"allocatable": {"memory": str(memory)}}})


def _bind(bed: ControlPlane, manifest: Json, node: str, held: parts.Resources) -> parts.Pod:
    """GPU pods are bound as a scheduler does it, so that `plan` tries them on every kind of node.

    They are running too, since an object that lacks a bound pod's admission is stale.
    """
    has_gpus = bool(held.devices)
    spec = manifest["spec"] if has_gpus else manifest["spec"] | {"nodeName": node}
    metadata = bed.api.call("POST", PODS, manifest | {"spec": spec})["metadata"]
    if has_gpus:
        binding = {"metadata": {"name": metadata["name"]}, "target": {"name": node}}
        bed.api.call("POST", f"{PODS}/{metadata['name']}/binding", binding)
        bed.api.call("PATCH", f"{PODS}/{metadata['name']}/status", {"status": {"phase": "Running"}})
    containers = (parts.Container("app", held),)
    requests = pod_requests(spec).total()
    return parts.Pod("default", metadata["name"], containers, metadata["uid"], requests=requests)
