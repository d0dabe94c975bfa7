"""The webhook among the API server's other admission steps. The test binds the pods."""

import json

import pytest
import yaml

from tests.support.later_webhook import later_webhook
from tests.support.webhook import gpu_holder, object_with, raw_node, shape_of
from tests.testbed.api import NRTS, PODS, ApiError
from tests.testbed.control_plane import MANIFESTS, NAMESPACE, ControlPlane
from tests.testbed.pods import limits, pod, unbound
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import Webhooks
from topo_updater.webhook.term import has_term_for


@pytest.fixture(scope="module")
def webhooks(bed):
    """The node has one free GPU in each zone."""
    bed.api.call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": raw_node()["status"]})
    holders = []
    for name, numbers in {"left": (0, 1, 2), "right": (4, 5, 6)}.items():
        manifest = pod(name, limits(gpu=3))
        manifest["spec"]["nodeName"] = "node"
        holders.append(
            gpu_holder(name, *numbers, uid=bed.api.call("POST", PODS, manifest)["metadata"]["uid"])
        )
    bed.api.call("POST", NRTS, object_with(*holders))
    with Webhooks(bed, replicas=1) as made:
        yield made


@pytest.fixture
def team(bed, webhooks, request):
    """The path of a new namespace."""
    name = f"team-{abs(hash(request.node.name))}"
    bed.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    bed.api.call("POST", f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})
    yield f"/api/v1/namespaces/{name}"
    bed.api.delete(f"/api/v1/namespaces/{name}/pods", grace=0)
    bed.api.call("PATCH", f"{NRTS}/node", {"metadata": {"annotations": None}})


def create(bed, team, gpus, query="?dryRun=All", **spec):
    manifest = unbound(pod("p", limits(gpu=gpus)))
    return bed.api.call(
        "POST", f"{team}/pods{query}", {"metadata": {"name": "p"}, "spec": manifest["spec"] | spec}
    )


