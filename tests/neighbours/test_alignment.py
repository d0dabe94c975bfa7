"""Karpenter under best-effort. The only node has one free GPU in each zone."""

import pytest

from tests.neighbours.test_autoscalers import start_cloud, start_karpenter
from tests.support.cluster import events
from tests.support.workloads import deploy, fragment, running_pod
from tests.testbed.waiting import stays_equal, until
from topo_updater.admission.alignment import ALIGNMENT_LABEL

LONGER_THAN_TWO_OF_KARPENTERS_BATCHES = 25


@pytest.fixture
def kubelet():
    return {"topologyManagerPolicy": "best-effort", "memoryManagerPolicy": "None"}


def test_karpenter_launches_one_node_for_a_pod_that_requires_alignment(bed, peer, kubelet):
    start_karpenter(bed, peer)
    cloud = start_cloud(bed, **kubelet)
    fragment(bed)
    bed.kubectl("label", "namespace", "default", f"{ALIGNMENT_LABEL}=required")
    deploy(bed, "pair", 2)
    first = running_pod(bed, "pair")
    stays_equal(lambda: cloud.launched, [first["spec"]["nodeName"]], LONGER_THAN_TWO_OF_KARPENTERS_BATCHES)
    assert running_pod(bed, "pair")["metadata"]["uid"] == first["metadata"]["uid"]


def test_karpenter_launches_none_for_a_pod_that_prefers_alignment(bed, peer, kubelet):
    start_karpenter(bed, peer)
    cloud = start_cloud(bed, **kubelet)
    fragment(bed)
    deploy(bed, "pair", 2)
    assert running_pod(bed, "pair")["spec"]["nodeName"] == "worker-0"
    until(lambda: events(bed, "RunsSplit"))
    stays_equal(lambda: cloud.launched, [], LONGER_THAN_TWO_OF_KARPENTERS_BATCHES)
