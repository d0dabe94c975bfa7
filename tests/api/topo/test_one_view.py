"""The webhook and `kubectl topo` read the same nodes on a real API server, and must agree on each."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.fleet import waiting
from tests.testbed.api import NRTS, PODS, ApiError
from tests.testbed.karpenter import NODES
from tests.testbed.pods import limits
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import Webhooks
from topo_updater.admission.alignment import ALIGNMENT_LABEL

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
HOSTNAME = "kubernetes.io/hostname"
"""The webhook labels no pod on a node that lacks this label."""
STANDINGS = {
    "current": "current",
    "owned-by-a-namespace": "current",
    "beside-a-plain-pod": "current",
    "of-an-earlier-node": "stale",
    "not-ready": "stale",
    "behind": "stale",
    "crashed": "stale",
    "foreign": "unusable-object",
    "uncertain": "unusable-object",
    "missing": "no-object",
}


@pytest.fixture(scope="module")
def webhooks(bed):
    with Webhooks(bed, replicas=1) as made:
        made.give_time()
        yield made


def add_split_node(fleet, name, policy="single-numa-node"):
    """It has one free GPU in each zone."""
    fleet.add_node(name, policy, labels={HOSTNAME: name})
    fleet.run(waiting(f"left-{name}", limits(gpu=3)), name, gpus=[0, 1, 2])
    fleet.run(waiting(f"right-{name}", limits(gpu=3)), name, gpus=[4, 5, 6])


def spoil_objects(bed, fleet):
    def own(name, kind):
        owner = {"apiVersion": "v1", "kind": kind, "name": name, "uid": "other"}
        bed.api.call("PATCH", f"{NRTS}/{name}", {"metadata": {"ownerReferences": [owner]}})

    def attributes_of(name):
        return bed.api.get(f"{NRTS}/{name}")["attributes"]

    own("owned-by-a-namespace", "Namespace")
    own("of-an-earlier-node", "Node")
    fleet.create(waiting("plain", nodeName="beside-a-plain-pod"), {"phase": "Running"})
    down = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    bed.api.call("PATCH", f"{NODES}/not-ready/status", {"status": down})
    fleet.create(waiting("unshown", limits(gpu=1), nodeName="behind"), {"phase": "Running"})
    daemon = waiting("daemon", nodeName="crashed")
    daemon["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d"}
    ]
    daemon["spec"]["containers"][0] |= {"name": "app", "command": ["topo-updater"]}
    fleet.create(daemon, {"containerStatuses": [{"name": "app", "state": {"terminated": {"exitCode": 1}}}]})
    of_any_exporter = [
        entry for entry in attributes_of("foreign") if entry["name"].startswith("topologyManager")
    ]
    bed.api.call("PATCH", f"{NRTS}/foreign", {"attributes": of_any_exporter})
    doubt = {"name": "uncertain", "value": "kubelet-content-unknown"}
    bed.api.call("PATCH", f"{NRTS}/uncertain", {"attributes": [*attributes_of("uncertain"), doubt]})
    bed.api.delete(f"{NRTS}/missing")


def to_the_command(listed, explained):
    """A node's standing, in the webhook's words."""
    if "Another exporter" in str(explained["notes"]):
        return "unusable-object"
    if listed["status"] == "ok" and not listed["uncertainBecause"]:
        assert explained["verdict"] == "refused"
        return "current"
    assert explained["verdict"] == "unknown"
    return {"ok": "unusable-object", "missing": "no-object", "stale": "stale"}[listed["status"]]


def to_the_webhook(bed, webhooks, node):
    """It binds a pod of two GPUs, and takes that away again."""
    name = bed.api.call("POST", PODS, waiting(f"probe-{node}", limits(gpu=2)))["metadata"]["name"]
    try:
        bed.api.call("POST", f"{PODS}/{name}/binding", {"metadata": {"name": name}, "target": {"name": node}})
    except ApiError as error:
        if "are not known just now" in str(error):
            return "stale"
        return "current" if "would refuse the pod" in str(error) else "busy"
    finally:
        bed.api.delete(f"{PODS}/{name}", grace=0)

    def logged():
        lines = map(json.loads, webhooks.replicas[0].log_text().splitlines())
        return [line["detail"] for line in lines if line["event"] == "binding" and line["node"] == node]

    return until(logged)[-1]


def get_denied(bed, name, node):
    """The webhook labels only for a denied pod that still waits a moment later, which a probe does not."""

    def is_denied():
        with pytest.raises(ApiError) as denial:
            binding = {"metadata": {"name": name}, "target": {"name": node}}
            bed.api.call("POST", f"{PODS}/{name}/binding", binding)
        return f"kubelet on {node} would" in str(denial.value)

    until(is_denied)


def labelled(bed):
    pods = (stored["metadata"] for stored in bed.api.get(PODS)["items"])
    return {f"default/{pod['name']}" for pod in pods if "blocks." in str(pod.get("labels"))}


def test_they_agree_on_each_node(bed, webhooks, fleet, report):
    for name in STANDINGS:
        add_split_node(fleet, name)
    spoil_objects(bed, fleet)
    explained = {
        node["node"]: node["pods"][0]
        for node in report("explain", "--all-nodes", waiting("pair", limits(gpu=2)))["nodes"]
    }
    listed = report("nodes")["nodes"]
    assert {node["node"]: to_the_command(node, explained[node["node"]]) for node in listed} == STANDINGS
    with ThreadPoolExecutor(len(STANDINGS)) as threads:  # a binding to a stale node is held for seconds

        def ask_about_each():
            return dict(
                zip(STANDINGS, threads.map(partial(to_the_webhook, bed, webhooks), STANDINGS), strict=True)
            )

        until_equal(ask_about_each, STANDINGS)

    fleet.create(waiting("pair", limits(gpu=2)))
    nearest = report("explain", "pod/pair")["nearest"]
    on_current_nodes = {name for name, standing in STANDINGS.items() if standing == "current"}
    assert {near["node"] for near in nearest} == on_current_nodes
    get_denied(bed, "pair", "current")
    until_equal(lambda: labelled(bed), {pod["pod"] for near in nearest for pod in near["inTheWay"]})


def test_they_agree_on_the_pods_in_the_way(bed, webhooks, fleet, report):
    for name, value in {"middle": 5, "high": 10}.items():
        fleet.create({"kind": "PriorityClass", "metadata": {"name": name}, "value": value})
    until(lambda: bed.api.call("POST", f"{PODS}?dryRun=All", waiting("probe", priorityClassName="high")))
    fleet.add_node("gpu", labels={HOSTNAME: "gpu"})
    serve = waiting("serve", limits(gpu=3))
    serve["metadata"]["labels"] = {"app": "serve"}
    fleet.run(serve, "gpu", gpus=[0, 1, 2])
    fleet.run(waiting("big", limits(gpu=2), priorityClassName="middle"), "gpu", gpus=[4, 5])
    fleet.run(waiting("small", limits(gpu=1), priorityClassName="middle"), "gpu", gpus=[6])
    fleet.create(waiting("urgent", limits(gpu=2), priorityClassName="high"))
    until_equal(lambda: to_the_webhook(bed, webhooks, "gpu"), "current")
    get_denied(bed, "urgent", "gpu")

    def both_name(name):
        (near,) = report("explain", "pod/urgent")["nearest"]
        assert [pod["pod"] for pod in near["inTheWay"]] == [name]
        until_equal(lambda: labelled(bed), {name})

    both_name("default/serve")
    budget = {
        "metadata": {"name": "serve"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "serve"}}},
    }
    bed.api.call("POST", BUDGETS, budget)
    both_name("default/small")
    bed.api.delete(f"{BUDGETS}/serve")


def test_they_agree_on_the_pods_in_the_way_of_a_pod_that_requires_alignment(bed, webhooks, fleet, report):
    add_split_node(fleet, "loose", "best-effort")
    # A binding is allowed until the replica has seen the pods. Those of this node come later than the others.
    add_split_node(fleet, "strict")
    until_equal(lambda: to_the_webhook(bed, webhooks, "strict"), "current")
    pair = waiting("pair", limits(gpu=2))
    pair["metadata"]["labels"] = {ALIGNMENT_LABEL: "required"}
    fleet.create(pair)
    get_denied(bed, "pair", "loose")
    nearest = report("explain", "pod/pair")["nearest"]
    assert {near["node"] for near in nearest} == {"loose", "strict"}
    until_equal(lambda: labelled(bed), {pod["pod"] for near in nearest for pod in near["inTheWay"]})
