"""Why a pod waits, as far as its own namespace shows that. The webhook's Events name no other pod."""

from contextlib import suppress

from topo_updater.cluster import pods
from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.events import NEVER, NOT_NOW, REASONS_FOR_WAITING
from topo_updater.explain.outputs import WaitV1
from topo_updater.workloads.owners import Owners, owner_of


def waiting_pod_of(client: Client, namespace: str, api_object: Json, owners: Owners) -> Json | None:
    """The pod itself if it waits for a node, or else the newest such pod of a workload."""
    if api_object["kind"] == "Pod":
        return api_object if pods.is_schedulable(api_object) else None
    unbound: list[Json] = []
    with suppress(ApiError):
        listed = client.list_all(f"/api/v1/namespaces/{namespace}/pods", {"fieldSelector": "spec.nodeName="})
        unbound = list(filter(pods.is_schedulable, listed))
    if not unbound:
        return None
    for pod in unbound:
        owners.remember(pod["metadata"]["uid"], owner_of(pod["metadata"]))
    own_uids = owners.uids_under(api_object["metadata"]["uid"])
    own_pods: list[Json] = [pod | {"kind": "Pod"} for pod in unbound if pod["metadata"]["uid"] in own_uids]
    return max(own_pods, key=lambda pod: pod["metadata"]["creationTimestamp"]) if own_pods else None


def wait_report(client: Client, pod: Json) -> WaitV1:
    """What the scheduler and our Events say about a waiting pod."""
    metadata = pod["metadata"]
    events: list[Json] = []
    with suppress(ApiError):
        query = {"fieldSelector": f"involvedObject.uid={metadata['uid']}"}
        events = list(client.list_all(f"/api/v1/namespaces/{metadata['namespace']}/events", query))
    events.sort(key=lambda event: event.get("lastTimestamp") or "")
    latest = {event.get("reason"): event.get("message", "") for event in events}
    causes = [latest[reason] for reason in REASONS_FOR_WAITING if reason in latest]
    report: WaitV1 = {
        "pod": metadata["name"],
        "outlook": "unknown",
        "causes": causes,
        "scheduler": pods.condition(pod, "PodScheduled").get("message", ""),
    }
    if any(NEVER in cause for cause in causes):
        report["outlook"] = "never"
    elif any(NOT_NOW in cause for cause in causes):
        report["outlook"] = "not now"
    return report
