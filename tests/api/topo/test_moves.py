"""The pods to move, the devices that are idle while pods wait, and what a tenant is told."""

import pytest

from tests.support.cluster import grant
from tests.support.fleet import owned_by, waiting, words_of
from tests.testbed.karpenter import NODES
from tests.testbed.pods import GPU, burstable, deployment, limits
from tests.testbed.waiting import until
from topo_updater.fleet import reader

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
AWAY_FROM_B = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "b"}}}
        ]
    }
}


def run(fleet, name, node, gpus, kind="ReplicaSet", annotations=None, **spec):
    manifest = waiting(name, limits(gpu=len(gpus)), **spec)
    owner = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "uid": name}}
    manifest = owned_by(owner, manifest, name) if kind else manifest
    manifest["metadata"] |= {"labels": {"app": name}, "annotations": annotations}
    fleet.run(manifest, node, gpus=gpus)


def moves(report, name="pod/next"):
    found = report("explain", name)["moves"]
    return found and {move["pod"].removeprefix("default/"): move["fitsOn"] for move in found["evict"]}


@pytest.fixture
def nearly_full(fleet):
    """`first` has one free GPU in zone 1, beside three bare pods' GPUs. `second` has one in each zone."""
    for name in ("first", "second"):
        fleet.add_node(name, labels={"name": name})
    run(fleet, "a", "first", [0, 1, 2, 3], kind="")
    run(fleet, "c", "first", [4, 5], kind="")
    run(fleet, "b", "second", [0, 1, 2], kind="")
    run(fleet, "d", "second", [4, 5, 6], kind="")
    fleet.create(waiting("next", limits(gpu=2)))
    return fleet


@pytest.mark.parametrize("most_pods_read", [2000, 0])
def test_a_pod_that_fits_elsewhere_is_named(nearly_full, report, topo, monkeypatch, most_pods_read):
    monkeypatch.setattr(reader, "MAX_PODS_READ", most_pods_read)
    monkeypatch.setattr(reader, "MAX_NODES_ASKED", 0)
    run(nearly_full, "small", "first", [6])
    assert moves(report) == {"small": "second"}
    text = topo("explain", "pod/next")[1]
    assert "default/small, whose replacement fits on second" in text and "/pods/small/eviction -f -\n" in text


