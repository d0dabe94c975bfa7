"""What the webhook's admission policies let through, on the oldest and the newest API server."""

import json
from contextlib import closing

import pytest
import yaml

from tests.testbed import toolchain
from tests.testbed.api import NODE, PODS
from tests.testbed.control_plane import MANIFESTS, ControlPlane
from tests.testbed.pods import pod, unbound
from tests.testbed.waiting import until

STEERED = "topo-updater.io/Steered"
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
        probe = create(plane, pod("probe"))
        # The API server reads roles and policies with a delay.
        until(lambda: "Policy" in refusal(plane, "webhook", f"{probe}?dryRun=All", labels(app="a")))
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


def steered(message):
    return {"type": STEERED, "status": "True", "message": message}


@pytest.mark.parametrize("others", [[], [UNSCHEDULED, {"type": "example.com/gate", "status": "True"}]])
def test_the_webhook_may_nominate_a_waiting_pod_and_keep_one_condition_on_it(bed, others):
    path = create(bed, unbound(pod("waiting")))
    bed.api.call("PATCH", f"{path}/status", {"status": {"conditions": others, "nominatedNodeName": "theirs"}})
    assert not steer(bed, path, nominatedNodeName="first", conditions=[steered("first")])
    assert not steer(bed, path, nominatedNodeName="second", conditions=[steered("second")])
    assert len(bed.api.get(path)["status"]["conditions"]) == len(others) + 1
    assert not steer(bed, path, nominatedNodeName=None, conditions=[{"type": STEERED, "$patch": "delete"}])
    assert len(bed.api.get(path)["status"].get("conditions", [])) == len(others)


@pytest.mark.parametrize(
    "status",
    [
        {"phase": "Failed"},
        {"conditions": [steered(""), {"type": "Ready", "status": "True"}]},
        {"conditions": [UNSCHEDULED | {"reason": "Unschedulable"}]},
        {"conditions": [steered(""), {"type": "PodScheduled", "$patch": "delete"}]},
        {"conditions": [steered("a"), steered("b"), UNSCHEDULED, {"$patch": "replace"}]},
    ],
    ids=["phase", "added", "changed", "removed", "two of ours"],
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
    assert "of a bound pod's status" in steer(bed, path, conditions=[steered("")])
    assert steer(bed, path, nominatedNodeName="other")
    assert not steer(bed, path, nominatedNodeName=None)
    # A write that loses the race with the binding is a conflict, and must not look like a missing permission.
    outdated = {"metadata": {"resourceVersion": version}, "status": {"conditions": [steered("")]}}
    assert refusal(bed, "webhook", f"{path}/status", outdated, STRATEGIC).startswith("409")
