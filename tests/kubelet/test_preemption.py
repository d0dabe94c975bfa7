"""With the webhook, the scheduler evicts no pod in vain, and none that it would have spared without.

The nodes have two zones of four GPUs. Pods are on worker-0, or ask for it, unless a test says otherwise.
"""

from contextlib import ExitStack

import pytest

from tests.support.preemption import (
    HOSTNAME,
    REPLICA_SETS,
    Stage,
    add_priority_classes,
    away_from,
    beside,
    pods_of,
)
from tests.testbed.api import ApiError
from tests.testbed.daemon_pods import add_daemon_pod, daemons_replaced
from tests.testbed.pods import deployment, limits, parked, pod
from tests.testbed.waiting import stays_equal, until, until_equal
from tests.testbed.webhook import CONFIGURATIONS, Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers

ANOTHER_TRY = 12
"""Seconds within which the scheduler tries a woken pod again. Its longest back-off is 10 s."""
NEVER_CAME = 4
"""Seconds after which a webhook would conclude that a pod which it has seen was not stored."""
EARLY, LATE = "01234567", "89abcdef"
"""First digits of UIDs."""


@pytest.fixture(scope="module")
def cluster(root):
    with cluster_for_workers() as bed, ExitStack() as stack:
        bed.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": "other"}})
        add_priority_classes(bed)
        bed.workers = start_workers(stack, [Worker(bed, 0), Worker(bed, 1)])
        bed.webhooks = stack.enter_context(Webhooks(bed))
        bed.webhooks.give_time()
        for worker in bed.workers:
            add_daemon_pod(bed, worker)
        yield bed


@pytest.fixture
def stage(cluster):
    stage = Stage(cluster)
    yield stage
    print(*(replica.log_text()[-4000:] for replica in cluster.webhooks.replicas))
    stage.clear()
    until_equal(stage.labelled, set())


def victims_of(stage, name, node="worker-0", at_most=1):
    """All that were evicted until the pod has started there. It does not wait on once they are too many."""
    try:
        until(lambda: len(stage.evicted()) > at_most or stage.fate(name) == node)
    except TimeoutError:
        pytest.fail(f"{name} has not started ({stage.fate(name)}), and has evicted {stage.evicted()}")
    return stage.evicted()


def test_a_victims_replacement_does_not_take_the_cleared_zone(stage):
    worker = parked(pod("worker", limits(gpu=1)))
    worker["spec"] |= {"priorityClassName": "low", "nodeSelector": {HOSTNAME: "worker-0"}}
    stage.bed.api.call("POST", REPLICA_SETS, deployment(worker) | {"kind": "ReplicaSet"})
    until_equal(lambda: stage.fate("worker"), "worker-0")
    stage.place("filler", 3, "top")
    stage.place("fixed", 1, "top")
    stage.bed.remove_pod("filler")
    until_equal(stage.bed.workers[0].free_gpus, [3, 3])

    stage.submit("urgent", 4, "high")
    assert victims_of(stage, "urgent") == ["worker"]
    until_equal(stage.bed.workers[0].free_gpus, [0, 2])
    assert stage.evicted() == ["worker"]


def assert_that_a_budget_counts_before_the_number_of_victims(stage, node):
    stage.place("serve", 4, "low", node)
    stage.place("batch-1", 2, "low", node)
    stage.place("batch-2", 2, "low", node)
    stage.protect("serve")
    stage.submit("urgent", 4, "high", node)
    assert victims_of(stage, "urgent", node, at_most=2) == ["batch-1", "batch-2"]


def test_a_budget_counts_before_the_number_of_victims(stage):
    assert_that_a_budget_counts_before_the_number_of_victims(stage, "worker-0")


@pytest.mark.long
def test_a_budget_is_kept_on_a_node_that_aligns_nothing(stage):
    with ExitStack() as stack:
        start_workers(stack, [Worker(stage.bed, 2, topologyManagerPolicy="none")])
        stack.callback(stage.bed.remove_pods)  # while their kubelet is still there
        assert_that_a_budget_counts_before_the_number_of_victims(stage, "worker-2")
        assert stage.ever_labelled() == set()


@pytest.mark.long
def test_of_two_equal_pods_the_one_with_a_budget_is_spared(stage):
    """The totals have room, so the choice is the webhook's alone."""
    stage.place("batch", 3, "low", uid_digits=LATE)
    stage.place("serve", 3, "low", uid_digits=EARLY)
    stage.protect("serve")
    stage.submit("urgent", 2, "high")
    assert victims_of(stage, "urgent") == ["batch"]


@pytest.mark.long
def test_a_pod_that_can_never_fit_evicts_nobody_while_the_daemons_are_replaced(stage):
    for worker in stage.bed.workers:
        for number in range(3):
            stage.place(f"small-{number}-{worker.name}", 2, "low", worker.name)
    stage.submit("giant", 5, "high", node=None)
    until_equal(lambda: stage.fate("giant"), "Unschedulable")
    stays_equal(stage.evicted, [], NEVER_CAME)
    with daemons_replaced(stage.bed, stage.bed.workers):
        stays_equal(stage.evicted, [], ANOTHER_TRY)
    stays_equal(stage.evicted, [], ANOTHER_TRY)
    assert stage.fate("giant") == "Unschedulable"


