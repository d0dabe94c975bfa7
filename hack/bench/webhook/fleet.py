"""A made-up fleet that is as fragmented as one can be: every node has one free GPU in each of its two zones.

A node has four GPU pods, our daemon's pod and fifteen others. The API server would take ten minutes to create
so many, so they are copies of one that it has created, and go straight into etcd.
"""

import base64
import json
import random
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from http.client import HTTPConnection
from itertools import chain, islice, product

from hack.bench.controller import large_node
from hack.bench.slot_speed import empty_node
from tests.testbed.api import NRTS, PODS, Json
from tests.testbed.control_plane import NAMESPACE, ControlPlane
from tests.testbed.karpenter import NODES
from tests.testbed.machine import GIB
from tests.testbed.pods import GPU, burstable, limits, pod
from topo_updater.nrt.build import build_nrt
from topo_updater.topology import snapshot as parts
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.rules import Rules
from topo_updater.webhook.state.pod import requests_and_shape
from topo_updater.webhook.term import term_for

PODS_PER_NODE = 20
TEAMS = [f"team-{number}" for number in range(50)]
SHAPES = {1: [limits(cpus, 1, f"{2 * cpus}Gi") for cpus in range(1, 6)]}
SHAPES[2] = [limits(cpus, 2, f"{gib}Gi") for cpus, gib in product((4, 6, 8, 10, 12), (8, 16, 24, 32))]
"""By their number of GPUs. Each of the twenty with two fits every node's totals, and no zone."""
STRICT_NODE = empty_node("single-numa-node", 2)
BEST_EFFORT_NODE = replace(
    STRICT_NODE,
    config=parts.KubeletConfig("best-effort", manages_cpu=True),
    allocatable=replace(STRICT_NODE.allocatable, memory=()),
)
"""It has no memory manager, and so refuses no pod."""
_OPERATIONS_IN_A_TRANSACTION = 64
_Entry = tuple[str, Json]


def realistic(manifest: Json) -> Json:
    """The pod, with as much environment and as many labels as a chart gives it."""
    manifest = deepcopy(manifest)
    manifest["metadata"]["labels"] = {f"example.com/label-{number}": "value" for number in range(6)}
    manifest["spec"]["tolerations"] = []
    environment = [{"name": f"SETTING_{number}", "value": "some value"} for number in range(12)]
    manifest["spec"]["containers"][0]["env"] = environment
    return manifest


