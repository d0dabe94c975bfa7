"""The few fields of Pods, the Node and the NodeResourceTopology that the informers keep."""

import math
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from topo_updater.admission.decision import is_refusal
from topo_updater.admission.node_filters import blocked_shapes
from topo_updater.admission.shape import Shape
from topo_updater.cluster import pods
from topo_updater.cluster.anti_affinity import AntiAffinityTerm, own_anti_affinity
from topo_updater.cluster.passed_over import PassedOver, passed_over
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.quantity import parse_quantity, whole_quantity
from topo_updater.parsing.text import printable, quoted
from topo_updater.topology.holdings import short_uid
from topo_updater.topology.requests import PodRequests, pod_requests
from topo_updater.topology.snapshot import STATIC_POD_PRIORITY

FIELD_MANAGER = "topo-updater"
CORDON_TAINT = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_DEFAULT_KUBELET_PORT = 10250


@dataclass(frozen=True, slots=True)
class ApiPod:
    """A pod as the API server has it."""

    key: str
    """`namespace/name`."""
    uid: str
    """As kubelet knows it: for a static pod, not its mirror's."""
    static: bool
    admitted: bool
    finished: bool
    running_containers: int
    """A change here may be a device plugin that was killed, which touches no file."""
    requests: Mapping[str, int]
    """Its total. Empty once it has finished, since a node may have thousands of finished pods."""
    by_container: PodRequests
    awaits: Mapping[str, int]
    """Until it is admitted: what kubelet's List of pod resources will then show for it."""
    exporter: str
    """The exporter that it runs, if any."""
    priority: int
    pending: bool
    is_dra_driver: bool
    of_daemon_set: bool
    controller_uid: str
    refusal: str
    """kubelet's reason, if it has refused the pod for one that the model of admission covers."""
    terminating: bool = field(compare=False)
    """A pod frees nothing until it has ended, so a change of this alone is no news to an informer."""
    own_labels: tuple[tuple[str, str], ...] = ()
    """Its labels in our domain, with their values."""
    is_our_daemon: bool = field(default=False, compare=False)
    has_crashed: bool = field(default=False, compare=False)
    is_preempted: bool = field(default=False, compare=False)
    start_time: str = field(default="", compare=False)
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Its other labels, until it has finished."""
    anti_affinity: tuple[AntiAffinityTerm, ...] = field(default=(), compare=False)
    passed_over: PassedOver | None = field(default=None, compare=False)
    """For a refused pod, why the webhook did not prevent that."""

    @property
    def short_uid(self) -> str:
        """The pod's name in the object's holdings."""
        return short_uid(self.uid)

    @property
    def shape(self) -> Shape:
        """The part of its requests that kubelet may align."""
        return Shape.of(self.by_container)

    @property
    def stays_on_node(self) -> bool:
        """Whether it is a DaemonSet's pod or a static pod."""
        return self.static or self.of_daemon_set

    @property
    def blocks(self) -> Mapping[str, str]:
        """The webhook's labels on it: the stamp by the shape's digest."""
        return blocked_shapes(dict(self.own_labels))

    @classmethod
    def of(cls, pod: Mapping[str, Any]) -> "ApiPod":
        """Reads a Pod object."""
        metadata = pod["metadata"]
        status = pod.get("status") or {}
        static_uid = pods.static_uid(pod)
        admitted = pods.is_admitted(pod)
        finished = pods.is_terminal(pod)
        refusal = _refusal(status) if finished else ""

        # The spec of a finished pod is needed only to explain why kubelet has refused it.
        spec = {} if finished and not refusal else pod["spec"]
        requests = _requests(spec, status)
        return cls(
            key=f"{metadata.get('namespace')}/{metadata.get('name')}",
            uid=static_uid or metadata["uid"],
            static=bool(static_uid),
            admitted=admitted,
            finished=finished,
            running_containers=_count_running_containers(status),
            requests={} if finished else _total(requests),
            by_container=requests,
            awaits={} if admitted or finished else requests.exclusive(),
            exporter=pods.exporter_in(pod),
            priority=_priority(spec, is_static=bool(static_uid)),
            pending=pods.is_pending(pod),
            is_dra_driver=not finished and _is_dra_driver(spec),
            of_daemon_set=pods.is_owned_by_daemon_set(pod),
            controller_uid=pods.controller_uid(pod),
            refusal=refusal,
            terminating=pods.is_terminating(pod),
            own_labels=_own_labels(metadata),
            is_our_daemon=pods.is_our_daemon(pod),
            has_crashed=pods.has_crashed(pod),
            is_preempted=pods.is_preempted(pod),
            start_time=pods.start_time(pod),
            labels={} if finished else pods.shared_labels(pod),
            anti_affinity=() if finished else own_anti_affinity(pod),
            passed_over=passed_over(pod) if refusal else None,
        )