@pytest.fixture
def uneven(stage):
    """Each zone of worker-0 has a big pod and a small one, and is full.

    For two GPUs the totals would take both small pods, in vain, and then a big one. That one is enough.
    """
    for name, gpus, priority in (("big", 3, "middle"), ("small", 1, "low")):
        for zone in (0, 1):
            stage.place(f"{name}-{zone}", gpus, priority)
    until_equal(stage.bed.workers[0].free_gpus, [0, 0])
    return stage


def assert_that_one_big_pod_is_evicted(stage, **spec):
    stage.submit("urgent", 2, "high", **spec)
    assert victims_of(stage, "urgent") in (["big-0"], ["big-1"])


@pytest.mark.long
def test_one_victim_beside_a_higher_pod_of_the_shape_that_never_preempts(uneven):
    """The twin waits for another node. Here it would take the room, and `urgent` would preempt again."""
    uneven.place("full-0", 4, "top", "worker-1")
    uneven.place("full-1", 4, "top", "worker-1")
    uneven.submit("twin", 2, "patient", "worker-1")
    until_equal(lambda: uneven.fate("twin"), "Unschedulable")
    assert_that_one_big_pod_is_evicted(uneven)


@pytest.mark.long
def test_one_victim_beside_a_higher_pod_of_the_shape_whose_selector_matches_no_node(uneven):
    uneven.submit("twin", 2, "top", "missing")
    until_equal(lambda: uneven.fate("twin"), "Unschedulable")
    assert_that_one_big_pod_is_evicted(uneven)


@pytest.mark.long
def test_one_victim_after_the_api_server_has_rejected_a_pod_of_the_shape(uneven):
    with pytest.raises(ApiError, match="AlreadyExists"):
        uneven.submit("big-0", 2, "high")
    stays_equal(uneven.evicted, [], NEVER_CAME)
    assert_that_one_big_pod_is_evicted(uneven)


@pytest.mark.long
def test_one_victim_after_a_pod_of_the_shape_has_ended_while_another_was_created(uneven):
    uneven.submit("earlier", 2, "middle", "missing")
    until_equal(lambda: uneven.fate("earlier"), "Unschedulable")
    with uneven.being_created(uneven.manifest("later", 2, "middle", "missing")):
        uneven.bed.remove_pod("earlier")
    stays_equal(uneven.evicted, [], NEVER_CAME)
    assert_that_one_big_pod_is_evicted(uneven)


def test_one_victim_where_its_anti_affinity_rules_out_the_node_with_room(uneven):
    uneven.place("source", 2, "top", "worker-1")
    assert_that_one_big_pod_is_evicted(uneven, node=None, affinity=away_from("source"))


