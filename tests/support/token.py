"""What the token of the daemon's pod may and may not do."""

import json

from tests.support.cluster import config_map
from tests.testbed.api import NODE, NODE_PATH, NRTS, ApiError
from tests.testbed.control_plane import NAMESPACE
from tests.testbed.waiting import until

OURS = "example.com/wait"
CONFIG = json.dumps({"mock": {"startupTaint": {"key": OURS, "alsoExpect": [{"name": "a/never"}]}}})
_STATUS, _EVENTS = f"{NODE_PATH}/status", "/api/v1/namespaces/default/events"
_TAINTS = [{"key": key, "effect": "PreferNoSchedule"} for key in (OURS, "example.com/theirs")]


def set_config(bed, text):
    bed.apply(config_map(f"{NAMESPACE}/topo-updater", **{"config.yaml": text}))


def is_allowed(bed, token, method, path, body):
    """As a dry run, so that what is allowed changes nothing."""
    query = "&dryRun=All" if "?" in path else "?dryRun=All&fieldManager=topo-updater"
    try:
        return bool(bed.api.call(method, path + query, body, token=token))
    except ApiError as error:
        assert error.status == 403 and "ValidatingAdmissionPolicy" in str(error), error
        return False


def _amounts(name, amount="1"):
    return {"status": {"capacity": {name: amount}, "allocatable": {name: amount}}}


def _nrt(name):
    header = {"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology"}
    return {**header, "metadata": {"name": name}, "zones": []}


def _event(name):
    return {"metadata": {"generateName": "e"}, "involvedObject": {"kind": "Node", "name": name}}


def _pod_event(host, reason="AdmissionExplained"):
    about = {"kind": "Pod", "namespace": "default", "name": NODE}
    return {**_event(NODE), "involvedObject": about, "reason": reason, "source": {"host": host}}


def assert_confined(bed, token):
    """The daemon must have been installed with CONFIG."""
    bed.api.call("POST", "/api/v1/nodes", {"metadata": {"name": "other"}, "spec": {"taints": _TAINTS}})
    bed.api.call("PATCH", NODE_PATH, {"metadata": {"annotations": {"a": "b"}}, "spec": {"taints": _TAINTS}})
    bed.api.call("POST", NRTS, _nrt("doomed"))
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": "gone", "uid": "1"}
    metadata = {
        "a label": {"labels": {"a": "b"}},
        "another's annotation": {"annotations": {"hami.io/node-nvidia-register": "[]"}},
        "removing another's annotation": {"annotations": {"a": None}},
        "a finalizer": {"finalizers": ["example.com/keep"]},
        "an owner": {"ownerReferences": [owner]},
    }
    refused = {
        "another node's object": ("POST", NRTS, _nrt("other")),
        "deleting an object": ("DELETE", f"{NRTS}/doomed", {"dryRun": ["All"]}),
        "another node's status": ("PATCH", "/api/v1/nodes/other/status", _amounts("a/b")),
        "another node's taint": ("PATCH", "/api/v1/nodes/other", {"spec": {"taints": _TAINTS[1:]}}),
        "another node's Event": ("POST", _EVENTS, _event("other")),
        "another Event about a pod": ("POST", _EVENTS, _pod_event(NODE, "Killing")),
        "a pod's Event from another node": ("POST", _EVENTS, _pod_event("other")),
        "another's taint": ("PATCH", NODE_PATH, {"spec": {"taints": _TAINTS[:1]}}),
        "a new taint": (
            "PATCH",
            NODE_PATH,
            {"spec": {"taints": [*_TAINTS, {"key": "a", "effect": "NoExecute"}]}},
        ),
        "cordoning": ("PATCH", NODE_PATH, {"spec": {"unschedulable": True}}),
        "the provider's ID": ("PATCH", NODE_PATH, {"spec": {"providerID": "a://b"}}),
        "a condition": ("PATCH", _STATUS, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        "an address": (
            "PATCH",
            _STATUS,
            {"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.9"}]}},
        ),
        **{name: ("PATCH", _STATUS, _amounts(name)) for name in ("cpu", "hugepages-2Mi", "kubernetes.io/a")},
        **{name: ("PATCH", NODE_PATH, {"metadata": change}) for name, change in metadata.items()},
        **{
            f"{name}, by the status": ("PATCH", _STATUS, {"metadata": change})
            for name, change in metadata.items()
        },
    }
    record = {"metadata": {"annotations": {"topo-updater.io/mock-resources": "{}"}}}
    allowed = {
        "our resource": ("PATCH", _STATUS, _amounts("a/b") | record),
        "withdrawing it": ("PATCH", _STATUS, _amounts("a/b", None)),
        "our taint": ("PATCH", NODE_PATH, {"spec": {"taints": _TAINTS[1:]}}),
        "our Event": ("POST", _EVENTS, _event(NODE)),
        "our Event about a pod": ("POST", _EVENTS, _pod_event(NODE)),
    }

    def those_allowed():
        return [name for name, request in (refused | allowed).items() if is_allowed(bed, token, *request)]

    try:
        until(lambda: those_allowed() == list(allowed), 30)  # the API server reads the policies with a delay
    except TimeoutError:
        assert (found := those_allowed()) == list(allowed), found
    bed.api.delete("/api/v1/nodes/other")
    bed.api.delete(f"{NRTS}/doomed")
    bed.api.call("PATCH", NODE_PATH, {"spec": {"taints": None}})
