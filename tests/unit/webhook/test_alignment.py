"""Alignment under best-effort, with the checks and the reconcilers in virtual time."""

from dataclasses import replace

import pytest

from tests.support.snapshots import STRICT
from tests.support.virtual_loop import run_virtually
from tests.support.webhook import SCOPE, gpu_holder, shape_of
from tests.testbed.pods import limits, pod, unbound
from tests.unit.webhook.test_binding_check import Bench
from topo_updater.admission.alignment import ALIGNMENT_LABEL, Alignment
from topo_updater.runtime import timings
from topo_updater.webhook import denials
from topo_updater.webhook.checks.binding import Binding
from topo_updater.webhook.checks.eviction import Eviction, EvictionCheck
from topo_updater.webhook.checks.mutation import patch_for_new_pod

BEST_EFFORT = replace(STRICT, policy="best-effort", manages_memory=False)
SPLIT = [gpu_holder("left", 0, 1, 2), gpu_holder("right", 4, 5, 6)]


class Cluster(Bench):
    """The node `node` has one free GPU in each zone."""

    def __init__(self):
        super().__init__()
        self.run_pods(SPLIT, {"right": 1}, config=BEST_EFFORT)
        self.world.fill(self.informers.quotas.informer, items={})
        self.claims = {}
        self.inbox.questions.changed.subscribe(lambda: self.world.run(0))

    def _serve(self, method, path, query=None, body=None):
        if "/persistentvolumeclaims/" in path:
            return {"spec": {"accessModes": [self.claims[path.rpartition("/")[2]]]}}
        if method != "GET" and "/namespaces/" in path:
            return self._call(method, path, query, body)
        return super()._serve(method, path, query, body)

    def add_empty(self, name, config=BEST_EFFORT):
        self.run_pods([], node=name, config=config)

    def create(self, name, gpus=2, alignment=None, cpus=None, labels=(), **spec):
        """Returns whether the pod has got the term."""
        manifest = unbound(pod(name, limits(cpus, gpus)))
        manifest["metadata"]["labels"] = dict(labels) | ({ALIGNMENT_LABEL: alignment} if alignment else {})
        manifest["spec"] |= spec
        for step in patch_for_new_pod(manifest, self.informers, is_dry_run=False):
            manifest["spec"]["affinity"] = step["value"]
        self.put_pod(manifest)
        return "affinity" in manifest["spec"]

    def schedule(self, name, node="node"):
        """Asks for the binding and reports a denial, as the scheduler does. Returns the result."""
        decision = run_virtually(self.clock, self.check.check(Binding("default", name, name, node)))
        if decision.denial:
            self.fail_binding(name, decision.denial)
        self.world.run(0.1)
        return decision.result


@pytest.fixture
def cluster():
    return Cluster()


def test_a_pod_that_prefers_alignment_is_sent_to_a_node_that_aligns_it(cluster):
    cluster.add_empty("other")
    assert not cluster.create("pair")
    assert cluster.schedule("pair") == "steered" and cluster.nominations == ["other"]
    assert cluster.schedule("pair", "other") == "fits"
    assert cluster.labelled(after=60) == set() and not cluster.events


def test_with_no_such_node_it_runs_split_at_once_and_is_told_why(cluster):
    cluster.add_empty("unaligned", replace(STRICT, policy="none"))
    cluster.create("pair")
    assert cluster.bind("pair") == ("split", 0) and cluster.labelled() == set()
    assert "would split the pod over its zones" in cluster.events["RunsSplit"]
    assert "no other node has aligned room" in cluster.events["RunsSplit"]


def test_only_as_many_pods_are_sent_as_the_other_node_aligns(cluster):
    cluster.run_pods([gpu_holder("full", 0, 1, 2, 3), gpu_holder("one", 4)], node="other", config=BEST_EFFORT)
    cluster.run_pods([gpu_holder("l", 0, 1, 2), gpu_holder("r", 4, 5, 6)], node="twin", config=BEST_EFFORT)
    for name in "ab":
        cluster.create(name)
    assert [cluster.schedule("a"), cluster.schedule("b", "twin")] == ["steered", "split"]


