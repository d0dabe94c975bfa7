"""Which pods we dare to advise moving: those that come back, and whose new place we can check."""

from typing import NamedTuple

from topo_updater.admission.pod_spec import PodManifest
from topo_updater.cluster import pods
from topo_updater.cluster.objects import CORDON_TAINT, ApiPod
from topo_updater.parsing.errors import BadInputError
from topo_updater.workloads.manifests import read_workloads

_REPLACE_THEIR_PODS = ("ReplicaSet", "ReplicationController", "StatefulSet")
"""A Job loses its work, and may fail for good."""
_DO_NOT_EVICT = {
    ("karpenter.sh/do-not-disrupt", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
}


class MovablePod(NamedTuple):
    """A pod that runs, and the pod that its controller would make in its place."""

    stored: ApiPod
    replacement: PodManifest

    @classmethod
    def of(cls, pod: pods.Pod) -> "MovablePod | None":
        """Reads a Pod object. It returns None for a pod that should stay."""
        if not _may_be_evicted(pod) or _has_unchecked_filters(pod):
            return None
        metadata = {key: pod["metadata"].get(key) for key in ("name", "namespace", "labels")}
        unbound = {"kind": "Pod", "metadata": metadata, "spec": {**pod["spec"], "nodeName": ""}}
        try:
            (replacement,) = read_workloads([unbound]).manifests
        except BadInputError:
            return None
        # Only the cordon keeps the replacement from taking the room that was made.
        return None if replacement.filters.tolerates(CORDON_TAINT) else cls(ApiPod.of(pod), replacement)


def _may_be_evicted(pod: pods.Pod) -> bool:
    owners = pod["metadata"].get("ownerReferences") or ()
    if not any(owner.get("controller") and owner["kind"] in _REPLACE_THEIR_PODS for owner in owners):
        return False
    if pods.is_terminal(pod) or pods.is_terminating(pod) or pods.is_in_a_gang(pod):
        return False
    return _DO_NOT_EVICT.isdisjoint((pod["metadata"].get("annotations") or {}).items())


def _has_unchecked_filters(pod: pods.Pod) -> bool:
    """Whether the scheduler may keep the replacement from a node for a cause that `explain` does not see."""
    spec = pod["spec"]
    if pods.was_created_with_node_name(pod["metadata"]):
        return True
    if pods.has_claims_of_its_own(pod) or pods.volume_claim_names(pod):
        return True
    if any(port.get("hostPort") for container in spec["containers"] for port in container.get("ports") or ()):
        return True
    if any(
        rule["whenUnsatisfiable"] == "DoNotSchedule" for rule in spec.get("topologySpreadConstraints") or ()
    ):
        return True
    affinity = spec.get("affinity") or {}
    attracting, repelling = (
        (affinity.get(kind) or {}).get("requiredDuringSchedulingIgnoredDuringExecution") or ()
        for kind in ("podAffinity", "podAntiAffinity")
    )
    return bool(attracting) or any(term["topologyKey"] != "kubernetes.io/hostname" for term in repelling)
