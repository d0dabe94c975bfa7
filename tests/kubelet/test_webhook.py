"""Two replicas of the webhook, with the default scheduler and three real kubelets."""

import json
import time
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from hack.bench.waves import MIXES, run_waves
from tests.support.cluster import events
from tests.testbed.api import NRTS, PODS
from tests.testbed.control_plane import MANIFESTS
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.pods import limits, on_host_network, parked, pod, unbound
from tests.testbed.waiting import is_steady, until, until_equal
from tests.testbed.webhook import CONFIGURATIONS, Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers


@pytest.fixture(scope="module")
def cluster(root):
    """worker-0 and worker-1 have two zones of four GPUs. worker-2 has four zones of two, and is cordoned."""
    with cluster_for_workers() as bed, ExitStack() as stack:
        workers = [Worker(bed, 0), Worker(bed, 1), Worker(bed, 2, zones=4, gpus_per_zone=2)]
        bed.workers = start_workers(stack, workers, "--follow-up-writes=false")
        cordon(bed, 2, True)
        for name, value in {"low": 10, "middle": 20, "high": 30}.items():
            bed.kubectl("create", "priorityclass", name, f"--value={value}")
        bed.webhooks = stack.enter_context(Webhooks(bed))
        bed.webhooks.give_time()
        yield bed


@pytest.fixture
def bed(cluster):
    yield cluster
    print(*(replica.log_text()[-2000:] for replica in cluster.webhooks.replicas))
    cluster.remove_pods()


def cordon(bed, number, is_cordoned):
    bed.api.call("PATCH", f"/api/v1/nodes/worker-{number}", {"spec": {"unschedulable": is_cordoned}})
    until_equal(lambda: bool(bed.workers[number].node()["spec"].get("taints")), is_cordoned)


def place(bed, number, name, gpus, priority="low"):
    """Puts a pod on a node, past the scheduler. kubelet fills the lowest zone first."""
    manifest = parked(pod(name, limits(gpu=gpus)))
    manifest["spec"] |= {"nodeName": f"worker-{number}", "priorityClassName": priority}
    assert bed.verdict(manifest) == "admitted"


def submit(bed, name, gpus, prefers=None, **spec):
    manifest = parked(unbound(pod(name, limits(gpu=gpus))))
    if prefers is not None:
        expression = {"key": "kubernetes.io/hostname", "operator": "In", "values": [f"worker-{prefers}"]}
        preferred = [{"weight": 100, "preference": {"matchExpressions": [expression]}}]
        spec["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    manifest["spec"] |= spec
    return bed.api.call("POST", PODS, manifest)


def fate(bed, name):
    """Its node once kubelet has admitted it, and else kubelet's or the scheduler's reason."""
    stored = bed.api.get(f"{PODS}/{name}")
    status = stored["status"]
    if status["phase"] == "Failed":
        return status["reason"]
    if status.get("containerStatuses"):
        return stored["spec"]["nodeName"]
    return status["conditions"][0].get("reason")


def labelled(bed):
    pods = bed.api.get("/api/v1/pods")["items"]
    return {
        stored["metadata"]["name"] for stored in pods if "blocks." in str(stored["metadata"].get("labels"))
    }


def not_terminating(bed):
    pods = (stored["metadata"] for stored in bed.api.get(PODS)["items"])
    return {metadata["name"] for metadata in pods if "deletionTimestamp" not in metadata}


def test_with_room_nothing_is_labelled_and_an_idle_cluster_gets_no_write(bed):
    assert "blocks.topo-updater.io/" in str(submit(bed, "pair", 2)["spec"]["affinity"])
    assert "affinity" not in submit(bed, "single", 1)["spec"]
    until(lambda: all(fate(bed, name) in ("worker-0", "worker-1") for name in ("pair", "single")))
    until_equal(lambda: sum(sum(worker.free_gpus()) for worker in bed.workers), 21)

    def versions():
        objects = [*bed.api.get(NRTS)["items"], *map(bed.api.get, CONFIGURATIONS)]
        return [stored["metadata"]["resourceVersion"] for stored in objects]

    until(lambda: is_steady(versions, 2))  # the daemons may still add the pods' UIDs
    assert bed.webhooks.metric("label_writes_total") == 0


def test_a_pod_goes_to_the_node_with_room_and_waits_where_none_has(bed):
    place(bed, 0, "left", 3)
    place(bed, 0, "right", 3, "middle")
    place(bed, 1, "full", 4)
    place(bed, 1, "half", 2)
    submit(bed, "first", 2, prefers=0)
    until_equal(lambda: fate(bed, "first"), "worker-1")
    assert labelled(bed) == {"left"}

    submit(bed, "second", 2)
    until_equal(lambda: fate(bed, "second"), "Unschedulable")
    sentence = "(zone node-0 has 1 of the 2 example.com/gpu, zone node-1 has 1 of the 2 example.com/gpu)."
    until(lambda: sentence in bed.kubectl("events", "--for=pod/second"))
    assert all(message.startswith("kubelet on worker-0 would") for message in events(bed, "WaitingForZone"))
    command = [TOPO_UPDATER, "explain", "pod/second", "-ojson", f"--kubeconfig={bed.admin_kubeconfig}"]
    report = json.loads(bed.launcher.run(*command, check=False).stdout)
    assert "the webhook's term" in report["notes"][0]
    assert "in its way here: default/left." in report["nodes"][0]["pods"][0]["notes"][-1]

    bed.remove_pod("right")  # it has no label, so only our removal of the other's wakes the pod
    until_equal(lambda: fate(bed, "second"), "worker-0")
    bed.remove_pods("first", "second")
    until_equal(lambda: labelled(bed), set())


@pytest.mark.long
def test_a_pod_with_an_anti_affinity_of_its_own_is_woken_where_some_node_is_full(bed):
    place(bed, 1, "f", 4)
    place(bed, 1, "g", 4)
    place(bed, 0, "left", 3)
    place(bed, 0, "right", 3, "middle")
    theirs = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [theirs]}}
    submit(bed, "spread", 2, affinity=affinity)
    until_equal(lambda: fate(bed, "spread"), "Unschedulable")
    bed.remove_pod("left")
    until_equal(lambda: fate(bed, "spread"), "worker-0")


