"""Cases in which a neighbour, with the webhook, must do no worse than without it."""

import time
from datetime import datetime
from itertools import count

import pytest

from tests.neighbours.test_autoscalers import (
    ON_A_NEW_NODE,
    start_cloud,
    start_cluster_autoscaler,
    start_karpenter,
)
from tests.support.workloads import deploy, fragment, gpu_pod, running_pod
from tests.testbed.api import PODS
from tests.testbed.control_plane import NAMESPACE
from tests.testbed.pods import unbound
from tests.testbed.waiting import until, until_equal
from tests.testbed.worker import Worker, start_workers

HOSTNAME = "kubernetes.io/hostname"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def add_worker(bed):
    (worker,) = start_workers(bed.stack, [Worker(bed, 1)])
    worker.load_busybox()


def labelled_pods(bed, namespace="default"):
    listed = bed.api.get(f"/api/v1/namespaces/{namespace}/pods")["items"]
    return [stored for stored in listed if "blocks." in str(stored["metadata"].get("labels"))]


@pytest.mark.parametrize("start_autoscaler", [start_karpenter, start_cluster_autoscaler])
def test_a_node_is_consolidated_although_one_of_its_pods_was_in_the_way(bed, peer, start_autoscaler):
    add_worker(bed)
    for node in ("worker-0", "worker-1"):
        deploy(bed, f"pair-{node}", 2, nodeSelector={HOSTNAME: node})
        running_pod(bed, f"pair-{node}")
    bed.kubectl("cordon", "worker-0", "worker-1")
    start_autoscaler(bed, peer)
    cloud = start_cloud(bed)
    for name in ("left", "right"):
        deploy(bed, name, 3)
    (launched,) = {running_pod(bed, name, 200)["spec"]["nodeName"] for name in ("left", "right")}
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [launched]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [by_name]}}
    bed.api.call("POST", PODS, unbound(gpu_pod("denied", 2, affinity={"nodeAffinity": required})))
    until(lambda: labelled_pods(bed))
    bed.remove_pod("denied")
    # Each worker has an empty zone, which takes one of the launched node's pods.
    bed.kubectl("uncordon", "worker-0", "worker-1")
    numbers = count()

    def is_consolidated():
        """Karpenter skips a pass if the cluster has not changed."""
        name = f"stir-{next(numbers)}"
        bed.run_pod(gpu_pod(name, 0, nodeName="worker-0"))
        bed.remove_pod(name)
        return not cloud.nodes()

    until(is_consolidated, 240)


def test_cluster_autoscaler_grows_a_group_whose_node_is_closed_by_the_daemons_label(bed, peer):
    def spared(name, gpus):
        manifest = unbound(gpu_pod(name, gpus, **ON_A_NEW_NODE))
        manifest["metadata"]["labels"] = {"topo-updater.io/webhook": "ignore"}
        bed.api.call("POST", PODS, manifest)
        until_equal(lambda: bed.phase(name), "Running", 200)

    start_cluster_autoscaler(bed, peer)
    cloud = start_cloud(bed)
    spared("left", 3)
    spared("right", 3)
    # It takes a live node as the group's template only once that has been ready for a minute.
    conditions = bed.api.get(f"/api/v1/nodes/{cloud.launched[0]}")["status"]["conditions"]
    ready_at = next(entry["lastTransitionTime"] for entry in conditions if entry["type"] == "Ready")
    until(lambda: time.time() > datetime.fromisoformat(ready_at).timestamp() + 70, 100)
    deploy(bed, "pair", 2, **ON_A_NEW_NODE)
    until(lambda: labelled_pods(bed, NAMESPACE))
    # With full totals, the group grows for this pod in a cluster without us.
    spared("last-left", 1)
    spared("last-right", 1)
    until(lambda: len(cloud.launched) > 1)


def provision(bed):
    """Stands in for a provisioner of local volumes, and for the controller that binds them."""
    claim = bed.api.get(f"{CLAIMS}/data")
    node = claim["metadata"].get("annotations", {}).get(SELECTED_NODE)
    if node and not claim["spec"].get("volumeName"):
        on_node = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]}
        spec = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "local",
            "hostPath": {"path": "/var/lib/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
            "claimRef": {"namespace": "default", "name": "data", "uid": claim["metadata"]["uid"]},
        }
        bed.api.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "data"}, "spec": spec})
        bound = {"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}}
        bed.api.call("PATCH", f"{CLAIMS}/data", bound | {"spec": {"volumeName": "data"}})
    return node


def create_pod_with_a_new_volume(bed):
    """The scheduler prefers worker-0 for it."""
    storage_class = {"provisioner": "example.com/local", "volumeBindingMode": "WaitForFirstConsumer"}
    bed.api.call(
        "POST", "/apis/storage.k8s.io/v1/storageclasses", {"metadata": {"name": "local"}, **storage_class}
    )
    size = {"requests": {"storage": "1Gi"}}
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local", "resources": size}
    bed.api.call("POST", CLAIMS, {"metadata": {"name": "data"}, "spec": spec})
    first = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["worker-0"]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": first}]}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    manifest = gpu_pod("pair", 2, affinity={"nodeAffinity": preferred}, volumes=volumes)
    bed.api.call("POST", PODS, unbound(manifest))


def test_a_pod_whose_new_volume_is_on_a_split_node_waits_there_and_does_not_fail(bed):
    """Without us, kubelet refuses it there."""
    add_worker(bed)
    fragment(bed)
    create_pod_with_a_new_volume(bed)
    assert until(lambda: provision(bed)) == "worker-0"
    until(lambda: "Unschedulable" in str(bed.api.get(f"{PODS}/pair")["status"]))
    bed.remove_pod(labelled_pods(bed)[0]["metadata"]["name"])
    until_equal(lambda: bed.api.get(f"{PODS}/pair")["spec"].get("nodeName"), "worker-0")


def test_half_a_gang_does_not_hold_its_gpus_for_ever(bed):
    """Without us, kubelet refuses the second member, and the Job fails and ends the first."""
    bed.run_pod(gpu_pod("other", 2, nodeName="worker-0"))
    template = {
        "metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "gang"}},
        "spec": unbound(gpu_pod("member", 3))["spec"],
    }
    jobs = "/apis/batch/v1/namespaces/default/jobs"
    spec = {"parallelism": 2, "backoffLimit": 0, "template": template}
    bed.api.call("POST", jobs, {"metadata": {"name": "gang"}, "spec": spec})
    until(lambda: "'Failed'" in str(bed.api.get(f"{jobs}/gang")["status"].get("conditions")), 150)
