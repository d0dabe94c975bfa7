"""Two replicas of the webhook, with the default scheduler and three real kubelets."""

import json
import time
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from hack.bench.waves import MIXES, run_waves
from tests.support.cluster import events
from tests.support.preemption import HOSTNAME, away_from
from tests.support.workers import fate, labelled, not_terminating, place, submit
from tests.testbed.api import NRTS, PODS
from tests.testbed.control_plane import MANIFESTS
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.pods import limits, on_host_network, parked, pod, unbound
from tests.testbed.waiting import is_steady, until, until_equal
from tests.testbed.webhook import CONFIGURATIONS, Webhooks, updates_are_refused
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
        bed.kubectl("create", "priorityclass", "patient", "--value=10", "--preemption-policy=Never")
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
    assert labelled(bed) == set()

    submit(bed, "second", 2)
    until_equal(lambda: (fate(bed, "second"), labelled(bed)), ("Unschedulable", {"left"}))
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


@pytest.fixture
def split(bed):
    """worker-0 has one free GPU in each zone."""
    place(bed, 0, "left", 3)
    place(bed, 0, "right", 3, "middle")
    return bed


def test_a_pod_that_was_created_while_no_replica_answered_reaches_the_node_with_room(split):
    with killed(split.webhooks):
        stored = submit(split, "bare", 2, prefers=0, schedulingGates=[{"name": "example.com/wait"}])
    assert "blocks." not in str(stored["spec"])
    split.api.call("PATCH", f"{PODS}/bare", {"spec": {"schedulingGates": None}})
    until_equal(lambda: fate(split, "bare"), "worker-1")


@pytest.mark.long
@pytest.mark.parametrize("hostname", [None, "worker-0"], ids=["missing", "shared"])
def test_a_pod_reaches_the_node_with_room_whatever_the_host_names(split, hostname):
    def set_hostname(node, value, **labels):
        split.api.call(
            "PATCH", f"/api/v1/nodes/{node}", {"metadata": {"labels": {HOSTNAME: value, **labels}}}
        )

    preferred = [
        {"weight": 100, "preference": {"matchExpressions": [{"key": "liked", "operator": "Exists"}]}}
    ]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    for name in ("f", "g"):
        place(split, 1, name, 4)
    set_hostname("worker-0", hostname, liked="yes")
    set_hostname("worker-1", hostname)
    try:
        submit(split, "pair", 2, affinity=affinity)
        until_equal(lambda: fate(split, "pair"), "SchedulerError")
        split.remove_pod("f")
        until_equal(lambda: fate(split, "pair"), "worker-1")
        assert labelled(split) == set()
    finally:
        set_hostname("worker-0", "worker-0", liked=None)
        set_hostname("worker-1", "worker-1")


@pytest.mark.long
def test_where_a_policy_refuses_our_label_a_pod_reaches_the_room_or_is_told_why_it_waits(split):
    with updates_are_refused(split, "pods", f"{PODS}/left"):
        submit(split, "pair", 2, prefers=0)
        until_equal(lambda: fate(split, "pair"), "worker-1")
        submit(split, "pinned", 2, nodeSelector={HOSTNAME: "worker-0"})
        [message] = until(lambda: events(split, "LabelRefused"))
    assert "pods are immutable here" in message and "left" not in message and "right" not in message
    assert "Grant it" not in "".join(replica.log_text() for replica in split.webhooks.replicas)


@pytest.mark.parametrize("priority", ["low", pytest.param("patient", marks=pytest.mark.long)])
def test_where_the_scheduler_passes_over_the_nominated_node_the_labels_take_over(split, priority):
    """We do not look at host ports. No nomination may be left, or an autoscaler would skip the pod."""
    with_port = parked(pod("", limits(gpu=2)))["spec"]["containers"]
    with_port[0]["ports"] = [{"containerPort": 80, "hostPort": 8099}]
    submit(
        split, "first", 2, nodeSelector={HOSTNAME: "worker-1"}, containers=with_port, priorityClassName="high"
    )
    until_equal(lambda: fate(split, "first"), "worker-1")
    nominations = split.webhooks.metric('nominations_total{result="set"}')
    submit(split, "second", 2, containers=with_port, priorityClassName=priority)
    until_equal(lambda: (fate(split, "second"), labelled(split)), ("Unschedulable", {"left"}))
    until(lambda: "nominatedNodeName" not in split.api.get(f"{PODS}/second")["status"])
    assert split.webhooks.metric('nominations_total{result="set"}') > nominations


@pytest.mark.long
@pytest.mark.parametrize("avoided", ["near", "without-gpu"])
def test_a_pod_with_an_anti_affinity_of_its_own_is_woken_although_no_node_is_full(split, avoided):
    for name, gpus in (("near", 3), ("far", 3), ("without-gpu", 0)):
        place(split, 1, name, gpus, "middle")
    split.api.call("PATCH", f"{PODS}/{avoided}", {"metadata": {"labels": {"app": "near"}}})
    submit(split, "spread", 2, affinity=away_from("near"), priorityClassName="low")
    until_equal(lambda: fate(split, "spread"), "Unschedulable")
    split.remove_pod("left")
    until_equal(lambda: fate(split, "spread"), "worker-0")


def test_a_bare_pod_with_an_anti_affinity_of_its_own_can_be_applied_again_and_finds_room(split):
    manifest = parked(unbound(pod("peer", limits(gpu=2))))
    del manifest["spec"]["nodeName"]
    manifest["spec"] |= {"affinity": away_from("peer"), "nodeSelector": {HOSTNAME: "worker-0"}}
    file = split.folder / "peer.json"
    file.write_text(json.dumps(manifest))
    for _ in range(2):
        split.kubectl("apply", "-f", file)
    until_equal(lambda: fate(split, "peer"), "SchedulerError")
    split.remove_pod("left")
    until_equal(lambda: fate(split, "peer"), "worker-0")


@pytest.mark.long
def test_a_pod_with_an_anti_affinity_of_its_own_is_woken_where_some_node_is_full(bed):
    place(bed, 1, "f", 4)
    place(bed, 1, "g", 4)
    place(bed, 0, "left", 3)
    place(bed, 0, "right", 3, "middle")
    theirs = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [theirs]}}
    submit(bed, "spread", 2, affinity=affinity, priorityClassName="low")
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
        submit(bed, "pinned", 3, nodeSelector={HOSTNAME: "worker-2"})
        until_equal(lambda: (fate(bed, "pinned"), labelled(bed)), ("Unschedulable", {"daemon"}))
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
    containers = parked(pod("", limits(2, 2)))["spec"]["containers"]
    submit(bed, "pair", 2, nodeSelector={HOSTNAME: "worker-0"}, containers=containers)
    until_equal(lambda: fate(bed, "pair"), "Unschedulable")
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
        submit(bed, "single", 1, nodeSelector=here)
        until_equal(lambda: fate(bed, "single"), "worker-0")
        assert fate(bed, "pair") == "SchedulerError"
        submit(bed, "elsewhere", 2, prefers=0)
        until_equal(lambda: fate(bed, "elsewhere"), "worker-1")
        bed.remove_pods(
            "left", "single"
        )  # the object says what `left` held, and `right` cannot fill both zones
        until_equal(lambda: fate(bed, "pair"), "worker-0")
    finally:
        daemon.start()
        until(daemon.is_ready)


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