class Fleet:
    def __init__(
        self, bed: ControlPlane, nodes: int, has_room: bool = False, empty: parts.Snapshot = STRICT_NODE
    ) -> None:
        """With `has_room`, the last node lacks a pod of one GPU, and so has two free in one zone."""
        self._bed = bed
        self._empty = empty
        self.names = [f"node-{number}" for number in range(nodes)]
        self.node_with_room = self.names[-1] if has_room else ""
        self.gpu_pods: dict[str, list[Json]] = {}
        for namespace in (NAMESPACE, *TEAMS):
            bed.api.find("/api/v1/namespaces", "POST", {"metadata": {"name": namespace}})
        self._pod = self._stored_pod()
        self._node = self._stored(NODES, _node_template(empty))
        self._object = self._stored(NRTS, build_nrt(empty, compute_usage(empty, Rules()), Rules()))

    def load(self) -> None:
        """The GPU pods have no term yet."""
        self._bed.stop("apiserver")
        self._write(chain.from_iterable(map(self._entries_of, self.names)))
        self._bed.start("apiserver")

    def make_pods_movable(self) -> None:
        """Before `load`, it gives each pod a ReplicaSet, as if a scheduler had bound it."""
        owner = {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": "set",
            "uid": "set",
            "controller": True,
        }
        self._pod["metadata"] |= {"ownerReferences": [owner], "managedFields": []}

    def give_terms(self) -> None:
        for stored in chain.from_iterable(self.gpu_pods.values()):
            terms = [term_for(requests_and_shape(stored)[1].digest)]
            stored["spec"]["affinity"] = {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            }
        self._write(map(_pod_entry, chain.from_iterable(self.gpu_pods.values())))

    def label_one_pod_of_each_node(self, label: str) -> None:
        """It holds one GPU, so its end leaves two free in its zone."""
        blocking = [pods[0] for pods in self.gpu_pods.values()]
        for stored in blocking:
            stored["metadata"]["labels"] = stored["metadata"]["labels"] | {label: "1"}
        self._write(map(_pod_entry, blocking))

    def _stored(self, collection: str, manifest: Json) -> Json:
        stored = self._bed.api.call("POST", collection, manifest)
        self._bed.api.delete(f"{collection}/{stored['metadata']['name']}")
        del stored["metadata"]["resourceVersion"]
        return stored

    def _stored_pod(self) -> Json:
        self._bed.api.call("POST", PODS, realistic(pod("template")))
        kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
        since = "2026-01-01T00:00:00Z"
        status = {
            "phase": "Running",
            "startTime": since,
            "conditions": [{"type": kind, "status": "True", "lastTransitionTime": since} for kind in kinds],
            "containerStatuses": [
                {"name": "app-0", "ready": True, "state": {"running": {}}, "imageID": "sha256:" + "0" * 64}
            ],
        }
        stored = self._bed.api.call("PATCH", f"{PODS}/template/status", {"status": status})
        self._bed.api.delete(f"{PODS}/template", grace=0)
        del stored["metadata"]["resourceVersion"]
        return stored

    def _entries_of(self, name: str) -> Iterator[_Entry]:
        rng = random.Random(name)
        node = _copy(self._node, rng, name=name)
        node["metadata"]["labels"] = node["metadata"]["labels"] | {"kubernetes.io/hostname": name}
        node["spec"] = {}
        yield f"/registry/minions/{name}", node

        listed = []
        self.gpu_pods[name] = []
        for zone in (0, 1):
            free_cpus = sorted(self._empty.machine[zone].cpus & self._empty.allocatable.cpus)
            rng.shuffle(free_cpus)
            free_gpus = [f"{zone}-{number}" for number in range(4)]
            for gpus in (2,) if (name, zone) == (self.node_with_room, 0) else (1, 2):
                amounts = rng.choice(SHAPES[gpus])
                stored = self._pod_on(
                    name, f"gpu-{zone}-{gpus}", {"limits": amounts, "requests": amounts}, rng
                )
                memory = parts.MemoryBlock("memory", int(amounts["memory"][:-2]) * GIB, (zone,))
                held = parts.Resources(
                    frozenset(free_cpus.pop() for _ in range(amounts["cpu"])),
                    (memory,) if self._empty.allocatable.memory else (),
                    {GPU: (parts.DeviceGroup({free_gpus.pop() for _ in range(gpus)}, (zone,)),)},
                )
                listed.append(_as_kubelet_lists(stored, held))
                self.gpu_pods[name].append(stored)
        snapshot = replace(self._empty, node_name=name, pods=tuple(listed))
        content = build_nrt(snapshot, compute_usage(snapshot, Rules()), Rules())
        published = _copy(self._object, rng, name=name) | {
            key: content[key] for key in ("zones", "attributes")
        }
        yield f"/registry/topology.node.k8s.io/noderesourcetopologies/{name}", published

        small = burstable("", cpu="50m", memory="64Mi")["spec"]["containers"][0]["resources"]
        others = [self._pod_on(name, f"other-{number}", small, rng) for number in range(PODS_PER_NODE - 4)]
        others[0]["metadata"] |= {
            "namespace": NAMESPACE,
            "labels": {"app.kubernetes.io/name": "topo-updater"},
        }
        yield from map(_pod_entry, [*self.gpu_pods[name], *others])

    def _pod_on(self, node_name: str, name: str, resources: Json, rng: random.Random) -> Json:
        stored = _copy(self._pod, rng, name=f"{name}-{node_name}", namespace=rng.choice(TEAMS))
        container = stored["spec"]["containers"][0] | {"resources": resources}
        stored["spec"] = stored["spec"] | {"nodeName": node_name, "containers": [container]}
        return stored

    def _write(self, entries: Iterable[_Entry]) -> None:
        address = next(flag for flag in self._bed.commands["etcd"] if "--listen-client-urls" in flag)
        puts = (
            {"requestPut": {"key": _base64(key), "value": _base64(json.dumps(stored))}}
            for key, stored in entries
        )
        with closing(HTTPConnection(address.partition("//")[2], timeout=300)) as etcd:
            etcd._create_connection = self._bed.launcher.connect
            while batch := list(islice(puts, _OPERATIONS_IN_A_TRANSACTION)):
                etcd.request("POST", "/v3/kv/txn", json.dumps({"success": batch}))
                answer = etcd.getresponse().read()
                assert b'"succeeded":true' in answer, answer


def _node_template(empty: parts.Snapshot) -> Json:
    node = large_node(0)
    labels = node["metadata"]["labels"]
    for label in ("karpenter.sh/nodepool", "karpenter.sh/initialized"):
        del labels[label]  # or else Karpenter would wait for the provider's ID
    amounts = {name: str(amount) for name, amount in empty.node_allocatable.items()}
    amounts["cpu"] = f"{empty.node_millicpus}m"
    node["status"] |= {"capacity": amounts, "allocatable": amounts, "nodeInfo": {"kubeletVersion": "v1.34.3"}}
    return node


def _copy(stored: Json, rng: random.Random, **metadata: str) -> Json:
    uid = str(uuid.UUID(int=rng.getrandbits(128)))
    return stored | {"metadata": stored["metadata"] | {"uid": uid, **metadata}}


def _as_kubelet_lists(stored: Json, held: parts.Resources) -> parts.Pod:
    metadata = stored["metadata"]
    return parts.Pod(
        metadata["namespace"], metadata["name"], (parts.Container("app-0", held),), uid=metadata["uid"]
    )


def _pod_entry(stored: Json) -> _Entry:
    return "/registry/pods/{namespace}/{name}".format(**stored["metadata"]), stored


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
