"""What the webhook keeps of each pod, Node and object. It sees all pods of the cluster, so that is little."""

import json
import sys
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from topo_updater.admission.node_filters import NodeFilters, blocked_shapes, filters_as_text
from topo_updater.admission.shape import NodeKind, Shape
from topo_updater.cluster.client import Json
from topo_updater.cluster.objects import ApiNode, exporter_in, static_pod_uid
from topo_updater.fleet.in_flight import InFlight
from topo_updater.nrt.attributes import HOLDINGS, parse_holdings
from topo_updater.nrt.published import PublishedTopology
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import whole_number
from topo_updater.topology.holdings import short_uid
from topo_updater.topology.requests import PodRequests, pod_requests
from topo_updater.topology.usage import Holding
from topo_updater.webhook.term import SHELVED_LABEL, has_term_for, repels_shelved_pods

OPT_OUT_LABEL = "topo-updater.io/webhook"
OPT_OUT_VALUE = "ignore"
DENIAL_MARK = "topo-updater:"
"""A denial for lack of room starts with it. The scheduler copies that into the pod's conditions."""
_DAEMON_LABEL = ("app.kubernetes.io/name", "topo-updater")
_NO_LABELS: Mapping[str, str] = {}
_LONGEST_CACHED_SPEC = 4096


class Scope(NamedTuple):
    """Which pods the webhook acts on. The others still count as holders."""

    own_namespace: str
    schedulers: frozenset[str]

    def covers(self, pod: Json, namespace: str) -> bool:
        """The API server has already left out the namespaces that the operator's selector excludes."""
        metadata = pod["metadata"]
        if namespace in ("kube-system", self.own_namespace) or _is_on_every_node(metadata):
            return False
        if (metadata.get("labels") or {}).get(OPT_OUT_LABEL) == OPT_OUT_VALUE:
            return False
        return (pod["spec"].get("schedulerName") or "default-scheduler") in self.schedulers


class Waiting(NamedTuple):
    """What matters of a pod only until it is bound."""

    filters: NodeFilters
    filters_text: str
    """Equal texts mean equal filters."""
    created: str
    may_preempt: bool
    was_passed_over: bool
    """Whether the scheduler has tried it in vain."""
    was_denied: bool


@dataclass(frozen=True, slots=True)
class WatchedPod:
    """One pod of the cluster."""

    namespace: str
    name: str
    uid: str
    short_uid: str
    """As in the object's holdings."""
    node_name: str
    requests: PodRequests
    shape: Shape
    priority: int
    is_covered: bool
    has_term: bool
    """Whether it has the term of its own shape."""
    has_controller: bool
    is_on_every_node: bool
    """A DaemonSet's pod or a static pod. A new node would have it too, so it is never a blocking pod."""
    is_our_daemon: bool
    repels_shelved: bool
    """Whether it is a replica's pod that keeps shelved pods off every node."""
    is_shelved: bool
    shelved_until: int
    """In seconds since 1970. It is 0 without the label, or for a value that is no such time."""
    has_crashed: bool
    """Whether a container has run, and does not run now."""
    admitted: bool
    terminating: bool
    finished: bool
    blocks: Mapping[str, str]
    """Our labels on it: the stamp by the shape's digest."""
    waiting: Waiting | None
    """Only for a pod that has the term, and that the scheduler may bind now."""

    @property
    def key(self) -> str:
        """`namespace/name`."""
        return f"{self.namespace}/{self.name}"

    def waiting_kind(self) -> Hashable:
        """It is equal for waiting pods to which the same nodes are open, with or without preemption."""
        assert self.waiting
        total = frozenset(self.requests.total().items())
        return self.shape, total, self.waiting.filters_text, self.priority, self.waiting.may_preempt

    @classmethod
    def of(cls, pod: Json, scope: Scope) -> "WatchedPod":
        """Reads a Pod object, which need not have been stored yet."""
        metadata = pod["metadata"]
        spec = pod["spec"]
        status = pod.get("status") or {}
        labels = metadata.get("labels") or {}
        namespace = sys.intern(metadata["namespace"])
        uid = metadata.get("uid", "")
        requests, shape = requests_and_shape(spec, status)
        has_term = has_term_for(spec, shape.digest)
        terminating = "deletionTimestamp" in metadata
        finished = status.get("phase") in ("Succeeded", "Failed")
        cannot_be_bound = spec.get("nodeName") or spec.get("schedulingGates") or terminating or finished
        containers = status.get("containerStatuses") or ()
        return cls(
            namespace=namespace,
            name=metadata.get("name", ""),
            uid=uid,
            short_uid=short_uid(static_pod_uid(metadata) or uid),
            node_name=sys.intern(spec.get("nodeName") or ""),
            requests=requests,
            shape=shape,
            priority=spec.get("priority") or 0,
            is_covered=scope.covers(pod, namespace),
            has_term=has_term,
            has_controller=any(owner.get("controller") for owner in metadata.get("ownerReferences") or ()),
            is_on_every_node=_is_on_every_node(metadata),
            is_our_daemon=_is_our_daemon(pod, scope),
            repels_shelved=namespace == scope.own_namespace and repels_shelved_pods(spec),
            is_shelved=SHELVED_LABEL in labels,
            shelved_until=whole_number(labels.get(SHELVED_LABEL, "")) or 0,
            has_crashed=any(map(_has_crashed, containers)),
            admitted=bool(containers) or status.get("phase") == "Running",
            terminating=terminating,
            finished=finished,
            blocks=_interned(blocked_shapes(labels)) or _NO_LABELS,
            waiting=waiting_state(pod) if has_term and not cannot_be_bound else None,
        )


