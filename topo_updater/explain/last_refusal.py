"""The last refusal of a pod or a workload, from the pods' status and from our Events."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from topo_updater.admission.decision import is_refusal
from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.events import ADMISSION_EXPLAINED
from topo_updater.cluster.objects import is_refused_by_plugin
from topo_updater.cluster.passed_over import passed_over
from topo_updater.explain.outputs import RefusalV1
from topo_updater.workloads.owners import Owners, owner_of

_LONGEST_NAME_PREFIX = 58
"""The API server cuts a longer `generateName`."""


def refusal_of_deleted_pod(client: Client, namespace: str, name: str) -> RefusalV1 | None:
    """A refused pod is often deleted soon, and its Event outlasts it."""
    return _from_latest_event(_events(client, namespace, f"involvedObject.name={name}"))


def last_refusal(client: Client, namespace: str, api_object: Json, owners: Owners) -> RefusalV1 | None:
    """The refusal of a pod, or the latest among a workload's pods."""
    if api_object["kind"] != "Pod":
        return _refusal_of_workload(client, namespace, api_object["metadata"]["uid"], owners)
    if not _is_refused(api_object):
        return None
    metadata = api_object["metadata"]
    own_events = _events(client, namespace, f"involvedObject.uid={metadata['uid']}")
    if own_events or not owner_of(metadata):
        return _refusal_of_pod(api_object, own_events, failed_pods=())
    on_its_node = f"spec.nodeName={api_object['spec'].get('nodeName', '')}"
    return _refusal_of_pod(
        api_object, _events(client, namespace), _failed_pods(client, namespace, on_its_node)
    )


def _refusal_of_workload(client: Client, namespace: str, uid: str, owners: Owners) -> RefusalV1 | None:
    """A pod belongs to a workload by its owners. Its name may be like those of another workload's pods."""
    events = _events(client, namespace)
    refused_pods = list(filter(_is_refused, _failed_pods(client, namespace)))
    if not (events or refused_pods):
        return None
    for pod in refused_pods:
        owners.remember(pod["metadata"]["uid"], owner_of(pod["metadata"]))
    own_uids = owners.uids_under(uid)

    own_events = [event for event in events if {_pod_uid(event), _owner_uid(event)} & own_uids]
    own_pods = [pod for pod in refused_pods if pod["metadata"]["uid"] in own_uids]
    explained = _from_latest_event(own_events)
    latest_pod = max(own_pods, key=_creation_time, default=None)
    if latest_pod is None or (explained and explained["time"] >= _creation_time(latest_pod)):
        return explained
    return _refusal_of_pod(latest_pod, own_events, own_pods)


def _refusal_of_pod(pod: Json, events: Sequence[Json], failed_pods: Sequence[Json]) -> RefusalV1:
    """The refusal in the pod's status, with the cause from our Event if there is any."""
    status = pod["status"]
    is_by_plugin = is_refused_by_plugin(status)
    own_events = [event for event in events if _pod_uid(event) == pod["metadata"]["uid"]]
    if not own_events and not is_by_plugin:  # of many equal pods, only some get an Event
        own_events = _events_of_siblings(pod, events, failed_pods)
    explained = _from_latest_event(own_events)
    return {
        "pod": pod["metadata"]["name"],
        "node": pod["spec"].get("nodeName", ""),
        "reason": status["reason"],
        "message": status.get("message", ""),
        "time": explained["time"] if explained else "",
        "cause": explained["cause"] if explained else "",
        "causeFrom": explained["pod"] if explained else "",
        "byPlugin": is_by_plugin,
        "webhook": "" if is_by_plugin else _about_webhook(pod),
    }


def _about_webhook(pod: Json) -> str:
    found = passed_over(pod)
    if found is None:
        return ""
    fix = f" For the webhook to make such a pod wait for room, {found.fix}." if found.fix else ""
    return f"{found.cause}.{fix}"


def _events_of_siblings(pod: Json, events: Sequence[Json], failed_pods: Sequence[Json]) -> list[Json]:
    """Our Events on the pods of the same owner and template that the same node has refused."""
    owner = owner_of(pod["metadata"])
    name_prefix = _name_prefix(pod["metadata"])
    if not (owner and name_prefix):
        return []
    sibling_uids = {other["metadata"]["uid"] for other in failed_pods if owner_of(other["metadata"]) == owner}
    siblings_events = []
    for event in events:
        has_same_owner = _owner_uid(event) == owner.uid or _pod_uid(event) in sibling_uids
        # One owner may have several templates, as for a leader and its workers.
        has_same_template = event["involvedObject"]["name"].startswith(name_prefix)
        is_on_same_node = event["source"].get("host") == pod["spec"].get("nodeName")
        if has_same_owner and has_same_template and is_on_same_node:
            siblings_events.append(event)
    return siblings_events


def _name_prefix(metadata: Json) -> str:
    """How the names of a template's pods begin. An Indexed Job's have their index after that."""
    prefix: str = metadata.get("generateName") or ""
    if index := (metadata.get("annotations") or {}).get("batch.kubernetes.io/job-completion-index"):
        prefix = prefix.removesuffix(f"{index}-")
    return prefix[:_LONGEST_NAME_PREFIX]


def _is_refused(pod: Json) -> bool:
    status = pod.get("status") or {}
    return status.get("phase") == "Failed" and is_refusal(status.get("reason", ""))


def _creation_time(pod: Json) -> str:
    return str(pod["metadata"].get("creationTimestamp") or "")


def _failed_pods(client: Client, namespace: str, *field_selectors: str) -> list[Json]:
    selector = ",".join(["status.phase=Failed", *field_selectors])
    return _list(client, f"/api/v1/namespaces/{namespace}/pods", {"fieldSelector": selector})


def _events(client: Client, namespace: str, *field_selectors: str) -> list[Json]:
    """Our Events on refused pods."""
    selector = ",".join([f"reason={ADMISSION_EXPLAINED}", *field_selectors])
    return _list(client, f"/api/v1/namespaces/{namespace}/events", {"fieldSelector": selector})


def _list(client: Client, path: str, query: Mapping[str, str]) -> list[Json]:
    """It is empty if the list fails."""
    with suppress(ApiError):
        return list(client.list_all(path, query))
    return []


def _pod_uid(event: Json) -> str:
    return str(event["involvedObject"].get("uid", ""))


def _owner_uid(event: Json) -> str:
    return str((event.get("related") or {}).get("uid", ""))


def _from_latest_event(events: Sequence[Json]) -> RefusalV1 | None:
    if not events:
        return None
    event = max(events, key=lambda event: event.get("lastTimestamp") or "")
    pod = event["involvedObject"]["name"]
    cause = event.get("message", "")
    return {
        "pod": pod,
        "node": event["source"].get("host", ""),
        "reason": cause.partition(":")[0],  # our message starts with kubelet's reason
        "message": "",
        "time": event.get("lastTimestamp") or "",
        "cause": cause,
        "causeFrom": pod,
        "byPlugin": False,
        "webhook": "",
    }
