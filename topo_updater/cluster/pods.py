"""Named predicates on a Pod object. Every projection of a pod reads it through these, so that all agree."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

Pod = Mapping[str, Any]
DAEMON_NAMESPACE = "topo-updater"
"""Where the manifests put the daemons."""
_DAEMON_LABEL = ("app.kubernetes.io/name", "topo-updater")
_EXPORTERS = ("topo-updater", "nfd-topology-updater", "resource-topology-exporter")
_SET_BY_THE_WEBHOOK = ("blocks.topo-updater.io/", "topo-updater.io/shelved")
_GANG_KEYS = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "scheduling.k8s.io/group-name",
    "kueue.x-k8s.io/pod-group-name",
)


def is_admitted(pod: Pod) -> bool:
    """Whether kubelet has reported on the pod, which it does only after its admission.

    kubelet also reports a refusal, and such a pod is terminal.
    """
    status = _status(pod)
    return "startTime" in status or bool(status.get("containerStatuses")) or status.get("phase") == "Running"


def is_pending(pod: Pod) -> bool:
    """Whether the pod's phase is Pending, which lasts until its containers have started."""
    return bool(_status(pod).get("phase", "Pending") == "Pending")


def is_terminal(pod: Pod) -> bool:
    """Whether the pod has ended for good. It then holds nothing."""
    return _status(pod).get("phase") in ("Succeeded", "Failed")


def is_terminating(pod: Pod) -> bool:
    """Whether the pod was deleted, and is in its grace period."""
    return "deletionTimestamp" in pod["metadata"]


def is_schedulable(pod: Pod) -> bool:
    """Whether the pod waits for its scheduler, which may bind it now."""
    spec = pod["spec"]
    is_held_back = spec.get("schedulingGates") or is_terminating(pod) or is_terminal(pod)
    return not (spec.get("nodeName") or is_held_back)


def is_preempted(pod: Pod) -> bool:
    """Whether a scheduler has marked the pod as a victim. It deletes the pod next."""
    disruption = condition(pod, "DisruptionTarget")
    return disruption.get("status") == "True" and disruption.get("reason") == "PreemptionByScheduler"


def has_infeasible_resize(pod: Pod) -> bool:
    """Whether kubelet can never grant the pod's new requests, which the scheduler then ignores."""
    if _status(pod).get("resize") == "Infeasible":  # before Kubernetes 1.33
        return True
    return condition(pod, "PodResizePending").get("reason") == "Infeasible"


def is_owned_by_daemon_set(pod: Pod) -> bool:
    """Whether a DaemonSet has made the pod."""
    return any(owner.get("kind") == "DaemonSet" for owner in pod["metadata"].get("ownerReferences") or ())


def stays_on_node(pod: Pod) -> bool:
    """Whether it is a DaemonSet's pod or a static pod. It comes back at once, and no drain removes it."""
    return bool(static_uid(pod)) or is_owned_by_daemon_set(pod)


def was_created_with_node_name(metadata: Mapping[str, Any]) -> bool:
    """Whether a stored pod's `nodeName` is its creator's. A scheduler's binding leaves no managed field."""
    entries = metadata.get("managedFields")
    for entry in entries if isinstance(entries, list) else ():
        with suppress(LookupError, TypeError):
            if "f:nodeName" in entry["fieldsV1"]["f:spec"]:
                return True
    return False


def is_our_daemon(pod: Pod, own_namespace: str = DAEMON_NAMESPACE) -> bool:
    """Whether the pod is from our chart, or takes the place of another exporter in that one's DaemonSet."""
    metadata = pod["metadata"]
    if metadata.get("namespace") == own_namespace and _DAEMON_LABEL in (metadata.get("labels") or {}).items():
        return True
    return stays_on_node(pod) and bool(exporter_in(pod))


def has_crashed(pod: Pod) -> bool:
    """Whether a container has run and does not run now, although nobody has deleted the pod."""
    for container_status in _status(pod).get("containerStatuses") or ():
        state = container_status.get("state") or {}
        if "terminated" in state or ("waiting" in state and container_status.get("lastState")):
            return not is_terminating(pod)
    return False


def static_uid(pod: Pod) -> str:
    """For a mirror pod, the UID of the static pod that it stands for. For any other pod, an empty string."""
    return (pod["metadata"].get("annotations") or {}).get("kubernetes.io/config.mirror") or ""


def controller_uid(pod: Pod) -> str:
    """The UID of the owner that would replace the pod, or an empty string."""
    owners = pod["metadata"].get("ownerReferences") or ()
    return next((owner.get("uid", "") for owner in owners if owner.get("controller")), "")


def exporter_in(pod: Pod) -> str:
    """The exporter that the pod runs, or an empty string. A container with no command goes by its name."""
    programs = set()
    for container in pod["spec"].get("containers") or ():
        command = container.get("command") or [container["name"]]
        programs.add(command[0].rpartition("/")[2])
    return next((exporter for exporter in _EXPORTERS if exporter in programs), "")


def condition(pod: Pod, condition_type: str) -> Mapping[str, str]:
    """The pod's condition of this type. The mapping is empty if the pod has none."""
    conditions = _status(pod).get("conditions") or ()
    return next((entry for entry in conditions if entry.get("type") == condition_type), {})


def start_time(pod: Pod) -> str:
    """When kubelet admitted the pod, as text that sorts by time. Before that, it is an empty string."""
    return sys.intern(_status(pod).get("startTime") or "")


def shared_labels(pod: Pod) -> Mapping[str, str]:
    """The pod's labels without those that the webhook sets, in a mapping that equal pods share."""
    labels = pod["metadata"].get("labels") or {}
    return _shared(tuple(label for label in labels.items() if not label[0].startswith(_SET_BY_THE_WEBHOOK)))


@lru_cache(maxsize=1024)
def _shared(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in labels}


def _status(pod: Pod) -> Mapping[str, Any]:
    return pod.get("status") or {}


def is_in_a_gang(pod: Pod) -> bool:
    """Whether the pod starts together with others, by the scheduler's own gangs, coscheduling or Kueue."""
    metadata = pod["metadata"]
    keys = {*(metadata.get("labels") or ()), *(metadata.get("annotations") or ())}
    return any(map(pod["spec"].get, ("workloadRef", "schedulingGroup"))) or not keys.isdisjoint(_GANG_KEYS)


def has_claims_of_its_own(pod: Pod) -> bool:
    """Whether the scheduler sets up DRA devices or an ephemeral volume for the node that it chooses."""
    volumes = pod["spec"].get("volumes") or ()
    return bool(pod["spec"].get("resourceClaims")) or any("ephemeral" in volume for volume in volumes)


def volume_claim_names(pod: Pod) -> tuple[str, ...]:
    """The PersistentVolumeClaims that the pod names."""
    claims = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes") or ())
    return tuple(claim["claimName"] for claim in claims if claim)