def waiting_state(pod: Json) -> Waiting:
    """Reads what matters of a pod that is not bound."""
    conditions = (pod.get("status") or {}).get("conditions") or ()
    scheduled: Json = next((entry for entry in conditions if entry["type"] == "PodScheduled"), {})
    text = filters_as_text(pod["spec"])
    return Waiting(
        filters=_read_filters_cached(text) if len(text) <= _LONGEST_CACHED_SPEC else _read_filters(text),
        filters_text=sys.intern(text),
        created=pod["metadata"].get("creationTimestamp") or "",
        may_preempt=pod["spec"].get("preemptionPolicy") != "Never",
        was_passed_over=scheduled.get("status") == "False",
        was_denied=DENIAL_MARK in scheduled.get("message", ""),
    )


def _read_filters(spec_text: str) -> NodeFilters:
    with suppress(BadInputError):  # the API server validates a new pod only after us
        return NodeFilters.read(json.loads(spec_text))
    return NodeFilters()


_read_filters_cached = lru_cache(maxsize=1024)(_read_filters)


def _interned(labels: Mapping[str, str]) -> dict[str, str]:
    """Thousands of pods or Nodes have the same labels."""
    return {sys.intern(key): sys.intern(value) for key, value in labels.items()}


def _is_our_daemon(pod: Json, scope: Scope) -> bool:
    """From our chart, or in the place of another exporter in that one's DaemonSet."""
    metadata = pod["metadata"]
    if (
        metadata["namespace"] == scope.own_namespace
        and _DAEMON_LABEL in (metadata.get("labels") or {}).items()
    ):
        return True
    return _is_on_every_node(metadata) and bool(exporter_in(pod["spec"]))


def _has_crashed(container_status: Json) -> bool:
    state = container_status.get("state") or {}
    return "terminated" in state or ("waiting" in state and bool(container_status.get("lastState")))


def _is_on_every_node(metadata: Json) -> bool:
    owners = metadata.get("ownerReferences") or ()
    return bool(static_pod_uid(metadata)) or any(owner.get("kind") == "DaemonSet" for owner in owners)


def requests_and_shape(spec: Json, status: Json | None = None) -> tuple[PodRequests, Shape]:
    """The pods of one workload share the result, which saves most of the time and the memory."""
    if status and _has_infeasible_resize(status):
        return _read_requests(spec, status)
    relevant: Json = {"resources": spec.get("resources"), "overhead": spec.get("overhead")}
    for key in ("initContainers", "containers"):
        relevant[key] = [
            {field: container.get(field) for field in ("name", "resources", "restartPolicy")}
            for container in spec.get(key) or ()
        ]
    text = json.dumps(relevant)
    return _read_cached(text) if len(text) <= _LONGEST_CACHED_SPEC else _read(text)


def _has_infeasible_resize(status: Json) -> bool:
    """The scheduler then ignores the spec. It happens to each pod that has CPUs of its own and is resized."""
    if status.get("resize") == "Infeasible":  # before Kubernetes 1.33
        return True
    return any(condition.get("reason") == "Infeasible" for condition in status.get("conditions") or ())


def _read(spec_text: str) -> tuple[PodRequests, Shape]:
    return _read_requests(json.loads(spec_text), {})


def _read_requests(spec: Json, status: Json) -> tuple[PodRequests, Shape]:
    try:
        requests = pod_requests(spec, status)
    except BadInputError:  # an exponent beyond any real amount, for which no scheduler finds a node
        requests = pod_requests({})
    return requests, Shape.of(requests)


_read_cached = lru_cache(maxsize=4096)(_read)


class WatchedNode(NamedTuple):
    """One Node."""

    node: ApiNode
    created: str
    is_cordoned: bool

    @classmethod
    def of(cls, raw_node: Json) -> "WatchedNode":
        """Reads a Node object, without its annotations."""
        node = ApiNode.of(raw_node)
        return cls(
            node=replace(node, labels=_interned(node.labels), annotations={}),
            created=raw_node["metadata"]["creationTimestamp"],
            is_cordoned=bool((raw_node.get("spec") or {}).get("unschedulable")),
        )


class WatchedObject(NamedTuple):
    """One NodeResourceTopology."""

    version: str
    owner_uids: tuple[str, ...]
    topology: PublishedTopology
    kind: NodeKind | None
    """None if the object is of no use: it cannot be read, or lacks the policy or the holdings."""
    holdings: Mapping[str, Holding]
    in_flight: InFlight

    @classmethod
    def of(cls, nrt: Json) -> "WatchedObject":
        """Reads an object, whoever has written it."""
        metadata = nrt["metadata"]
        topology = PublishedTopology.of(nrt)
        kind = None
        holdings: Mapping[str, Holding] = {}
        with suppress(BadInputError, ValueError, KeyError):
            holdings = parse_holdings(topology.attributes[HOLDINGS])
            kind = NodeKind.of(topology)
        return cls(
            version=metadata["resourceVersion"],
            owner_uids=tuple(owner["uid"] for owner in metadata.get("ownerReferences") or ()),
            topology=topology,
            kind=kind,
            holdings=holdings,
            in_flight=InFlight.of(metadata.get("annotations") or {}),
        )
