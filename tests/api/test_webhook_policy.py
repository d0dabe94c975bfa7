"""What the webhook's admission policies let through, on the oldest and the newest API server."""

import json
from contextlib import closing

import pytest
import yaml

from tests.support.later_webhook import later_webhook
from tests.support.webhook import object_with
from tests.testbed import toolchain
from tests.testbed.api import NODE, NRTS, PODS, ApiError
from tests.testbed.control_plane import MANIFESTS, ControlPlane
from tests.testbed.pods import deployment, pod, unbound
from tests.testbed.waiting import until

LABEL = "blocks.topo-updater.io/abc"
SHELVED = "topo-updater.io/shelved"
STRATEGIC = "application/strategic-merge-patch+json"
UNSCHEDULED = {"type": "PodScheduled", "status": "False", "reason": "SchedulerError"}


@pytest.fixture(
    scope="module", params=[toolchain.DEFAULT_VERSION, pytest.param("1.31", marks=pytest.mark.long)]
)
def bed(request):
    with ControlPlane(request.param) as plane:
        plane.install_crd()
        plane.install_rbac()
        shipped = yaml.safe_load_all((MANIFESTS / "webhook/topo-updater.yaml").read_text())
        kinds = ("Account", "Role", "RoleBinding", "Policy", "PolicyBinding")
        plane.apply(*(manifest for manifest in shipped if manifest["kind"].endswith(kinds)))
        node = plane.api.call("POST", "/api/v1/nodes", {"metadata": {"name": NODE}})["metadata"]
        plane.tokens["webhook"] = plane.token("topo-updater-webhook")
        plane.tokens["daemon"] = plane.token(bound_to={"kind": "Node", "name": NODE, "uid": node["uid"]})
        probe = f"{create(plane, pod('probe'))}?dryRun=All"
        # The API server reads roles and policies with a delay.
        for user in ("webhook", "daemon", "admin"):
            until(lambda user=user: "Policy" in refusal(plane, user, probe, labels(app="a", **{LABEL: "1"})))
        until(lambda: refusal_to_create(plane, workload("Deployment", {LABEL: "1"})))
        yield plane


@pytest.fixture(autouse=True)
def _no_pods(bed):
    bed.api.delete(PODS, grace=0)


def create(bed, manifest):
    return f"{PODS}/{bed.api.call('POST', PODS, manifest)['metadata']['name']}"


def labels(**changed):
    return {"metadata": {"labels": changed}}


def refusal(bed, user, path, patch, content_type="application/merge-patch+json"):
    """Sends a patch under our programs' name. Returns the API server's error, or nothing."""
    query = "" if "fieldManager" in path else f"{'&' if '?' in path else '?'}fieldManager=topo-updater"
    headers = {"Authorization": f"Bearer {bed.tokens[user]}", "Content-Type": content_type}
    with closing(bed.api.connection()) as connection:
        connection.request("PATCH", path + query, json.dumps(patch), headers)
        response = connection.getresponse()
        return "" if response.status == 200 else f"{response.status} {json.load(response)['message']}"


def steer(bed, path, **status):
    preconditions = {key: bed.api.get(path)["metadata"][key] for key in ("uid", "resourceVersion")}
    return refusal(bed, "webhook", f"{path}/status", {"metadata": preconditions, "status": status}, STRATEGIC)


def test_the_webhook_may_nominate_a_waiting_pod_and_take_that_back(bed):
    path = create(bed, unbound(pod("waiting")))
    bed.api.call("PATCH", f"{path}/status", {"status": {"conditions": [UNSCHEDULED]}})
    for node in ("first", "second", None):
        assert not steer(bed, path, nominatedNodeName=node)
        assert bed.api.get(path)["status"].get("nominatedNodeName") == node


@pytest.mark.parametrize(
    "status",
    [
        {"phase": "Failed"},
        {"conditions": [{"type": "Ready", "status": "True"}]},
        {"conditions": [UNSCHEDULED | {"reason": "Unschedulable"}]},
        {"conditions": [{"type": "PodScheduled", "$patch": "delete"}]},
    ],
    ids=["phase", "added", "changed", "removed"],
)
def test_a_nomination_can_carry_no_other_change_of_the_status(bed, status):
    path = create(bed, unbound(pod("waiting")))
    bed.api.call("PATCH", f"{path}/status", {"status": {"conditions": [UNSCHEDULED]}})
    assert "may change only nominatedNodeName" in steer(bed, path, nominatedNodeName=NODE, **status)