def test_preemption_takes_the_fewest_pods_of_the_lowest_priority(bed):
    place(bed, 0, "a", 3, "middle")
    place(bed, 0, "b", 1)
    place(bed, 0, "c", 2, "middle")
    place(bed, 0, "d", 1)
    place(bed, 0, "e", 1)
    place(bed, 1, "f", 4, "high")
    place(bed, 1, "g", 4, "high")
    # By the totals alone, the scheduler would keep the oldest of b, d and e. So make b the youngest.
    bed.remove_pod("b")
    place(bed, 0, "b", 1)
    submit(bed, "urgent", 2, priorityClassName="high")
    until_equal(lambda: fate(bed, "urgent"), "worker-0")
    assert not_terminating(bed) == {"a", "b", "c", "f", "g", "urgent"}


def test_a_pod_that_one_kind_of_node_never_takes_reaches_another(bed):
    daemon = parked(pod("daemon"))
    daemon["metadata"] = {"name": "daemon", "labels": {"app.kubernetes.io/name": "topo-updater"}}
    daemon["spec"] |= {"nodeName": "worker-2", "priorityClassName": "system-node-critical"}
    ours = "/api/v1/namespaces/topo-updater/pods"
    until(lambda: bed.api.call("POST", ours, daemon))
    cordon(bed, 2, False)
    try:
        submit(bed, "probe", 0, nodeSelector={"kubernetes.io/hostname": "worker-2"})
        until_equal(lambda: fate(bed, "probe"), "worker-2")  # so the scheduler knows that the node is open
        submit(bed, "wide", 3, prefers=2)
        until(lambda: fate(bed, "wide") in ("worker-0", "worker-1"))
        assert labelled(bed) == {"daemon"}
    finally:
        cordon(bed, 2, True)
        bed.api.delete(ours, grace=0)


