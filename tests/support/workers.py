"""Parked pods on Workers, and what has become of them."""

from tests.testbed.api import PODS
from tests.testbed.pods import limits, parked, pod, unbound


def place(bed, number, name, gpus, priority="low", cpus=None):
    """Puts a pod on a node, past the scheduler. kubelet fills the lowest zone first."""
    manifest = parked(pod(name, limits(cpus, gpus)))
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