def _own_labels(metadata: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    labels = metadata.get("labels") or {}
    return tuple((key, value) for key, value in labels.items() if "topo-updater.io/" in key)


def is_refused_by_plugin(status: Mapping[str, Any]) -> bool:
    """Whether a device plugin has answered kubelet with an error, so that no resource need be short."""
    return "rpc error" in status.get("message", "")


def _refusal(status: Mapping[str, Any]) -> str:
    """The reason for which a pod has ended, if that is a refusal which the model of admission covers."""
    if is_refused_by_plugin(status):
        return ""
    reason: str = status.get("reason", "")
    return reason if is_refusal(reason) else ""


def _requests(spec: Mapping[str, Any], status: Mapping[str, Any]) -> PodRequests:
    with suppress(BadInputError):  # an exponent beyond any real amount
        return pod_requests(spec, status)
    return pod_requests({})


def _total(requests: PodRequests) -> dict[str, int]:
    """The pod's total of each resource. The names are interned, since all pods have the same few."""
    return {sys.intern(name): amount for name, amount in requests.total().items()}


def _count_running_containers(status: Mapping[str, Any]) -> int:
    count = 0
    for container_status in status.get("containerStatuses") or ():
        if "running" in (container_status.get("state") or ()):
            count += 1
    return count


def _priority(spec: Mapping[str, Any], *, is_static: bool) -> int:
    if is_static:
        return STATIC_POD_PRIORITY
    return spec.get("priority") or 0


def _is_dra_driver(spec: Mapping[str, Any]) -> bool:
    """Whether a pod looks like a DRA driver, which mounts kubelet's folder plugins_registry.

    Two other kinds of pod mount that folder too. A device plugin is known by its mount of device-plugins,
    and a CSI driver by a flag of its registrar.
    """
    volumes = spec.get("volumes") or ()
    host_paths = " ".join((volume.get("hostPath") or {}).get("path", "") for volume in volumes)
    if "/plugins_registry" not in host_paths or "/device-plugins" in host_paths:
        return False
    return not any(_is_csi_registrar(container) for container in spec.get("containers") or ())


def _is_csi_registrar(container: Mapping[str, Any]) -> bool:
    words = [*(container.get("command") or ()), *(container.get("args") or ())]
    return any("kubelet-registration-path" in word for word in words)


@dataclass(frozen=True)
class ApiNode:
    """A Node as the API server has it."""

    uid: str
    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]
    millicpus: int
    address: str
    kubelet_port: int
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    taints: tuple[Mapping[str, str], ...]
    is_ready: bool
    is_down: bool
    """Whether its Ready condition is there, and is not true."""
    claim: str
    """The name of the Karpenter NodeClaim that owns it."""
    kubelet_minor: int | None
    version: str = field(compare=False)
    unreadable: str = ""
    """Names a quantity that is beyond any real amount, and so is left out."""
    created: str = ""
    is_cordoned: bool = False

    @property
    def scheduling_taints(self) -> tuple[Mapping[str, str], ...]:
        """Its taints as the scheduler sees them, which treats a cordon as one more."""
        return (*self.taints, CORDON_TAINT) if self.is_cordoned else self.taints

    def has_taint(self, key: str) -> bool:
        """Whether it has a taint with this key."""
        return any(taint.get("key") == key for taint in self.taints)

    @classmethod
    def of(cls, node: Mapping[str, Any]) -> "ApiNode":
        """Reads a Node object."""
        metadata = node["metadata"]
        status = node.get("status") or {}
        capacity = amounts(status.get("capacity"))
        allocatable = amounts(status.get("allocatable"))
        conditions = {condition["type"]: condition["status"] for condition in status.get("conditions") or ()}
        return cls(
            uid=metadata["uid"],
            capacity=capacity,
            allocatable=allocatable,
            millicpus=_allocatable_millicpus(status) if "cpu" in allocatable else 0,
            address=_internal_ip(status),
            kubelet_port=_kubelet_port(status),
            labels=metadata.get("labels") or {},
            annotations=metadata.get("annotations") or {},
            taints=tuple((node.get("spec") or {}).get("taints") or ()),
            is_ready=conditions.get("Ready") == "True",
            is_down=conditions.get("Ready", "True") != "True",
            claim=_node_claim_name(metadata),
            kubelet_minor=_kubelet_minor(status),
            version=metadata.get("resourceVersion", ""),
            unreadable=_unreadable_quantity(status, capacity, allocatable),
            created=metadata.get("creationTimestamp") or "",
            is_cordoned=bool((node.get("spec") or {}).get("unschedulable")),
        )