@pytest.mark.long
def test_a_pod_is_shelved_for_a_useless_new_node_and_woken_when_another_has_room(bed):
    shipped = yaml.safe_load_all((MANIFESTS / "webhook/topo-updater.yaml").read_text())
    template = next(manifest for manifest in shipped if manifest["kind"] == "Deployment")["spec"]["template"]
    replica = parked(pod("replica")) | {"metadata": {"name": "replica"}}
    replica["spec"] |= {"nodeName": "worker-0", "affinity": template["spec"]["affinity"]}
    ours = "/api/v1/namespaces/topo-updater/pods"
    until(lambda: bed.api.call("POST", ours, replica))
    for name in ("f", "g"):
        place(bed, 0, name, 4)
        place(bed, 1, f"other-{name}", 4)
    created = submit(bed, "wide", 3)["metadata"]["creationTimestamp"]
    until(lambda: time.strftime("%FT%TZ", time.gmtime()) > created)
    try:
        with Worker(bed, 3, zones=4, gpus_per_zone=2) as useless:
            useless.start_daemon()
            until(useless.daemon.is_ready)
            useless.start_plugin()
            until(lambda: events(bed, "FitsNoZone"))
            until_equal(lambda: fate(bed, "wide"), "Unschedulable")
        bed.remove_pod("f")
        until_equal(lambda: fate(bed, "wide"), "worker-0")
    finally:
        bed.api.delete(ours, grace=0)


@pytest.mark.long
def test_a_resize_that_kubelet_cannot_grant_leaves_the_node_closed(bed):
    bed.workers[0].load_busybox()
    wishful = on_host_network(pod("wishful", limits(2, 3)))
    wishful["spec"]["nodeName"] = "worker-0"
    bed.run_pod(wishful)
    place(bed, 0, "right", 3, "middle")
    resize = [
        {"op": "add", "path": f"/spec/containers/0/resources/{key}/cpu", "value": "30"}
        for key in ("requests", "limits")
    ]
    bed.api.call("PATCH", f"{PODS}/wishful/resize", resize)
    until(lambda: "Infeasible" in str(bed.api.get(f"{PODS}/wishful")["status"]))
    submit(bed, "pair", 2, prefers=0, containers=parked(pod("", limits(2, 2)))["spec"]["containers"])
    until_equal(lambda: fate(bed, "pair"), "worker-1")
    assert labelled(bed) == {"wishful"}


@pytest.mark.parametrize("mix", ["uneven", pytest.param("sidecars", marks=pytest.mark.long)])
def test_kubelet_refuses_no_pod_of_a_burst(bed, mix):
    shapes = [parked(unbound(shape)) for shape in MIXES[mix].pods]
    for _ in range(3):  # a loaded machine can make an object stale, and a binding then goes unchecked
        unchecked = bed.webhooks.bindings("unknown")
        figures = run_waves(bed, shapes, all_gpus=16, seed=1, waves=2)
        if not figures["refused"] or bed.webhooks.bindings("unknown") == unchecked:
            break
    assert figures["refused"] == 0 and figures["bound"] >= 8


def test_while_a_daemon_is_away_only_a_pod_that_kubelet_could_refuse_waits(bed):
    place(bed, 0, "left", 3)
    daemon = bed.workers[0].daemon
    daemon.kill()
    here = {"kubernetes.io/hostname": "worker-0"}
    try:
        place(bed, 0, "right", 3)
        submit(bed, "pair", 2, nodeSelector=here)
        until_equal(lambda: fate(bed, "pair"), "SchedulerError")
        bed.remove_pod("left")
        submit(bed, "single", 1, nodeSelector=here)
        until_equal(lambda: fate(bed, "single"), "worker-0")
        assert fate(bed, "pair") == "SchedulerError"
    finally:
        daemon.start()
        until(daemon.is_ready)
    until_equal(lambda: fate(bed, "pair"), "worker-0")


@pytest.mark.long
def test_the_daemon_removes_a_false_label_that_a_dead_webhook_has_left(bed):
    place(bed, 0, "left", 3)
    place(bed, 0, "right", 3, "middle")
    submit(bed, "waiting", 2, nodeSelector={"kubernetes.io/hostname": "worker-0"})
    until_equal(lambda: (fate(bed, "waiting"), labelled(bed)), ("Unschedulable", {"left"}))
    with killed(bed.webhooks):
        bed.remove_pod("right")
        until_equal(lambda: fate(bed, "waiting"), "worker-0", 90)
        assert labelled(bed) == set()


def test_with_the_webhook_killed_a_new_pod_runs(bed):
    with killed(bed.webhooks):
        assert "affinity" not in submit(bed, "pair", 2)["spec"]
        until(lambda: fate(bed, "pair") in ("worker-0", "worker-1"))


@contextmanager
def killed(webhooks):
    for replica in webhooks.replicas:
        replica.kill()
    try:
        yield
    finally:
        for replica in webhooks.replicas:
            replica.start()
            until(replica.is_ready)