@pytest.mark.long
def test_one_victim_where_a_local_volume_rules_out_the_node_with_room(uneven):
    api, claims = uneven.bed.api, "/api/v1/namespaces/default/persistentvolumeclaims"
    here = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["worker-0"]}]}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = {"capacity": {"storage": "1Gi"}, "local": {"path": "/never"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [here]}}
    api.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "disk"}, "spec": common | volume})
    # The test bed has no controller that binds claims.
    bound = {"name": "disk", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = {"volumeName": "disk", "resources": {"requests": {"storage": "1Gi"}}}
    api.call("POST", claims, {"metadata": bound, "spec": common | claim})
    volumes = [{"name": "never", "persistentVolumeClaim": {"claimName": "disk"}}]
    assert_that_one_big_pod_is_evicted(uneven, node=None, volumes=volumes)


@pytest.mark.long
def test_a_terminating_pod_that_outranks_the_preemptor_does_not_hold_it_up(stage):
    stage.place_terminating("leaving", 4, "top")
    stage.place("batch", 4, "low")
    stage.submit("urgent", 4, "high")
    assert victims_of(stage, "urgent") == ["batch"]
    assert stage.bed.phase("leaving") == "Running"


@pytest.mark.long
def test_of_equal_pods_the_one_that_holds_least_is_labelled_and_evicted(stage):
    stage.place("big", 3, "low", uid_digits=EARLY)
    stage.place("fixed", 2, "top")
    stage.place("filler", 1, "top")
    stage.place("small", 1, "low", uid_digits=LATE)
    stage.bed.remove_pod("filler")
    until_equal(stage.bed.workers[0].free_gpus, [1, 1])

    stage.submit("urgent", 2, "high")
    assert victims_of(stage, "urgent") == ["small"]
    assert stage.ever_labelled() == {"small"}


@pytest.fixture
def narrowed(stage):
    """The namespace selector of each entry selects only `default`, as `webhook.namespaceSelector` can."""
    api = stage.bed.api

    def select(labels):
        for path in CONFIGURATIONS:
            entries = range(len(api.get(path)["webhooks"]))
            fields = (f"/webhooks/{index}/namespaceSelector/matchLabels" for index in entries)
            api.call("PATCH", path, [{"op": "add", "path": field, "value": labels} for field in fields])

    def gets_term():
        probe = api.call("POST", f"{pods_of('other')}?dryRun=All", stage.manifest("probe", 2, "low"))
        return "affinity" in probe["spec"]

    until(gets_term)
    select({"kubernetes.io/metadata.name": "default"})
    until(lambda: not gets_term())
    yield stage
    select({})
    until(gets_term)


def test_a_pod_outside_the_selector_is_spared_although_it_is_the_cheapest(narrowed):
    narrowed.place("outsider", 3, "low", namespace="other")
    narrowed.place("insider", 3, "middle")
    narrowed.submit("urgent", 2, "high")
    assert victims_of(narrowed, "urgent") == ["insider"]
    assert narrowed.ever_labelled() == {"insider"}


@pytest.mark.long
def test_a_pod_waits_where_only_pods_outside_the_selector_are_in_its_way(narrowed):
    for name in ("left", "right"):
        narrowed.place(name, 3, "low", namespace="other")
    narrowed.submit("urgent", 2, "high")
    until(lambda: narrowed.fate("urgent") in ("SchedulerError", "Unschedulable"))
    stays_equal(narrowed.evicted, [], ANOTHER_TRY)
    assert not narrowed.ever_labelled() & {"left", "right"}
    assert narrowed.fate("urgent") in ("SchedulerError", "Unschedulable")


@pytest.mark.long
def test_no_binding_outside_the_selector_is_checked(narrowed):
    for name in ("left", "right"):
        narrowed.place(name, 3, "low")
    assert "affinity" not in narrowed.submit("outsider", 2, "high", namespace="other")["spec"]
    until_equal(lambda: narrowed.fate("outsider"), "TopologyAffinityError")
    assert (narrowed.evicted(), narrowed.ever_labelled()) == ([], set())


@pytest.mark.long
def test_no_eviction_outside_the_selector_is_checked(narrowed):
    """The scheduler goes by the totals, as it does without us. A check would save both small pods."""
    for zone in (0, 1):
        narrowed.place(f"big-{zone}", 3, "top")
    for zone in (0, 1):
        narrowed.place(f"small-{zone}", 1, "low", namespace="other")
    narrowed.submit("urgent", 2, "high")
    until_equal(narrowed.evicted, ["small-0", "small-1"])
    assert not narrowed.ever_labelled() & {"small-0", "small-1"}


@pytest.mark.long
def test_where_nobody_preempts_a_full_node_gets_no_label(stage):
    stage.place("full-0", 4, "low")
    stage.place("full-1", 4, "low")
    stage.place("left", 3, "middle", "worker-1")
    stage.place("right", 3, "top", "worker-1")
    stage.submit("lonely", 2, "high", node=None, affinity=beside("missing"))
    stage.submit("patient", 2, "patient", node=None)
    stage.submit("lowly", 2, "low", node=None)
    for name in ("lonely", "patient", "lowly"):
        until_equal(lambda name=name: stage.fate(name), "Unschedulable")
    until(lambda: "left" in stage.labelled())
    stays_equal(lambda: (stage.ever_labelled(), stage.evicted()), ({"left"}, []), NEVER_CAME)


@pytest.mark.long
def test_an_upgrade_with_waiting_pods_and_labels_evicts_nothing(older_build, stage):
    bed = stage.bed
    programs = [*bed.webhooks.replicas, *(worker.daemon for worker in bed.workers)]
    for program in programs:
        program.kill()
    for program in programs:
        program.start(older_build)
    for program in programs:
        until(program.is_ready)
    bed.webhooks.give_time()

    for name, gpus, priority in (("big", 3, "top"), ("small", 1, "low")):
        for zone in (0, 1):
            stage.place(f"{name}-{zone}", gpus, priority)
    stage.place("left", 3, "middle", "worker-1")
    stage.place("right", 3, "middle", "worker-1")
    bed.stop("scheduler")  # release 0.2.0 itself lets the pods be evicted if its labels are a second late
    stage.submit("pair", 2, "middle", node=None)  # by the totals, it would evict both small pods
    stage.submit("giant", 5, "high", "worker-1")  # and this one `left` or `right`
    until(lambda: len(stage.labelled()) == 3)
    bed.start("scheduler")
    waiting = ("pair", "giant")
    until_equal(lambda: {stage.fate(name) for name in waiting}, {"Unschedulable"})
    assert stage.evicted() == []

    for replica in bed.webhooks.replicas:
        bed.webhooks.replace(replica)
        stays_equal(stage.evicted, [], ANOTHER_TRY)
    bed.webhooks.give_time()
    for worker in bed.workers:
        with daemons_replaced(bed, [worker]):
            assert stage.evicted() == []
    stays_equal(stage.evicted, [], ANOTHER_TRY)
    assert {stage.fate(name) for name in waiting} <= {"Unschedulable", "SchedulerError"}
