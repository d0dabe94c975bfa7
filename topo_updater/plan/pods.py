"""Reads every pod of a cluster, and the workloads that have no pod at the moment.

A cluster may have 100,000 pods, and few different ones. So equal requests and equal filters are parsed once,
and shared.
"""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from topo_updater.admission.decision import is_refusal
from topo_updater.admission.node_filters import NodeFilters, filters_as_text
from topo_updater.cluster import pods
from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.long_list import long_list
from topo_updater.fleet.reader import list_failure
from topo_updater.nodes.packing import Shape
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import some
from topo_updater.plan.outputs import WorkloadV1
from topo_updater.topology.holdings import short_uid
from topo_updater.topology.requests import is_extended, pod_requests
from topo_updater.workloads.owners import Owner, Owners, owner_of

_PODS = "/api/v1/pods"
_WORKLOADS = {
    "Deployment": "/apis/apps/v1/deployments",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "Job": "/apis/batch/v1/jobs",
    "CronJob": "/apis/batch/v1/cronjobs",
}
_ALWAYS_REPLACE = ("DaemonSet", "ReplicaSet", "StatefulSet")
_PODS_PER_PROGRESS = 1000


class ClusterPod(NamedTuple):
    """A pod that runs or waits, or the template of a workload that has none."""

    namespace: str
    name: str
    """Empty for a template."""
    short_uid: str
    owner: Owner | None
    node: str
    """Empty if it holds nothing on any node."""
    created: str
    shape: Shape
    filters: str
    """The fields of its spec that keep it off some nodes, as JSON."""
    stays_on_node: bool
    """Whether it is a DaemonSet's pod or a static pod, which no drain removes."""
    only_node: str
    """The node that it is made for, if no scheduler chooses one."""


@dataclass
class ClusterPods:
    """What the cluster runs, and what it would run."""

    client: Client
    progress: Callable[[str], object]
    pods: list[ClusterPod] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _shapes: dict[str, Shape] = field(default_factory=dict)
    _unreadable: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._owners = Owners(self.client)

    def read(self) -> None:
        """Raises FindingError if the pods cannot be listed."""
        self.progress("Reading the pods")
        query = {"fieldSelector": "status.phase!=Succeeded"}
        try:
            for count, raw_pod in enumerate(long_list(self.client, _PODS, query), 1):
                if count % _PODS_PER_PROGRESS == 0:
                    self.progress(f"Reading the pods: {count}")
                self._add_pod(raw_pod)
        except ApiError as error:
            raise list_failure(error, _PODS, query) from None
        self._add_templates()
        if self._unreadable:
            self.notes.append(
                f"These are left out, for an amount beyond any real one: {some(self._unreadable)}."
            )

    def label_keys(self) -> set[str]:
        """The labels of nodes that some pod selects by."""
        return {
            key for text in {pod.filters for pod in self.pods} for key in parse_filters(text).label_keys()
        }

    def workload_of(self, pod: ClusterPod) -> WorkloadV1:
        """Its topmost owner, or else the pod itself."""
        *_, top = Owner("Pod", pod.name, ""), *self._owners.chain(pod.owner)
        return {"kind": top.kind, "namespace": pod.namespace, "name": top.name}

    def notes_on_owners(self) -> Iterator[str]:
        """What `workload_of` could not read so far."""
        if unlisted := some(self._owners.unlisted):
            yield f"The cluster's {unlisted} could not be listed, so a row may name one and not its owner."

    def _add_pod(self, raw_pod: Json) -> None:
        metadata = raw_pod["metadata"]
        spec = raw_pod["spec"]
        status = raw_pod.get("status") or {}
        owner = owner_of(metadata)
        has_ended = pods.is_terminal(raw_pod)
        # A refused pod that nobody replaces is all that shows its workload.
        is_replaced = owner is not None and owner.kind in _ALWAYS_REPLACE
        if has_ended and (is_replaced or not is_refusal(status.get("reason", ""))):
            return
        shape = self._shape(spec, metadata)
        if not shape:
            return
        node = sys.intern(spec.get("nodeName") or "")
        stays_on_node = pods.stays_on_node(raw_pod)
        only_node = node if stays_on_node or pods.was_created_with_node_name(metadata) else ""
        if owner and owner.kind == "StatefulSet":  # a LeaderWorkerSet's leader owns the set of its workers
            self._owners.remember(metadata["uid"], owner)
        self.pods.append(
            ClusterPod(
                namespace=sys.intern(metadata["namespace"]),
                name=metadata["name"],
                short_uid=short_uid(pods.static_uid(raw_pod) or metadata["uid"]),
                owner=owner,
                node="" if has_ended else node,
                created=metadata.get("creationTimestamp") or "",
                shape=shape,
                filters=sys.intern(filters_as_text({} if only_node else spec)),
                stays_on_node=stays_on_node,
                only_node=only_node,
            )
        )

    def _add_templates(self) -> None:
        """A CronJob of the night, or a Deployment that is scaled to 0, breaks too."""
        unlisted = []
        for kind, path in _WORKLOADS.items():
            resource = path.rpartition("/")[2]
            self.progress(f"Reading the {resource}")
            try:
                for workload in self.client.list_all(path):
                    if _will_make_other_pods(kind, workload):
                        self._add_template(kind, workload)
            except ApiError:
                unlisted.append(resource)
        if unlisted:
            self.notes.append(
                f"The cluster's {some(unlisted)} could not be listed, so those without a pod are left out."
            )

    def _add_template(self, kind: str, workload: Json) -> None:
        metadata = workload["metadata"]
        holder = workload["spec"]["jobTemplate"]["spec"] if kind == "CronJob" else workload["spec"]
        spec = holder["template"]["spec"]
        if shape := self._shape(spec, metadata):
            # Where nodes have such taints, the admission plugin ExtendedResourceToleration adds these.
            added = [{"key": name, "operator": "Exists"} for name in shape.total if is_extended(name)]
            tolerations = [*(spec.get("tolerations") or ()), *added]
            self.pods.append(
                ClusterPod(
                    namespace=metadata["namespace"],
                    name="",
                    short_uid="",
                    owner=Owner(kind, metadata["name"], metadata["uid"]),
                    node="",
                    created="",
                    shape=shape,
                    filters=sys.intern(filters_as_text(spec | {"tolerations": tolerations})),
                    stays_on_node=False,
                    only_node=spec.get("nodeName") or "",
                )
            )

    def _shape(self, spec: Json, metadata: Json) -> Shape | None:
        parts = [spec.get("resources"), spec.get("overhead")]
        for key in ("initContainers", "containers"):
            containers = spec.get(key) or ()
            parts.append(
                [(entry["name"], entry.get("restartPolicy"), entry.get("resources")) for entry in containers]
            )
        text = repr(parts)
        if text not in self._shapes:
            try:
                self._shapes[text] = Shape(pod_requests(spec))
            except BadInputError:
                self._unreadable.append(f"{metadata['namespace']}/{metadata['name']}")
                return None
        return self._shapes[text]


def _will_make_other_pods(kind: str, workload: Json) -> bool:
    """Whether it has no pod that stands for its template, and may make one."""
    status = workload.get("status") or {}
    if kind == "CronJob":
        return True
    if kind != "Job":
        return not status.get("updatedReplicas")
    conditions = {
        condition["type"] for condition in status.get("conditions") or () if condition["status"] == "True"
    }
    return not status.get("active") and conditions.isdisjoint({"Complete", "Failed"})


@cache
def parse_filters(text: str) -> NodeFilters:
    """The `filters` of a ClusterPod."""
    return NodeFilters.read(json.loads(text))
