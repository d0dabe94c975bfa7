"""What the commands say about pods that the webhook has passed over, or holds back."""

import pytest

from tests.support.cluster import grant, rule
from tests.support.fleet import REFUSED, owned_by, waiting, words_of
from tests.support.webhook import waiting_pod
from tests.testbed.api import PODS
from tests.testbed.pods import limits
from tests.testbed.waiting import until


@pytest.fixture(autouse=True)
def _keeps_pytests_signal_handlers(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)


@pytest.fixture
def split(fleet):
    """Its node has one free GPU in each zone."""
    fleet.add_node("gpu-1", labels={"pool": "a"})
    fleet.run(waiting("left", limits(gpu=3)), "gpu-1", gpus=[0, 1, 2])
    fleet.run(waiting("right", limits(gpu=3)), "gpu-1", gpus=[4, 5, 6])
    return fleet


def test_explain_names_the_scheduler_of_a_refused_pod_that_has_no_event(split, topo):
    split.create(waiting("packed", limits(gpu=2), schedulerName="example.com/packing"), status=REFUSED)
    text = words_of(topo("explain", "pod/packed")[1])
    assert "passed over this pod because its scheduler example.com/packing is not in `webhook.sched" in text


def test_a_dry_run_of_the_uninstall_counts_only_the_pods_that_kubelet_would_refuse(split, topo):
    split.add_node("tainted", taints=[{"key": "a", "effect": "NoSchedule"}])
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web", "uid": "1"}}
    for number in range(3):
        split.create(owned_by(owner, waiting_pod("", 2, tolerations=[]), f"web-{number}"))
    denial = 'admission webhook "binding.topo-updater.io" denied the request'
    condition = {"type": "PodScheduled", "status": "False", "message": denial}
    split.create(waiting("no-term", limits(gpu=2)), status={"conditions": [condition]})
    for harmless in (
        waiting_pod("fits", 1),
        waiting_pod("beyond-the-totals", 5, tolerations=[]),
        waiting_pod("elsewhere", 2, nodeSelector={"pool": "b"}),
        waiting_pod("gated", 2, schedulingGates=[{"name": "a"}]),
        waiting("of-another-scheduler", limits(gpu=2), schedulerName="nrt"),
    ):
        split.create(harmless)
    status, output, _ = topo("webhook", "--uninstall", "--dry-run")
    assert status == 0 and "removed" not in output
    assert output.startswith(
        "4 waiting pods will fail without the webhook: ReplicaSet default/web (3), Pod default/no-term (1)."
    )


def test_a_count_that_fails_does_not_stop_the_uninstall(bed, fleet, topo):
    token = grant(bed, "only-pods", rule("", "pods", "list"))
    until(lambda: bed.api.call("GET", PODS, token=token))
    fleet.create(waiting_pod("pair", 2))
    status, output, _ = topo("webhook", "--uninstall", "--dry-run", kubeconfig=bed.kubeconfig("pods", token))
    assert status == 0 and output.startswith("It is not known how many waiting pods will fail")