def test_a_bound_pod_cannot_be_steered(bed):
    path = create(bed, unbound(pod("late")))
    assert not steer(bed, path, nominatedNodeName=NODE)
    version = bed.api.get(path)["metadata"]["resourceVersion"]
    bed.api.call("POST", f"{path}/binding", {"metadata": {"name": "late"}, "target": {"name": NODE}})
    assert "of a bound pod's status" in steer(bed, path, nominatedNodeName="other")
    assert not steer(bed, path, nominatedNodeName=None)
    # A write that loses the race with the binding is a conflict, and must not look like a missing permission.
    outdated = {"metadata": {"resourceVersion": version}, "status": {"nominatedNodeName": "other"}}
    assert refusal(bed, "webhook", f"{path}/status", outdated, STRATEGIC).startswith("409")


def refusal_to_create(bed, manifest):
    group = "api" if manifest["apiVersion"] == "v1" else "apis"
    path = f"/{group}/{manifest['apiVersion']}/namespaces/default/{manifest['kind'].lower()}s"
    try:
        bed.api.call("POST", f"{path}?dryRun=All", manifest)
    except ApiError as error:
        return str(error)
    return ""


def applied_pod(bed):
    """One with entries of two other managers, whose label `app` belongs to a server-side apply."""
    manifest = pod("applied")
    manifest["metadata"]["labels"] = {"app": "a"}
    bed.kubectl("apply", "--server-side", "-f-", stdin=json.dumps(manifest))
    bed.kubectl("annotate", "pod", "applied", "note=theirs")
    return f"{PODS}/applied"


def label_and_unlabel(bed, path):
    """Returns the refusals of all that the webhook and the daemon do to a blocking pod."""
    steps = [("webhook", "1"), ("webhook", "2"), ("webhook", None), ("webhook", "3"), ("daemon", None)]
    return [said for user, stamp in steps if (said := refusal(bed, user, path, labels(**{LABEL: stamp})))]


@pytest.mark.parametrize("key", ["labels/owner", "labels/app", "annotations/patched"])
def test_what_another_webhook_sets_does_not_count_against_our_write(bed, key):
    path = applied_pod(bed)
    with later_webhook(bed, {"op": "add", "path": f"/metadata/{key}", "value": "theirs-too"}, on="UPDATE"):
        until(lambda: "theirs-too" in str(bed.api.call("PATCH", f"{path}?dryRun=All", {})))
        assert not refusal(bed, "webhook", f"{path}?dryRun=All", labels(**{LABEL: "1"}))
        assert not refusal(bed, "daemon", f"{path}?dryRun=All", labels(**{LABEL: None}))
        assert refusal(bed, "webhook", f"{path}?dryRun=All", labels(other="a"))
        assert label_and_unlabel(bed, path) == []


@pytest.mark.parametrize("user", ["webhook", "daemon"])
@pytest.mark.parametrize("change", [{"app": "b"}, {"app": None}, {"other": ""}], ids=str)
def test_a_token_cannot_pass_its_own_label_off_as_another_webhooks(bed, user, change):
    path = applied_pod(bed)
    wiping = {"metadata": {"labels": change, "managedFields": [{}]}}
    assert "Policy" in refusal(bed, user, path, labels(**change))
    assert "Policy" in refusal(bed, user, path, wiping)
    for manager in ("kubectl", "kubectl-annotate", "new"):
        assert "Policy" in refusal(bed, user, f"{path}?fieldManager={manager}", labels(**change))
    assert refusal(bed, user, f"{path}/status", wiping).startswith("403")
    bed.api.call("PATCH", path, {"metadata": {"managedFields": [{}]}})
    assert "Policy" in refusal(bed, user, path, labels(**change))


