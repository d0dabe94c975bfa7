"""The objects that the webhook reads, made from a Snapshot."""

import threading
from dataclasses import replace
from itertools import count

from tests.support.snapshots import STRICT, group, holder, nrt_of, scene
from tests.support.virtual import FakeClock, World
from tests.testbed.machine import GIB
from tests.testbed.pods import GPU, limits, pod, unbound
from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.cluster.client import ApiError
from topo_updater.cluster.label_selector import LabelSelector
from topo_updater.fleet.budgets import DisruptionBudget
from topo_updater.fleet.in_flight import InFlight
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.runtime import Value
from topo_updater.webhook import denials
from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.state.informers import WebhookInformers, lean_node
from topo_updater.webhook.state.pod import WatchedPod, requests_and_shape
from topo_updater.webhook.state.scope import Scope
from topo_updater.webhook.steering.auditor import Auditor
from topo_updater.webhook.steering.demands import Demands
from topo_updater.webhook.steering.inbox import Inbox
from topo_updater.webhook.steering.labeller import Labeller
from topo_updater.webhook.steering.nominator import Nominator
from topo_updater.webhook.steering.notifier import Notifier
from topo_updater.webhook.steering.preemptors import PreemptorKeeper
from topo_updater.webhook.steering.reporter import WaitReporter
from topo_updater.webhook.steering.shelver import Shelver
from topo_updater.webhook.steering.waker import Waker
from topo_updater.webhook.term import term_for

SCOPE = Scope("topo-updater", frozenset(["default-scheduler"]))
ALLOCATABLE = {"cpu": "30", "memory": str(57 * GIB), "pods": "110", GPU: "8"}
PREEMPTED = {
    "type": "DisruptionTarget",
    "status": "True",
    "reason": "PreemptionByScheduler",
    "message": "default-scheduler: preempting to accommodate a higher priority pod",
}
EIGHT_GPUS = (group("g0 g1 g2 g3", 0), group("g4 g5 g6 g7", 1))


def shape_of(manifest):
    return requests_and_shape(manifest)[1]