def _allocatable_millicpus(status: Mapping[str, Any]) -> int:
    """Reads the quantity again, since `amounts` rounds it up to whole CPUs."""
    return math.ceil(parse_quantity(status["allocatable"]["cpu"]) * 1000)


def _internal_ip(status: Mapping[str, Any]) -> str:
    addresses = status.get("addresses") or ()
    return next((address["address"] for address in addresses if address["type"] == "InternalIP"), "")


def _kubelet_port(status: Mapping[str, Any]) -> int:
    endpoint = status.get("daemonEndpoints", {}).get("kubeletEndpoint", {})
    return endpoint.get("Port") or _DEFAULT_KUBELET_PORT


def _node_claim_name(metadata: Mapping[str, Any]) -> str:
    owners = metadata.get("ownerReferences") or ()
    return next((owner["name"] for owner in owners if owner["kind"] == "NodeClaim"), "")


def _kubelet_minor(status: Mapping[str, Any]) -> int | None:
    """The 33 of a version like `v1.33.2-eks`, or None if the Node has no such version."""
    version = (status.get("nodeInfo") or {}).get("kubeletVersion", "")
    match = re.match(r"v?1\.([0-9]{1,3})\b", version)
    return int(match[1]) if match else None


def _unreadable_quantity(
    status: Mapping[str, Any], capacity: Mapping[str, int], allocatable: Mapping[str, int]
) -> str:
    """Describes the first quantity of a Node's status that `amounts` has left out, if there is any."""
    for key, parsed in (("capacity", capacity), ("allocatable", allocatable)):
        for name, quantity in (status.get(key) or {}).items():
            if name not in parsed:
                return (
                    f"the Node's {key} has {quoted(quantity)} of {printable(name, 80)}, "
                    "which is beyond any real amount"
                )
    return ""


def amounts(quantities: Mapping[str, object] | None) -> dict[str, int]:
    """A ResourceList as whole numbers, rounded up. What does not fit Kubernetes' 64 bits is left out."""
    parsed = {}
    for name, quantity in (quantities or {}).items():
        with suppress(BadInputError):  # an exponent beyond any real amount
            amount = whole_quantity(quantity)
            if amount < 2**63:
                parsed[sys.intern(name)] = amount
    return parsed