def has_its_own_term(stored):
    terms = stored["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return len(terms) == 1 and has_term_for(stored["spec"], shape_of(stored).digest)


def denial(bed, team):
    with pytest.raises(ApiError) as raised:
        bed.api.call(
            "POST", f"{team}/pods/p/binding", {"metadata": {"name": "p"}, "target": {"name": "node"}}
        )
    return str(raised.value)


def add_limit_range(bed, team):
    """It makes every pod Guaranteed."""
    defaults = {"type": "Container", "default": {"cpu": "2", "memory": "1Gi"}}
    bed.api.call("POST", f"{team}/limitranges", {"metadata": {"name": "l"}, "spec": {"limits": [defaults]}})
    until(lambda: create(bed, team, 0)["status"]["qosClass"] == "Guaranteed")


def test_a_limit_range_makes_a_pod_of_one_gpu_need_the_term(bed, team):
    assert "affinity" not in create(bed, team, 1)["spec"]
    add_limit_range(bed, team)
    assert has_its_own_term(create(bed, team, 1))


def test_the_term_is_for_the_pod_with_a_later_webhooks_sidecar_and_its_defaults(bed, team):
    add_limit_range(bed, team)
    before = create(bed, team, 2)
    sidecar = {"op": "add", "path": "/spec/containers/-", "value": {"name": "proxy", "image": "proxy"}}
    with later_webhook(bed, sidecar):
        until(lambda: len(create(bed, team, 2)["spec"]["containers"]) == 2)
        stored = create(bed, team, 2, query="")
    assert stored["status"]["qosClass"] == "Guaranteed" and shape_of(stored) != shape_of(before)
    assert has_its_own_term(stored)
    assert "would refuse the pod" in denial(bed, team)


def test_a_pod_that_a_later_webhook_hands_to_another_scheduler_loses_the_term(bed, team):
    with later_webhook(bed, {"op": "add", "path": "/spec/schedulerName", "value": "other"}):
        until(lambda: create(bed, team, 2)["spec"]["schedulerName"] == "other")
        assert "topo-updater" not in str(create(bed, team, 2)["spec"])


def test_a_runtime_classes_overhead_counts_in_the_totals_and_not_in_a_zone(bed, team):
    """A zone has 16 CPUs at most."""
    heavy = {"metadata": {"name": "heavy"}, "handler": "heavy", "overhead": {"podFixed": {"cpu": "4"}}}
    bed.api.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", heavy)
    containers = pod("", limits(16))["spec"]["containers"]
    stored = create(bed, team, 0, query="", runtimeClassName="heavy", containers=containers)
    assert stored["spec"]["overhead"] and has_its_own_term(stored)
    assert shape_of(stored) == shape_of(pod("", limits(16)))
    bed.api.call("POST", f"{team}/pods/p/binding", {"metadata": {"name": "p"}, "target": {"name": "node"}})


@pytest.mark.parametrize(
    "scope",
    [
        {"scopes": ["CrossNamespacePodAffinity"]},
        {
            "scopeSelector": {
                "matchExpressions": [{"scopeName": "CrossNamespacePodAffinity", "operator": "Exists"}]
            }
        },
    ],
)
def test_a_quota_that_forbids_the_term_fails_no_pod(bed, team, scope):
    affinity = create(bed, team, 2)["spec"]["affinity"]
    none = {"pods": "0"}
    quota = {"metadata": {"name": "closed"}, "spec": {"hard": none, **scope}}
    bed.api.call("POST", f"{team}/resourcequotas", quota)
    bed.api.call("PATCH", f"{team}/resourcequotas/closed/status", {"status": {"hard": none, "used": none}})

    def is_refused_with_the_term():
        try:
            create(bed, team, 2, affinity=json.loads(json.dumps(affinity).replace("blocks.", "other.")))
        except ApiError as error:
            return "exceeded quota" in str(error)

    until(is_refused_with_the_term)
    assert "affinity" not in until(lambda: create(bed, team, 2, query=""))["spec"]
    assert "/closed keeps the term from the pod" in denial(bed, team)
    bed.api.delete(f"{team}/pods/p", grace=0)
    bed.api.delete(f"{team}/resourcequotas/closed")
    until_equal(lambda: create(bed, team, 2)["spec"].get("affinity"), affinity)


def test_with_such_a_quota_in_our_own_namespace_no_pod_gets_the_term(bed, team):
    """The replicas need that one only if the API server forbids the term wherever there is none."""
    quotas = f"/api/v1/namespaces/{NAMESPACE}/resourcequotas"
    bed.api.call(
        "POST", quotas, {"metadata": {"name": "ours"}, "spec": {"scopes": ["CrossNamespacePodAffinity"]}}
    )
    until(lambda: "affinity" not in create(bed, team, 2)["spec"])
    bed.api.delete(quotas)
    until(lambda: "affinity" in create(bed, team, 2)["spec"])


@pytest.mark.long
def test_where_the_api_server_forbids_the_term_by_default_no_replica_can_start():
    scope = {"scopeName": "CrossNamespacePodAffinity", "operator": "Exists"}
    group = "apiserver.config.k8s.io/v1"
    limited = [{"resource": "pods", "matchScopes": [scope]}]
    quota = {"apiVersion": group, "kind": "ResourceQuotaConfiguration", "limitedResources": limited}
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    bed = ControlPlane()
    config = bed.put(
        "admission.json", {"apiVersion": group, "kind": "AdmissionConfiguration", "plugins": plugins}
    )
    bed.api_server_flags.append(f"--admission-control-config-file={config}")
    shipped = {
        manifest["kind"]: manifest
        for manifest in yaml.safe_load_all((MANIFESTS / "webhook/topo-updater.yaml").read_text())
    }
    replica = {"metadata": {"name": "replica"}, "spec": shipped["Deployment"]["spec"]["template"]["spec"]}
    with bed:
        bed.install_rbac()
        bed.apply(shipped["ServiceAccount"], shipped["PriorityClass"])
        with pytest.raises(ApiError, match="insufficient quota to match these scopes"):
            bed.api.call("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", replica)