@pytest.mark.parametrize(
    "how",
    [
        {"kind": ""},
        {"kind": "Job"},
        {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        {"nodeSelector": {"name": "first"}},
        {"affinity": AWAY_FROM_B},
        {"tolerations": [{"operator": "Exists"}]},
        {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    ],
    ids=str,
)
def test_a_pod_that_might_not_run_again_is_not_named(nearly_full, report, topo, how):
    run(nearly_full, "small", "first", [6], **how)
    assert moves(report) is None
    assert "No set of up to 4 pods was found" in words_of(topo("explain", "pod/next")[1])


@pytest.mark.parametrize(
    ("allowed", "selector", "is_named"),
    [([1], {"matchLabels": {"app": "small"}}, True), ([0], {}, False), ([1, 1], {}, False)],
)
def test_no_budget_is_broken(bed, nearly_full, report, allowed, selector, is_named):
    run(nearly_full, "small", "first", [6])
    try:
        for number, count in enumerate(allowed):
            budget = {"metadata": {"name": f"budget-{number}"}, "spec": {"selector": selector}}
            bed.api.call("POST", BUDGETS, budget)
            bed.api.call(
                "PATCH", f"{BUDGETS}/budget-{number}/status", {"status": {"disruptionsAllowed": count}}
            )
        assert bool(moves(report)) == is_named
    finally:
        bed.api.delete(BUDGETS)


def test_the_fewest_pods_move_and_each_has_room_of_its_own(fleet, report):
    for name in ("first", "second"):
        fleet.add_node(name)
    for name, gpus in {"a": [0], "b": [1], "c": [2], "d": [4, 5], "e": [6]}.items():
        run(fleet, name, "first", gpus)
    run(fleet, "f", "second", [0, 1], kind="")
    run(fleet, "g", "second", [4, 5, 6], kind="")
    made = fleet.create(deployment(waiting("server", limits(gpu=4))))
    fleet.create(owned_by(made, waiting("", limits(gpu=4)), "server-1"))
    assert moves(report, "deployment/server") == {"d": "second", "e": "second"}
    run(fleet, "h", "second", [2, 3], kind="")
    assert moves(report, "deployment/server") is None


@pytest.mark.parametrize(("gpu", "others", "found"), [(4, [5, 6], {"small": "only"}), (0, [1, 2], None)])
def test_a_pod_may_come_back_to_its_node_if_it_cannot_take_the_room_again(fleet, report, gpu, others, found):
    """kubelet gives the replacement the lowest zone that has a GPU."""
    fleet.add_node("only")
    run(fleet, "small", "only", [gpu])
    run(fleet, "pair", "only", others, kind="")
    run(fleet, "large", "only", [number ^ 4 for number in (gpu, *others)], kind="")
    fleet.create(waiting("next", limits(gpu=2)))
    assert moves(report) == found


def test_idle_devices_are_those_that_waiting_pods_would_get_but_for_the_zones(bed, nearly_full, report, topo):
    def idle():
        figures = [report(command)["idle"] for command in ("nodes", "plan")]
        assert figures[0] == figures[1]
        return [(entry["devices"], entry["pods"]) for entry in figures[0]]

    run(nearly_full, "small", "first", [6])
    assert idle() == [(2, 1)]
    assert f"Idle because of zones: 2 {GPU}, which would start 1 waiting pod." in topo("plan")[1]
    nearly_full.create(waiting("twin", limits(gpu=2)))
    nearly_full.create(waiting("too-large", limits(gpu=3)))
    assert idle() == [(2, 1)]
    nearly_full.add_node("empty")
    assert idle() == []
    bed.api.call("PATCH", f"{NODES}/empty", {"spec": {"unschedulable": True}})
    assert idle() == [(2, 1)]


def test_nodes_counts_no_cordoned_node_and_gives_unmanaged_memory_once(bed, fleet, report, topo):
    for name in ("open", "closed"):
        fleet.add_node(name)
    bed.api.call("PATCH", f"{NODES}/closed", {"spec": {"unschedulable": True}})
    fleet.run(burstable("cache", memory="7Gi"), "open")
    assert {entry["free"] for entry in report("nodes")["stranded"]} == {8}
    text = words_of(topo("nodes")[1])
    assert "closed single-numa-node/container - - - ok, node cordoned" in text
    assert "open single-numa-node/container 14|16 50Gi 4|4 ok" in text
    detail = topo("nodes", "open")[1]
    assert "not handed out by zone: 50Gi memory" in detail and "57Gi" not in detail


def test_a_tenant_without_an_event_gets_the_schedulers_word_and_no_guess(bed, fleet, topo):
    token = grant(bed, "tenant")
    bed.kubectl("create", "role", "tenant", "--verb=get", "--resource=pods")
    bed.kubectl("create", "rolebinding", "tenant", "--role=tenant", "--serviceaccount=topo-updater:tenant")
    kubeconfig = bed.kubeconfig("tenant", token)
    condition = {"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available"}
    fleet.create(waiting("next", limits(gpu=2)), status={"conditions": [condition]})
    fleet.add_node("gpu-1")
    run(fleet, "running", "gpu-1", [0])
    text = words_of(until(lambda: topo("explain", "pod/next", kubeconfig=kubeconfig)[1]))
    assert "The pod next waits for a node. The scheduler says: 0/1 nodes are available" in text
    assert "It is on gpu-1." in topo("explain", "pod/running", kubeconfig=kubeconfig)[1]
