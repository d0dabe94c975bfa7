"""Alignment on two real kubelets under best-effort. worker-0 has one free GPU in each zone."""

from contextlib import ExitStack, contextmanager

import pytest

from hack.bench.alignment.records import split_pods
from tests.support.cluster import events
from tests.support.preemption import HOSTNAME, add_priority_classes
from tests.support.workers import fate, labelled, not_terminating, place
from tests.testbed.api import NRTS, PODS
from tests.testbed.pods import limits, parked, pod, unbound
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers
from topo_updater.admission.alignment import ALIGNMENT_LABEL

ON_WORKER_0 = {"key": HOSTNAME, "operator": "In", "values": ["worker-0"]}
PREFERRING = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "preference": {"matchExpressions": [ON_WORKER_0]}}
        ]
    }
}


@pytest.fixture(scope="module")
def cluster(root):
    with cluster_for_workers() as bed, ExitStack() as stack:
        add_priority_classes(bed)
        workers = [Worker(bed, number, topologyManagerPolicy="best-effort") for number in range(2)]
        bed.workers = start_workers(stack, workers)
        yield bed


@pytest.fixture
def bed(cluster):
    place(cluster, 0, "left", 3)
    place(cluster, 0, "right", 3, "middle")
    yield cluster
    cluster.api.delete(f"{PODS}?fieldSelector=spec.nodeName=")
    cluster.remove_pods()


@contextmanager
def webhook(bed, *flags):
    with Webhooks(bed, flags=flags) as webhooks:
        webhooks.give_time()
        probe = unbound(pod("probe", limits(gpu=2)))
        probe["metadata"]["labels"] = {ALIGNMENT_LABEL: "required"}

        def is_called():
            stored = bed.api.call(
                "POST", PODS, probe | {"spec": probe["spec"] | {"nodeSelector": {"no": "such"}}}
            )
            bed.api.delete(f"{PODS}/probe")
            return "affinity" in stored["spec"] or webhooks.metric('audit_total{would="add-term"}')

        until(is_called)
        yield webhooks


def submit(bed, name, alignment=None, gpus=2, cpus=None, **spec):
    manifest = parked(unbound(pod(name, limits(cpus, gpus))))
    manifest["metadata"]["labels"] = {ALIGNMENT_LABEL: alignment} if alignment else {}
    manifest["spec"] |= {"affinity": PREFERRING, **spec}
    return bed.api.call("POST", PODS, manifest)


def test_by_default_a_pod_goes_where_it_is_aligned_and_else_runs_split(bed):
    with webhook(bed):
        for name in ("a", "b"):
            assert submit(bed, name)["spec"]["affinity"] == PREFERRING
            until_equal(lambda name=name: fate(bed, name), "worker-1")
        place(bed, 1, "rest", 4)
        assert split_pods(bed, bed.workers) == set()
        submit(bed, "c")
        until_equal(lambda: fate(bed, "c"), "worker-0")
        assert "no other node has aligned room" in until(lambda: events(bed, "RunsSplit"))[0]
        assert (split_pods(bed, bed.workers), labelled(bed)) == ({"c"}, set())


def test_a_pod_that_requires_alignment_waits_or_preempts_and_a_whole_node_pod_runs(bed):
    with webhook(bed):
        submit(bed, "whole", "required", gpus=8, cpus=12, priorityClassName="top")
        until_equal(lambda: fate(bed, "whole"), "worker-1")
        submit(bed, "patient", "required", priorityClassName="low")
        until_equal(lambda: (fate(bed, "patient"), labelled(bed)), ("Unschedulable", {"left"}))
        submit(bed, "urgent", "required", priorityClassName="middle", nodeSelector={HOSTNAME: "worker-0"})
        until_equal(lambda: [fate(bed, name) for name in ("urgent", "patient")], ["worker-0"] * 2)
        assert not_terminating(bed) == {"right", "whole", "urgent", "patient"}
        assert split_pods(bed, bed.workers) == set()


@pytest.mark.long
def test_with_the_replicas_dead_it_runs_split_and_is_not_refused(bed):
    with webhook(bed, "--alignment=required") as webhooks:
        for replica in webhooks.replicas:
            replica.kill()
        submit(bed, "pair")
        until_equal(lambda: fate(bed, "pair"), "worker-0")


def test_an_audit_changes_nothing_and_says_what_it_would_have_done(bed):
    def outcome():
        submit(bed, "pair", "required")
        until_equal(lambda: fate(bed, "pair"), "worker-0")
        stored = bed.api.get(f"{PODS}/pair")
        bed.remove_pod("pair")
        until_equal(bed.workers[0].free_gpus, [1, 1])
        return stored["spec"], stored["metadata"]["labels"], labelled(bed)

    without = outcome()
    records = bed.api.get(f"{NRTS}/worker-0")["metadata"].get("annotations")
    with webhook(bed, "--audit"):
        assert outcome() == without
        assert "would have denied this binding" in until(lambda: events(bed, "Audit"))[0]
    assert bed.api.get(f"{NRTS}/worker-0")["metadata"].get("annotations") == records