@pytest.mark.parametrize(("gets_there", "result"), [(True, "split"), (False, "reserved")])
def test_its_room_is_kept_until_it_has_reached_the_other_node(cluster, gets_there, result):
    cluster.run_pods(
        [gpu_holder("full", 0, 1, 2, 3), gpu_holder("two", 4, 5)], node="other", config=BEST_EFFORT
    )
    cluster.create("first")
    assert cluster.schedule("first") == "steered"
    if gets_there:
        cluster.put_pod(
            cluster.pods["first"] | {"spec": cluster.pods["first"]["spec"] | {"nodeName": "other"}}
        )
    cluster.create("second")
    assert cluster.schedule("second") == result


def test_it_is_denied_once_at_most(cluster):
    for number in range(5):
        cluster.add_empty(f"other-{number}")
    cluster.create("pair")
    assert [cluster.schedule("pair") for _ in range(2)] == ["steered", "split"]


def test_after_a_denial_for_another_cause_it_is_nominated_for_a_node_that_aligns_it(cluster):
    cluster.run_pods([gpu_holder("l", 0), gpu_holder("r", 4)], node="roomy", config=BEST_EFFORT)
    cluster.run_pods([gpu_holder("full", 0, 1, 2, 3)], node="tight", config=BEST_EFFORT)
    cluster.create("four", 4)
    cluster.fail_binding("four", denials.reserved("node"))
    cluster.world.run(0.1)
    assert cluster.nominations == ["tight"]
    assert cluster.schedule("four", "roomy") == "split"


def test_it_is_denied_only_once_if_it_cannot_be_nominated(cluster):
    cluster.add_empty("other")
    cluster.create("pair")
    cluster.protected = {"pair"}
    assert [cluster.schedule("pair") for _ in range(2)] == ["steered", "split"]


def with_claim(name):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


@pytest.mark.parametrize(
    ("traits", "result"),
    [
        ({"nodeSelector": {"kubernetes.io/hostname": "node"}}, "split"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "gang"}}, "split"),
        ({"resourceClaims": [{"name": "nic"}]}, "split"),
        ({"volumes": [{"name": "scratch", "ephemeral": {}}]}, "split"),
        (with_claim("disk"), "split"),
        (with_claim("shared"), "steered"),
        ({"alignment": "none"}, "fits"),
    ],
    ids=str,
)
def test_only_a_pod_that_can_move_is_denied(cluster, traits, result):
    cluster.claims = {"disk": "ReadWriteOnce", "shared": "ReadWriteMany"}
    cluster.add_empty("other")
    cluster.create("pair", **traits)
    assert cluster.schedule("pair") == result


def test_a_pod_that_has_preempted_stays(cluster):
    cluster.add_empty("other")
    cluster.create("pair")
    cluster.set_status("pair", nominatedNodeName="node")
    assert cluster.schedule("pair") == "split"


@pytest.mark.parametrize(("alignment", "seconds"), [("preferred", timings.ALIGNMENT_HOLD), ("none", 0)])
def test_where_nothing_can_be_refused_a_pod_waits_for_another_only_briefly(cluster, alignment, seconds):
    cluster.run_pods(
        [gpu_holder("two", 0, 1), gpu_holder("three", 4, 5, 6)], node="other", config=BEST_EFFORT
    )
    cluster.create("single", 1)
    cluster.create("pair", 2, alignment)
    assert cluster.bind("single", "other") == ("fits", 0)
    assert cluster.bind("pair", "other")[1] == seconds


def test_any_pod_waits_for_one_that_must_be_aligned(cluster):
    cluster.run_pods([gpu_holder("full", 0, 1, 2), gpu_holder("two", 4, 5)], node="other", config=BEST_EFFORT)
    cluster.create("strict", 2, "required")
    cluster.create("single", 1, "none")
    assert (cluster.bind("strict", "other")[0], cluster.bind("single", "other")[0]) == ("fits", "busy")