@pytest.mark.parametrize("user", ["webhook", "daemon"])
def test_a_token_cannot_change_the_entries_of_other_managers(bed, user):
    path = applied_pod(bed)
    first, second = bed.api.get(path)["metadata"]["managedFields"]
    forged = [
        [{}],
        [first],
        [first | {"fieldsV1": {"f:spec": {}}}, second],
        [first, second | {"manager": "new"}],
    ]
    for entries in forged:
        assert "managedFields" in refusal(bed, user, path, {"metadata": {"managedFields": entries}})


def test_the_webhook_cannot_wipe_the_managers_of_a_nodes_object(bed):
    bed.api.call("POST", f"{NRTS}?fieldManager=topo-updater", object_with(node=NODE))
    path = f"{NRTS}/{NODE}?fieldManager=topo-updater-webhook"
    for record in ("1", "2", None):
        patch = {"metadata": {"annotations": {"topo-updater.io/in-flight": record}}}
        assert not refusal(bed, "webhook", path, patch)
    assert "managedFields" in refusal(bed, "webhook", path, {"metadata": {"managedFields": [{}]}})


@pytest.mark.parametrize(
    "history", ["copied with our label", "no managers", "many managers", "no label left"]
)
def test_the_api_servers_own_edits_of_managed_fields_do_not_stop_our_label(bed, history):
    manifest = pod("old")
    manifest["metadata"]["labels"] = {LABEL: "copied"} if history == "copied with our label" else {"app": "a"}
    path = create(bed, manifest)
    if history == "no managers":
        bed.api.call("PATCH", path, {"metadata": {"managedFields": [{}]}})
    if history == "many managers":
        for number in range(12):
            bed.api.call("PATCH", f"{path}?fieldManager=m{number}", labels(**{f"m{number}": ""}))
    if history == "no label left":
        assert not refusal(bed, "webhook", path, labels(**{LABEL: "0"}))
        bed.api.call("PATCH", path, labels(app=None))
    assert label_and_unlabel(bed, path) == []


@pytest.mark.parametrize("label", [LABEL, SHELVED])
def test_nobody_else_adds_our_labels_through_a_subresource(bed, label):
    path = create(bed, unbound(pod("theirs")))
    assert "only topo-updater's webhook" in refusal(bed, "admin", f"{path}/status", labels(**{label: "1"}))
    binding = {"metadata": {"name": "theirs", "labels": {label: "1"}}, "target": {"name": NODE}}
    for collection in (f"{path}/binding", "/api/v1/namespaces/default/bindings"):
        with pytest.raises(ApiError, match="only topo-updater's webhook"):
            bed.api.call("POST", collection, binding)
    assert not refusal(bed, "webhook", path, labels(**{label: "1"}))
    assert not refusal(bed, "admin", f"{path}/status", {"status": {"message": "kubelet goes on writing"}})


def workload(kind, selector):
    """Its template has our label, as one that was copied from a blocking pod."""
    manifest = deployment(pod("copy")) | {"kind": kind}
    spec = manifest["spec"]
    spec["template"]["metadata"]["labels"] |= {LABEL: "1", **selector}
    spec["selector"]["matchLabels"] = {"app": "copy", **selector}
    if kind == "ReplicationController":
        return manifest | {"apiVersion": "v1", "spec": spec | {"selector": spec["selector"]["matchLabels"]}}
    if kind == "Job":
        spec["template"]["spec"]["restartPolicy"] = "Never"
        return manifest | {"apiVersion": "batch/v1", "spec": spec | {"manualSelector": True}}
    return manifest


@pytest.mark.parametrize(
    "kind", ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "ReplicationController"]
)
def test_no_workload_may_select_its_pods_by_our_labels(bed, kind):
    assert refusal_to_create(bed, workload(kind, {})) == ""
    for label in (LABEL, SHELVED):
        assert "pods without end" in refusal_to_create(bed, workload(kind, {label: "1"}))


def test_nor_by_the_absence_of_one(bed):
    manifest = workload("ReplicaSet", {})
    manifest["spec"]["selector"]["matchExpressions"] = [{"key": SHELVED, "operator": "DoesNotExist"}]
    assert "pods without end" in refusal_to_create(bed, manifest)
