"""Karpenter and cluster-autoscaler. Each node that they launch gets a real kubelet."""

import re
import time
from itertools import count

import pytest

from tests.support.cluster import events
from tests.support.workloads import deploy, fragment, gpu_pod, pods_of, running_pod
from tests.testbed import peers
from tests.testbed.api import PODS
from tests.testbed.cloud import Cloud
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.waiting import stays_equal, until, until_equal

TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/topology"
ON_A_NEW_NODE = {"nodeSelector": {peers.GROUP_LABEL: "gpu"}}


def start_cloud(bed, **kubelet):
    config = bed.put("config.yaml", {"mock": {"startupTaint": TAINT}})
    return bed.stack.enter_context(Cloud(bed, f"--config={config}", **kubelet))


def start_karpenter(bed, peer, startup_taints=(TAINT,)):
    return bed.stack.enter_context(peers.karpenter(bed, *peer("karpenter"), startup_taints))


def start_cluster_autoscaler(bed, peer):
    return bed.stack.enter_context(peers.cluster_autoscaler(bed, peer("cluster-autoscaler")[0], TAINT))


def consolidation_passes(karpenter):
    sample = r'decision_evaluation_duration_seconds_count\{consolidation_type="single".* (\d+)'
    return sum(map(int, re.findall(sample, karpenter.http("/metrics")[1])))


def test_karpenter_launches_one_node_and_does_not_move_the_pod_back(bed, peer, record_property):
    karpenter = start_karpenter(bed, peer)
    cloud = start_cloud(bed)
    fragment(bed)
    began = time.monotonic()
    deploy(bed, "pair", 2)
    until(lambda: cloud.launched)
    record_property("seconds until Karpenter launches", round(time.monotonic() - began, 1))
    first = running_pod(bed, "pair")
    assert [first["spec"]["nodeName"]] == cloud.launched

    until(lambda: "Unconsolidatable" in bed.kubectl("events"), 120)
    numbers = count()

    def stir():
        """Karpenter skips a pass if the cluster has not changed."""
        name = f"stir-{next(numbers)}"
        bed.run_pod(gpu_pod(name, 0, nodeName="worker-0"))
        bed.remove_pod(name)
        return consolidation_passes(karpenter)

    passes_before = consolidation_passes(karpenter)
    until(lambda: stir() >= passes_before + 10, 300)
    assert running_pod(bed, "pair")["metadata"]["uid"] == first["metadata"]["uid"]
    assert cloud.nodes() == cloud.launched == [first["spec"]["nodeName"]]

    # It is the label that keeps the pod there.
    bed.launcher.run(TOPO_UPDATER, "webhook", "--uninstall", f"--kubeconfig={bed.admin_kubeconfig}")
    until(lambda: stir() and "TopologyAffinityError" in str(pods_of(bed, "pair")), 120)


@pytest.mark.parametrize(("startup_taints", "daemon_delay"), [([TAINT], 40), ([], 4)])
def test_the_first_pods_of_a_new_node_are_not_refused(bed, peer, startup_taints, daemon_delay):
    start_karpenter(bed, peer, startup_taints)
    cloud = start_cloud(bed)
    cloud.daemon_delay = daemon_delay
    # All three fit the totals of one node, and only two fit its zones.
    sizes = {"first": 3, "second": 3, "third": 2}
    for name, gpus in sizes.items():
        deploy(bed, name, gpus, **ON_A_NEW_NODE)
    nodes = {running_pod(bed, name, 200)["spec"]["nodeName"] for name in sizes}
    assert nodes == set(cloud.launched) and len(nodes) == 2


def test_cluster_autoscaler_scales_up_for_the_pod_and_down_afterwards(bed, peer):
    start_cluster_autoscaler(bed, peer)
    cloud = start_cloud(bed)
    fragment(bed)
    deploy(bed, "pair", 2)
    first = running_pod(bed, "pair")
    stays_equal(cloud.nodes, [first["spec"]["nodeName"]], 45)
    assert running_pod(bed, "pair")["metadata"]["uid"] == first["metadata"]["uid"]
    bed.remove_pod("right")  # that makes room for the pod
    until_equal(cloud.nodes, [], 120)
    until_equal(lambda: [stored["spec"].get("nodeName") for stored in pods_of(bed, "pair")], ["worker-0"])
    assert running_pod(bed, "pair") and len(cloud.launched) == 1


@pytest.mark.parametrize("start_autoscaler", [start_karpenter, start_cluster_autoscaler])
def test_a_pod_that_fits_no_zone_of_the_instance_type_costs_one_launch(bed, peer, start_autoscaler):
    start_autoscaler(bed, peer)
    cloud = start_cloud(bed)
    deploy(bed, "wide", 6, **ON_A_NEW_NODE)
    until(lambda: cloud.launched)
    until_equal(cloud.nodes, [], 150)
    stays_equal(lambda: len(cloud.launched), 1, 45)
    (message,) = events(bed, "FitsNoZone")
    assert "nodeSelector" in message
    assert [stored["status"]["phase"] for stored in bed.api.get(PODS)["items"]] == ["Pending"]