def gpu_holder(name, *numbers, uid=""):
    """A pod as kubelet lists it. GPUs 0 to 3 are in zone 0."""
    groups = [group(f"g{number}", number // 4) for number in numbers]
    return holder(name, gpus=groups, uid=uid or name)


def object_with(*holders, node="node", **more):
    """The NodeResourceTopology of a node with two zones of four GPUs."""
    return nrt_of(replace(scene(*holders, gpus=EIGHT_GPUS, **more), node_name=node))


def raw_node(name="node", created="2026-01-01T00:00:00Z"):
    status = {"capacity": ALLOCATABLE, "allocatable": ALLOCATABLE, "nodeInfo": {"kubeletVersion": "v1.34.3"}}
    return {
        "metadata": {
            "name": name,
            "uid": name,
            "creationTimestamp": created,
            "labels": {"kubernetes.io/hostname": name},
        },
        "status": status,
    }


def waiting_pod(name, gpus, cpus=None, **spec):
    """With the term, as the webhook would have made it."""
    manifest = unbound(pod(name, limits(cpus, gpus)))
    term = term_for(shape_of(manifest).digest)
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    manifest["spec"] |= {"affinity": affinity, **spec}
    return manifest


def avoiding(manifest, **labels):
    """Gives a pod that has the term an anti-affinity of its own."""
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}
    manifest["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].append(
        term
    )
    return manifest


class Index:
    """A ClusterIndex in virtual time. It takes the API server's objects, and keeps the pods to edit them."""

    def __init__(self, index=None, clock=None):
        self.clock = clock or FakeClock()
        self.index = index or ClusterIndex(self.clock)
        self.pods = {}
        self._versions = count(1)
        self._pod_versions = count(1)
        self._objects = {}

    def add_node(self, name="node", created="2026-01-01T00:00:00Z"):
        self.index.put_node(name, lean_node(raw_node(name, created)))
        self.publish(node=name)

    def label_node(self, name, labels, taints=()):
        node = raw_node(name)
        node["metadata"]["labels"] = labels
        self.index.put_node(name, lean_node(node | {"spec": {"taints": list(taints)}}))

    def publish(self, *holders, node="node", **more):
        self._objects[node] = object_with(*holders, node=node, **more) | {"metadata": self._metadata(node)}
        self.index.put_object(node, PublishedObject.of(self._objects[node]))

    def record(self, digest, *uids, node="node"):
        annotations = InFlight("1", digest, uids).as_patch()["metadata"]["annotations"]
        self._objects[node]["metadata"] = self._metadata(node) | {"annotations": annotations}
        self.index.put_object(node, PublishedObject.of(self._objects[node]))

    def run_pods(self, holders, priorities=None, node="node", config=STRICT, **more):
        """Adds the node, with these pods admitted and published."""
        self.add_node(node, **more)
        for held in holders:
            gpus = sum(len(devices.ids) for devices in held.containers[0].resources.devices.get(GPU, ()))
            manifest = pod(held.name, limits(gpu=gpus))
            manifest["spec"] |= {"nodeName": node, "priority": (priorities or {}).get(held.name, 0)}
            self.put_pod(manifest, "Running")
        self.publish(*holders, node=node, config=config)

    def put_pod(self, manifest, phase="Pending"):
        name = manifest["metadata"]["name"]
        metadata = {"uid": name, "creationTimestamp": "2026-02-01T00:00:00Z", **manifest["metadata"]}
        self.pods[name] = {"status": {"phase": phase}, **manifest, "metadata": metadata}
        self.edit_pod(name)

    def edit_pod(self, name, **metadata):
        self.pods[name]["metadata"] |= {"resourceVersion": str(next(self._pod_versions)), **metadata}
        watched = WatchedPod.of(self.pods[name], SCOPE)
        self.index.put_pod(watched.key, watched)

    def set_status(self, name, **status):
        self.pods[name]["status"] |= status
        self.edit_pod(name)

    def preempt(self, name):
        """Marks and deletes a victim, as the scheduler does. The victim is then in its grace period."""
        self.set_status(name, conditions=[PREEMPTED])
        self.edit_pod(name, deletionTimestamp="2026-02-02T00:00:00Z")

    def delete_pod(self, name):
        self.index.put_pod(f"{self.pods.pop(name)['metadata']['namespace']}/{name}", None)

    def state(self, node="node"):
        return self.index.read(node).state

    def _metadata(self, node):
        earlier = self._objects.get(node, {}).get("metadata", {})
        return earlier | {"name": node, "resourceVersion": str(next(self._versions))}


class Rig(Index):
    """With the reconcilers. Each write to a pod reaches the index at once."""

    def __init__(self):
        self.world = World()
        self.selector = Value(LabelSelector())
        self.informers = informers = WebhookInformers(self.world.client, SCOPE, self.selector)
        informers.knows_the_pods = lambda: True
        self.world.fill(informers.namespaces, items={name: {"name": name} for name in ("default", "other")})
        informers.why_not_synced = lambda: None
        informers.are_watching = lambda: True
        super().__init__(informers.index, self.world.clock)
        self.demands = Demands(self.index, self.clock)
        self.inbox = inbox = Inbox()
        self.is_registered = Value(True)
        self.labeller = labeller = Labeller(self.world.manager, informers, self.demands, self.is_registered)
        changes = (self.index.changed, informers.changed, self.is_registered, self.selector)
        self.world.manager.add("labeller", labeller, *changes, self.demands.changed)
        self.world.manager.add("keeper of preemptors", PreemptorKeeper(informers), *changes)
        self.world.manager.add(
            "nominator",
            Nominator(self.world.manager, informers, self.demands, inbox),
            *changes,
            inbox.denied_pods.changed,
            inbox.questions.changed,
        )
        self.world.manager.add(
            "reporter", WaitReporter(informers), *changes, informers.refused_labels.current
        )
        self.world.manager.add("waker", Waker(informers), *changes)
        self.world.manager.add("notifier", Notifier(self.world.client, inbox.notices), inbox.notices.changed)
        self.world.manager.add("auditor", Auditor(informers, inbox), inbox.audited.changed)
        shelver = Shelver(self.world.manager, informers, self.is_registered)
        self.world.manager.add("shelver", shelver, *changes)
        self.writes = 0
        self.nominations = []
        self.events = {}
        self.event_names = []
        self._lock = threading.Lock()
        self.protected = set()
        self.world.client.call = self._call

    def _call(self, method, path, query=None, body=None):
        with self._lock:
            if method == "POST":
                self.events[body["reason"]] = body["message"]
                self.event_names.append(body["metadata"]["name"])
            elif path.endswith("/status"):
                if path.split("/")[-2] in self.protected:
                    raise ApiError(500, "a webhook of the tenant is down")
                self.set_status(path.split("/")[-2], **body["status"])
                self.nominations.append(body["status"]["nominatedNodeName"])
            else:
                self._patch(path.rpartition("/")[2], body)

    def set_budget(self, labels, allowed):
        budget = {
            "metadata": {"namespace": "default", "name": "budget"},
            "spec": {"selector": {"matchLabels": labels}},
            "status": {"disruptionsAllowed": allowed},
        }
        self.world.fill(self.informers.budgets, items={"default/budget": DisruptionBudget.of(budget)})

    def _patch(self, name, body):
        if name in self.protected:
            raise ApiError(500, "a webhook of the tenant is down")
        labels = self.pods[name]["metadata"].get("labels", {}) | body["metadata"]["labels"]
        self.edit_pod(name, labels={key: value for key, value in labels.items() if value})
        self.writes += 1

    def deny(self, manifest):
        self.put_pod(manifest)
        self.demands.note_unsteered(shape_of(manifest))

    def fail_binding(self, name, denial=None):
        """Does what the scheduler does after a denial, and returns the node that is nominated then."""
        message = denial or denials.no_room("kubelet on node would refuse the pod")
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "SchedulerError",
            "message": message,
        }
        self.set_status(name, conditions=[condition], nominatedNodeName=None)
        self.world.run(0.5)
        return self.nominated_node(name)

    def nominated_node(self, name):
        return self.pods[name]["status"].get("nominatedNodeName")

    def labelled(self, after=1):
        self.world.run(after)
        return {name for name, stored in self.pods.items() if BLOCKS_PREFIX in str(stored["metadata"])}

    def add_daemon(self, node, priority=1000):
        daemon = pod(f"daemon-{node}")
        daemon["metadata"] |= {
            "namespace": "topo-updater",
            "labels": {"app.kubernetes.io/name": "topo-updater"},
        }
        daemon["spec"] |= {"nodeName": node, "priority": priority}
        self.put_pod(daemon, "Running")
