"""`explain` and `plan` on nodes under `best-effort`."""

import pytest

from tests.support.fleet import waiting, words_of
from tests.testbed.api import PODS
from tests.testbed.pods import GPU, deployment, limits
from topo_updater.admission.alignment import ALIGNMENT_LABEL
from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.webhook.state.pod import requests_and_shape
from topo_updater.webhook.term import term_for

PAIR = waiting("pair", limits(gpu=2))


def labelled(manifest, value):
    return manifest | {"metadata": manifest["metadata"] | {"labels": {ALIGNMENT_LABEL: value}}}


def by_node(explained, *keys):
    return {node["node"]: tuple(node["pods"][0][key] for key in keys) for node in explained["nodes"]}


def fragment(fleet, name, policy="best-effort", **node):
    """The node has one free GPU in each zone."""
    fleet.add_node(name, policy, **node)
    fleet.run(waiting(f"{name}-a", limits(gpu=3)), name, gpus=[0, 1, 2])
    fleet.run(waiting(f"{name}-b", limits(gpu=3)), name, gpus=[4, 5, 6])


@pytest.fixture
def label_namespace(bed):
    def label(value):
        bed.api.call(
            "PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": {ALIGNMENT_LABEL: value}}}
        )

    yield label
    label(None)


def test_each_node_says_whether_it_would_align_the_pod(fleet, report, topo):
    fragment(fleet, "tight")
    fleet.add_node("empty", "best-effort")
    fleet.add_node("loose", "none")
    fragment(fleet, "strict", "restricted")
    assert by_node(report("explain", "-A", PAIR), "schedulable", "alignment") == {
        "empty": (True, "aligned"),
        "loose": (True, "neither"),
        "strict": (False, None),
        "tight": (True, "split"),
    }
    text = words_of(topo("explain", "-A", PAIR)[1])
    assert "fits 3 of 4 nodes now On 1 node, it would be aligned. empty" in text
    assert "On 1 node, it would be split over zones: the container app-0 cannot have" in text
    assert set(by_node(report("explain", "-A", waiting("plain")), "alignment").values()) == {(None,)}


def test_a_pod_that_no_empty_node_aligns_runs_although_it_requires_alignment(fleet, report):
    fleet.add_node("empty", "best-effort")
    whole = labelled(waiting("whole", limits(12, 8)), "required")
    assert by_node(report("explain", "-A", whole), "schedulable", "alignment") == {"empty": (True, "neither")}


@pytest.mark.parametrize(
    ("on_namespace", "on_pod", "asked"),
    [
        (None, "required", "required"),
        ("required", None, "required"),
        ("required", "preferred", "preferred"),
        ("required", "none", "none"),
        ("required", "Required", None),
        (None, None, None),
    ],
)
def test_the_pods_label_overrides_that_of_its_namespace(
    fleet, report, label_namespace, on_namespace, on_pod, asked
):
    fragment(fleet, "tight")
    label_namespace(on_namespace)
    (node,) = report("explain", "-A", labelled(PAIR, on_pod) if on_pod else PAIR)["nodes"]
    (there,) = node["pods"]
    assert (there["verdict"], there["alignment"], there["alignmentAsked"]) == ("admitted", "split", asked)
    assert there["schedulable"] == (asked != "required") and there["fitsEmptyNode"]
    assert bool(there["short"]) == (asked == "required")
    assert ("'Required'" in str(there["notes"])) == (on_pod == "Required")


def test_only_the_replicas_that_are_aligned_count_for_a_required_template(fleet, report):
    fleet.add_node("empty", "best-effort")
    fleet.run(waiting("a", limits(gpu=1)), "empty", gpus=[0])
    fleet.run(waiting("b", limits(gpu=1)), "empty", gpus=[4])
    workload = deployment(PAIR, replicas=4)
    assert by_node(report("explain", "-A", workload), "replicasThatFit") == {"empty": (3,)}
    template = workload["spec"]["template"]
    template["metadata"] = {"labels": {**template["metadata"]["labels"], ALIGNMENT_LABEL: "required"}}
    for flags in ((), ("--as-written",)):
        assert by_node(report("explain", "-A", workload, *flags), "replicasThatFit") == {"empty": (2,)}


def test_the_label_does_not_hold_a_pod_that_the_webhook_passes_over(fleet, report):
    fragment(fleet, "tight")
    pinned = labelled(waiting("pinned", limits(gpu=2), nodeName="tight"), "required")
    ((schedulable, notes),) = by_node(report("explain", "-A", pinned), "schedulable", "notes").values()
    assert schedulable and "passes over a pod that is created with a nodeName" in str(notes)


