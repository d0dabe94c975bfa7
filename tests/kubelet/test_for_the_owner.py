"""What `kubectl topo` tells about a waiting pod, with the webhook and two kubelets under `restricted`."""

import json
from contextlib import ExitStack

import pytest

from tests.support.cluster import rule
from tests.support.fleet import words_of
from tests.support.workers import fate, submit
from tests.testbed.api import PODS
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.pods import GPU, deployment, limits, parked, pod
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers


@pytest.fixture(scope="module")
def cluster(root):
    with cluster_for_workers() as bed, ExitStack() as stack:
        settings = {"topologyManagerPolicy": "restricted", "memoryManagerPolicy": "None"}
        bed.workers = start_workers(stack, [Worker(bed, number, **settings) for number in range(2)])
        stack.enter_context(Webhooks(bed)).give_time()
        bed.kubectl("create", "namespace", "other")
        until(lambda: bed.api.get("/api/v1/namespaces/other/serviceaccounts/default"))
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "tenant"}}
        bed.apply(role | {"rules": [rule("", "pods events", "get list"), rule("apps", "*", "get list")]})
        bed.kubectl("create", "rolebinding", "tenant", "--role=tenant", "--user=tenant")
        until(lambda: "affinity" in bed.api.call("POST", f"{PODS}?dryRun=All", waiting_pair())["spec"])
        yield bed


@pytest.fixture
def bed(cluster):
    yield cluster
    cluster.kubectl("delete", "deployments,poddisruptionbudgets", "--all", "-A", "--cascade=foreground")
    cluster.kubectl("delete", "pods", "--all", "-n", "other")
    cluster.remove_pods()


def waiting_pair():
    return {
        "metadata": {"name": "pair"},
        "spec": deployment(parked(pod("", limits(gpu=2))))["spec"]["template"]["spec"],
    }


def topo(bed, *words):
    command = [TOPO_UPDATER.with_name("kubectl-topo"), *words, f"--kubeconfig={bed.admin_kubeconfig}"]
    return bed.launcher.run(*command, check=False).stdout


def free_gpus(bed):
    return [worker.free_gpus() for worker in bed.workers]


def deploy(bed, name, gpus, namespace="default"):
    manifest = deployment(parked(pod(name, limits(gpu=gpus))))
    manifest["metadata"] = {"name": name, "namespace": namespace}
    bed.apply(manifest)


def fragment(bed):
    """Another tenant leaves one GPU free in each zone. Only the pod of `small` on worker-1 can move."""
    bed.kubectl("cordon", "worker-0")
    for name, gpus, free in (("big", 3, [1, 4]), ("pair", 2, [1, 2])):
        deploy(bed, f"secret-{name}", gpus, "other")
        until_equal(bed.workers[1].free_gpus, free)
    deploy(bed, "secret-filler", 1, "other")
    until_equal(bed.workers[1].free_gpus, [0, 2])
    deploy(bed, "secret-small", 1, "other")
    until_equal(bed.workers[1].free_gpus, [0, 1])
    bed.kubectl("delete", "deployment", "secret-filler", "-n", "other")
    bed.kubectl("uncordon", "worker-0")
    for name in ("secret-left", "secret-right"):
        manifest = parked(pod(name, limits(gpu=3)))
        manifest["metadata"]["namespace"] = "other"
        manifest["spec"]["nodeName"] = "worker-0"
        bed.apply(manifest)
    until_equal(lambda: free_gpus(bed), [[1, 1], [1, 1]])


def test_a_hung_rollout_is_explained_to_its_owner_and_mended_by_the_administrators_commands(bed):
    fragment(bed)
    deploy(bed, "server", 2)

    def for_tenant(*flags):
        return topo(bed, "explain", "deployment/server", "--as=tenant", *flags)

    until_equal(lambda: (json.loads(for_tenant("-ojson"))["wait"] or {}).get("outlook"), "not now")
    text = words_of(for_tenant())
    assert "zone node-0 has 1 of the 2" in text and "which topo-updater has added" in text
    assert "With that right, this command says what each node lacks" in text and "secret" not in text

    idle = [{"resource": GPU, "devices": 2, "pods": 1}]
    assert [json.loads(topo(bed, command, "-ojson"))["idle"] for command in ("nodes", "plan")] == [idle, idle]

    moves = json.loads(topo(bed, "explain", "deployment/server", "-ojson"))["moves"]
    (move,) = moves["evict"]
    assert move["pod"].startswith("other/secret-small") and move["fitsOn"] == "worker-0"
    bed.launcher.run("sh", "-ec", "\n".join(moves["commands"]))
    until_equal(lambda: fate(bed, moves["pod"].removeprefix("default/")), "worker-1")
    until_equal(lambda: free_gpus(bed), [[0, 1], [1, 0]])
    assert "Failed" not in str([stored["status"]["phase"] for stored in bed.api.get("/api/v1/pods")["items"]])
    assert json.loads(topo(bed, "nodes", "-ojson"))["idle"] == []


def test_a_tenant_learns_that_a_pod_never_fits_and_how_it_keeps_its_gpus(bed):
    for number in range(2):  # the webhook closes a node through the daemon's pod
        daemon = parked(pod(f"daemon-{number}"))
        daemon["metadata"] |= {
            "namespace": "topo-updater",
            "labels": {"app.kubernetes.io/name": "topo-updater"},
        }
        daemon["spec"]["nodeName"] = f"worker-{number}"
        bed.apply(daemon)

    def submit_whole_node(name, cpus):
        submit(bed, name, 8, containers=parked(pod("", limits(cpus, 8)))["spec"]["containers"])

    submit_whole_node("whole", 16)
    until(lambda: "will never fit" in topo(bed, "explain", "pod/whole", "--as=tenant"))
    text = words_of(topo(bed, "explain", "pod/whole", "--as=tenant"))
    assert f"it needs 2 for its {GPU} and 1 for its cpu" in text
    assert "Fix: ask for cpu: 18 in app-0, or ask for cpu: 15.9 in app-0 (shared CPUs), or use a node" in text
    until(lambda: "blocks." in bed.kubectl("get", "pods", "-n", "topo-updater", "--show-labels"))
    assert "daemon-" not in topo(bed, "explain", "pod/whole", "-ojson")

    submit_whole_node("more-cpus", 18)
    submit_whole_node("shared-cpus", "15.9")
    until_equal(lambda: {fate(bed, "more-cpus"), fate(bed, "shared-cpus")}, {"worker-0", "worker-1"})
