"""`plan` against the real kubelet: a short seeded run of the agreement, and the docs' reason to drain."""

import pytest

from hack.bench import plan_agreement
from tests.testbed.api import PODS
from tests.testbed.cluster import Cluster
from tests.testbed.pods import limits, pod
from tests.testbed.waiting import until

pytestmark = pytest.mark.long


def test_a_pod_that_spans_zones_outlasts_a_switch_to_best_effort_and_not_one_to_a_strict_policy(root):
    with Cluster(topologyManagerPolicy="none") as cluster:
        cluster.run_pod(pod("wide", limits(20)))
        cluster.reconfigure_kubelet(topologyManagerPolicy="best-effort")
        cluster.run_pod(pod("later"))  # kubelet has judged the old pods before it takes a new one
        assert cluster.phase("wide") == "Running"
        cluster.reconfigure_kubelet(topologyManagerPolicy="single-numa-node")
        until(lambda: cluster.api.get(f"{PODS}/wide")["status"].get("reason") == "TopologyAffinityError")


def test_a_short_seeded_run_of_plan(root):
    outcomes = plan_agreement.run(plan_agreement.SET_UPS[2], pods=20, seed=102)
    assert (outcomes["pods"], outcomes["wrong"]) == (20, 0)
    assert outcomes["never fits, refused"] and outcomes["fits, admitted"]