def test_a_note_says_that_the_namespace_was_not_read(fleet, topo, viewer):
    fragment(fleet, "tight")
    status, output, _ = topo("explain", "-A", PAIR, kubeconfig=viewer)
    assert status == 0 and "The namespace default was not read" in words_of(output)


@pytest.mark.parametrize("blocking", ["tight-a", "tight-b"])
def test_the_pods_in_the_way_are_those_with_the_label_of_the_aligned_shape(
    bed, fleet, report, topo, blocking
):
    """The pod has no label of its own, as under `--alignment=required`. Either holder would do."""
    fragment(fleet, "tight")
    digest = requests_and_shape(PAIR, must_be_aligned=True)[1].digest
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term_for(digest)]}}
    fleet.create(waiting("pair", limits(gpu=2), affinity=affinity))
    bed.api.call("PATCH", f"{PODS}/{blocking}", {"metadata": {"labels": {BLOCKS_PREFIX + digest: "1"}}})
    (near,) = report("explain", "pod/pair")["nearest"]
    assert [pod["pod"] for pod in near["inTheWay"]] == [f"default/{blocking}"]
    assert [(short["resource"], short["needs"], short["free"]) for short in near["short"]] == [(GPU, 2, 1)]
    status, output, _ = topo("explain", "pod/pair")
    assert status == 1 and "1 node, not now: It requires alignment" in words_of(output)


def figures(plan):
    return {
        row["way"]: (row["splitPods"], row["podsNotRunning"], len(row["shutOut"])) for row in plan["ways"]
    }


@pytest.mark.parametrize("is_open", [True, False])
def test_plan_moves_a_split_pod_only_to_a_node_that_is_open_to_it(fleet, report, is_open):
    fragment(fleet, "tight", "none")
    fleet.run(waiting("tight-c", limits(gpu=2)), "tight", gpus=[3, 7])
    fleet.add_node("empty", "none", taints=[] if is_open else [{"key": "theirs", "effect": "NoSchedule"}])
    stuck = 0 if is_open else 1
    plan = report("plan")
    assert figures(plan) == {
        "none": (1, 0, 0),
        "best-effort": (1, 0, 0),
        "preferred": (stuck, 0, 0),
        "required": (0, stuck, 0),
        "restricted": (0, stuck, 0),
        "single-numa-node": (0, stuck, 0),
    }
    assert plan["recommendation"]["way"] == "preferred"
    assert ("would still run split" in str(plan["recommendation"]["reasons"])) != is_open


@pytest.mark.parametrize("flags", [(), ("--topology-manager-policy=restricted",)])
def test_plan_lets_a_whole_node_pod_keep_its_gpus(fleet, report, topo, flags):
    fleet.add_node("gpu-1", "best-effort")
    fleet.run(waiting("whole", limits(12, 8)), "gpu-1", cpus=[*range(1, 8), *range(17, 22)], gpus=range(8))
    by_way = figures(report("plan", *flags))
    assert by_way["none"] == (None, None, 0) and by_way["required"] == (0, 0, 0)
    assert by_way["restricted"] == by_way["single-numa-node"] == (0, 1, 1)
    text = words_of(topo("plan", *flags)[1])
    assert "Recommended: best-effort, webhook.alignment=preferred" in text
    assert "Pod default/whole can run unchanged under best-effort" in text and f"{GPU}: 4" not in text


def test_plan_keeps_the_guarantee_of_a_pool_that_is_strict_today(fleet, report):
    fleet.add_node("gpu-1", "single-numa-node")
    assert report("plan")["recommendation"]["way"] == "required"
    with_memory = report("plan", "--memory-manager-policy=Static")["recommendation"]
    assert "With the memory manager, kubelet can refuse" in with_memory["reasons"][-1]


def test_plan_recommends_no_policy_where_nothing_is_aligned_and_says_when_it_cannot_tell(fleet, report):
    fleet.add_node("cpu-1", "none", gpus_per_zone=0)
    assert report("plan", "--cpu-manager-policy=none")["recommendation"]["way"] == "none"
    fleet.add_bare_node("bare", labels={"pool": "bare"})
    plan = report("plan", "-l", "pool=bare")
    assert (plan["ways"], plan["recommendation"]["way"]) == ([], "unknown")
