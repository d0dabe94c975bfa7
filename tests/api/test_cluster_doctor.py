"""`doctor` with no node, against a real API server and a real replica."""

import base64
import json
import time

import pytest

from tests.support.cluster import grant
from tests.support.fleet import REFUSED, Fleet, waiting
from tests.testbed.api import PODS
from tests.testbed.control_plane import NAMESPACE, ControlPlane
from tests.testbed.pods import deployment, limits, pod
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import CONFIGURATIONS, Webhooks
from topo_updater.runtime import timings
from topo_updater.webhook.tls.certificate import Certificate

DAEMON_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"


@pytest.fixture
def doctor(bed, cli, monkeypatch):
    monkeypatch.setattr(timings, "DOCTOR_CLUSTER_RECHECK", 0)

    def run(kubeconfig=bed.admin_kubeconfig):
        status, output, _ = cli("doctor", "--all-nodes", "-ojson", f"--kubeconfig={kubeconfig}")
        report = json.loads(output)
        assert status == (not report["ok"])
        return {check["name"]: check for check in report["checks"]}

    return run


@pytest.fixture
def fleet(bed):
    made = Fleet(bed.api)
    made.add_node("gpu-1")
    yield made
    made.clear()
    for collection in (DAEMON_SETS, DEPLOYMENTS):
        bed.api.delete(collection)


def faults(checks):
    return {
        name: [fault["message"] for fault in check["faults"]]
        for name, check in checks.items()
        if check["faults"]
    }


def add_workload(bed, collection, name, **status):
    spec = deployment(pod(name), replicas=2)["spec"]
    metadata = {"name": name, "labels": {"app.kubernetes.io/name": name}}
    bed.api.call("POST", collection, {"metadata": metadata, "spec": spec})
    bed.api.call("PATCH", f"{collection}/{name}/status", {"status": status})


def test_a_bare_cluster_lacks_the_crd(doctor):
    with ControlPlane() as bare:
        checks = doctor(bare.admin_kubeconfig)
    assert list(faults(checks)) == ["crd"]
    assert checks["webhook-reachable"]["skippedBecause"] == "the webhook is not installed"


def test_daemons_that_are_not_ready_and_gpu_nodes_without_an_object(bed, fleet, doctor):
    add_workload(bed, DAEMON_SETS, "topo-updater", desiredNumberScheduled=2, numberReady=1)
    fleet.add_bare_node("gpu-2")
    fleet.add_bare_node("cpu-only", amounts={"cpu": "4"})
    assert faults(doctor()) == {
        "daemons": ["the DaemonSet topo-updater/topo-updater has a ready pod on only 1 of 2 nodes"],
        "objects": ["on gpu-2, the node has no NodeResourceTopology"],
    }


def test_daemons_that_an_upgrade_has_held_back(bed, fleet, doctor):
    add_workload(bed, DAEMON_SETS, "topo-updater", desiredNumberScheduled=2, numberReady=2)
    assert faults(doctor()) == {}
    bed.api.call("PATCH", f"{DAEMON_SETS}/topo-updater", {"spec": {"updateStrategy": {"type": "OnDelete"}}})
    assert "has an older pod on 2 of 2 nodes" in faults(doctor())["daemons"][0]


def test_a_user_without_rights_gets_no_clean_bill(bed, doctor):
    checks = doctor(bed.kubeconfig("nobody", grant(bed, "nobody")))
    assert {check["status"] for check in checks.values()} == {"skipped"}


@pytest.mark.parametrize("flags", [[], ["--audit"]])
def test_it_finds_out_whether_the_api_server_reaches_the_webhook(bed, fleet, doctor, flags):
    with Webhooks(bed, replicas=1, flags=flags) as webhooks:
        webhooks.give_time()
        until_equal(lambda: faults(doctor()), {})
        checks = doctor()
        assert [name for name, check in checks.items() if check["status"] != "ok"] == [
            "daemons",
            "webhook-replicas",
        ]
        assert ("only audits" in checks["webhook-reachable"]["notes"][0]) == bool(flags)
        assert not bed.api.get(PODS)["items"]
        webhooks.replicas[0].kill()
        assert list(faults(doctor())) == ["webhook-reachable"]


def test_it_names_the_schedulers_that_the_webhook_passes_over(bed, fleet, doctor):
    with Webhooks(bed, replicas=1, flags=["--schedulers=default-scheduler,mine"]) as webhooks:
        webhooks.give_time()
        for name, amounts in {"mine": limits(gpu=2), "other": limits(gpu=2), "plain": {}}.items():
            fleet.create(waiting(name, amounts, schedulerName=name))
        (note,) = until(lambda: doctor()["schedulers"]["notes"])
        assert "passes over 1 of the pods, which use the scheduler other." in note
        fleet.create(waiting("dead", limits(gpu=2), schedulerName="other"), status=REFUSED)
        assert "kubelet has refused 1 of them" in faults(doctor())["schedulers"][0]


def test_it_finds_broken_configurations_certificates_and_replicas(bed, fleet, doctor):
    def set_first_webhook(field, value):
        patch = [{"op": "replace", "path": f"/webhooks/0/{field}", "value": value}]
        bed.api.call("PATCH", CONFIGURATIONS[1], patch)

    def fault_of_bundle(bundle):
        set_first_webhook("clientConfig/caBundle", bundle)
        return faults(doctor())["webhook-certificate"][0]

    def issued(host, days_ago):
        return Certificate.issue([host], time.time() - days_ago * 86400, None).ca_bundle

    with Webhooks(bed, replicas=1) as webhooks:
        webhooks.replicas[0].kill()
        assert "has expired on" in fault_of_bundle(issued("127.0.0.1", 366))
        assert "should have been renewed" in fault_of_bundle(issued("127.0.0.1", 360))
        assert "is not for 127.0.0.1" in fault_of_bundle(issued("other.example", 0))
        assert "holds no certificate" in fault_of_bundle(base64.b64encode(b"text").decode())
        set_first_webhook("failurePolicy", "Fail")
        bed.api.delete(CONFIGURATIONS[0])
        add_workload(bed, DEPLOYMENTS, "topo-updater-webhook", replicas=2, readyReplicas=1)
        found = faults(doctor())
    assert found["webhook-replicas"] == ["1 of the webhook's 2 replicas are ready"]
    assert found["webhook-configurations"] == [
        "no configuration has the webhook term.topo-updater.io",
        "the webhook binding.topo-updater.io does not fail open, so its outage would stop pods",
    ]