def test_a_pod_that_requires_alignment_is_treated_as_refused_under_a_digest_of_its_own(cluster):
    assert cluster.create("pair", 2, "required")
    assert cluster.schedule("pair") == "refused" and cluster.labelled() == {"left"}
    assert shape_of(cluster.pods["pair"]).digest not in str(cluster.pods["left"]["metadata"]["labels"])
    assert "would split the pod" in cluster.events["WaitingForZone"]
    cluster.add_empty("other")
    assert cluster.schedule("pair", "other") == "fits"


def test_it_waits_without_the_term_too(cluster):
    cluster.create("pair")
    owners = [{"kind": "Job", "uid": "job", "controller": True}]
    cluster.edit_pod("pair", labels={ALIGNMENT_LABEL: "required"}, ownerReferences=owners)
    assert cluster.schedule("pair") == "refused" and cluster.nominations == []
    cluster.clock.sleep(2 * timings.WAIT_WITHOUT_TERM)
    cluster.add_empty("other")
    assert cluster.schedule("pair") == "refused" and cluster.nominated_node("pair") == "other"


@pytest.mark.parametrize(("alignment", "result"), [("required", "put-off"), ("preferred", "allowed")])
def test_only_a_pod_that_requires_alignment_has_a_say_in_its_victims(cluster, alignment, result):
    cluster.create("wide", 4, alignment, priority=5)
    check = EvictionCheck(cluster.informers, cluster.demands, None)
    eviction = Eviction(cluster.index.pod("default/left"), "default-scheduler")
    cluster.run_pods([gpu_holder("small", 3)], config=BEST_EFFORT)
    cluster.publish(*SPLIT, gpu_holder("small", 3), config=BEST_EFFORT)
    assert run_virtually(cluster.clock, check.check(eviction)).result == result


@pytest.mark.parametrize("alignment", ["required", "preferred"])
def test_a_pod_that_no_empty_node_would_align_is_bound_as_without_us(cluster, alignment):
    cluster.add_empty("other")
    cluster.create("whole", 8, alignment, cpus=12)
    assert cluster.schedule("whole", "other") == "fits" and not cluster.events


def test_the_pods_label_overrides_the_namespaces_and_that_the_flag(cluster):
    cluster.informers.scope = SCOPE._replace(alignment=Alignment.REQUIRED)
    assert cluster.create("by-flag")
    cluster.world.fill(cluster.informers.namespaces, items={"default": {ALIGNMENT_LABEL: "none"}})
    assert not cluster.create("by-namespace") and cluster.create("by-pod", 2, "required")


def test_a_wrong_value_gets_an_event_and_the_default(cluster):
    cluster.create("pair", 2, "Required")
    assert cluster.schedule("pair") == "split"
    assert "'Required', so the default preferred" in cluster.events["WrongAlignment"].replace('"', "'")


@pytest.mark.parametrize(
    ("alignment", "has_room", "text"),
    [
        ("required", False, "denied this binding"),
        ("preferred", True, "sent the pod to other"),
        ("preferred", False, "let the pod run here too"),
    ],
)
def test_an_audit_only_says_what_would_have_been_done(cluster, alignment, has_room, text):
    cluster.informers.scope = SCOPE._replace(is_audit=True)
    if has_room:
        cluster.add_empty("other")
    assert not cluster.create("pair", 2, alignment)
    assert cluster.bind("pair") == ("skipped", 0)
    assert cluster.labelled() == set() and not cluster.nominations and "PATCH" not in cluster.calls
    assert text in cluster.events["Audit"]


def test_an_audit_counts_the_earlier_pods_of_a_burst(cluster):
    cluster.informers.scope = SCOPE._replace(is_audit=True)
    cluster.add_empty("other", STRICT)
    for name, gpus in (("a", 3), ("b", 3), ("c", 2)):
        assert not cluster.events
        cluster.create(name, gpus)
        cluster.schedule(name, "other")
    assert "kubelet on other would refuse the pod" in cluster.events["Audit"]


def test_a_gangs_member_gets_the_term_only_if_its_owner_asks_it_to_wait(cluster):
    cluster.add_empty("strict", STRICT)
    gang = {"scheduling.x-k8s.io/pod-group": "gang"}
    assert cluster.create("alone") and not cluster.create("member", labels=gang)
    assert cluster.create("patient", 2, "required", labels=gang)
