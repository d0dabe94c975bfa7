"""What the webhook keeps of each pod. It sees all pods of the cluster, so that is little."""

import json
import sys
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from topo_updater.admission.node_filters import NodeFilters, blocked_shapes, filters_as_text
from topo_updater.admission.shape import Shape
from topo_updater.cluster import pods
from topo_updater.cluster.anti_affinity import AntiAffinityTerm, own_anti_affinity
from topo_updater.cluster.preferences import preferences_as_text
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import whole_number
from topo_updater.topology.holdings import short_uid
from topo_updater.topology.requests import PodRequests, pod_requests
from topo_updater.webhook import denials
from topo_updater.webhook.state.scope import Scope
from topo_updater.webhook.term import SHELVED_LABEL, has_any_term, has_term_for, repels_shelved_pods

_NO_LABELS: Mapping[str, str] = {}
_LONGEST_CACHED_SPEC = 4096


class Waiting(NamedTuple):
    """What matters of a pod only until it is bound."""

    filters: NodeFilters
    filters_text: str
    """Equal texts mean equal filters."""
    preferences_text: str
    version: str
    """The pod's resourceVersion."""
    created: str
    may_preempt: bool
    was_passed_over: bool
    """Whether the scheduler has tried the pod in vain."""
    is_unschedulable: bool
    """Whether it has found no node at its last try."""
    denied_on: str
    """The node, if its last try has ended with our denial of the binding."""
    lacked_room: bool
    """Whether that was because kubelet would refuse it."""
    was_to_be_split: bool
    """Whether it was because another node would align it."""
    is_tied: bool
    """Whether it is in a gang, or has devices or volumes that were set up for the node of its binding."""
    claim_names: tuple[str, ...]
    """The names of its other PersistentVolumeClaims."""
    nominated_node: str
    """The node in the pod's status."""
    kept_node: str
    """The node that it was nominated for until we denied its last binding."""
    put_off_on: str
    """The node on which we have denied its last eviction, where the scheduler says so."""

    @classmethod
    def of(cls, pod: pods.Pod) -> "Waiting":
        """Reads a Pod object that is not bound."""
        scheduled = pods.condition(pod, "PodScheduled")
        message = scheduled.get("message", "")
        text = filters_as_text(pod["spec"])
        return cls(
            filters=_read_filters_cached(text) if len(text) <= _LONGEST_CACHED_SPEC else _read_filters(text),
            filters_text=sys.intern(text),
            created=pod["metadata"].get("creationTimestamp") or "",
            may_preempt=pod["spec"].get("preemptionPolicy") != "Never",
            was_passed_over=scheduled.get("status") == "False",
            is_unschedulable=scheduled.get("reason") == "Unschedulable",
            denied_on=denials.node_of_denied_binding(message),
            lacked_room=denials.lacked_room(message),
            was_to_be_split=denials.was_to_be_split(message),
            is_tied=pods.is_in_a_gang(pod) or pods.has_claims_of_its_own(pod),
            claim_names=pods.volume_claim_names(pod),
            version=pod["metadata"].get("resourceVersion", ""),
            preferences_text=sys.intern(preferences_as_text(pod)),
            nominated_node=(pod.get("status") or {}).get("nominatedNodeName") or "",
            kept_node=denials.node_of_kept_room(message),
            put_off_on=denials.node_of_put_off_preemption(message),
        )


@dataclass(frozen=True, slots=True)
class WatchedPod:
    """One pod of the cluster. The fields of `fleet.pod.BoundPod` are explained there."""

    namespace: str
    name: str
    uid: str
    short_uid: str
    node_name: str
    requests: PodRequests
    shape: Shape
    priority: int
    is_covered: bool
    is_spared: bool
    has_term: bool
    """Whether the pod has the term of its own shape."""
    has_controller: bool
    stays_on_node: bool
    is_our_daemon: bool
    repels_shelved: bool
    """Whether it is a replica's pod that keeps shelved pods off every node."""
    shelved_until: int | None
    """The time is in seconds since 1970. It is None without the label, and 0 for a value that is no time."""
    has_crashed: bool
    admitted: bool
    pending: bool
    terminating: bool
    is_preempted: bool
    finished: bool
    created: str
    """The time is kept only for a pod that has the term."""
    start_time: str
    labels: Mapping[str, str]
    anti_affinity: tuple[AntiAffinityTerm, ...]
    """The last three say what an eviction costs. They count for a pod that holds nothing in a zone too."""
    blocks: Mapping[str, str]
    waiting: Waiting | None
    """A pod has this while one of our schedulers may bind it."""

    @property
    def key(self) -> str:
        """`namespace/name`."""
        return f"{self.namespace}/{self.name}"

    @property
    def is_shelved(self) -> bool:
        """Whether the pod has the label, whoever has set it."""
        return self.shelved_until is not None

    @property
    def nominated_node(self) -> str:
        """The node on which room is kept for this waiting pod, or an empty string."""
        return (self.waiting.nominated_node or self.waiting.kept_node) if self.waiting else ""

    @property
    def steered_to(self) -> str:
        """The node that we have nominated. A denial clears the nomination, so one that follows it is ours."""
        return self.waiting.nominated_node if self.waiting and self.waiting.denied_on else ""

    @property
    def claimed_node(self) -> str:
        """The node for which this waiting pod is nominated or has tried to preempt, or an empty string."""
        return (self.waiting.put_off_on or self.nominated_node) if self.waiting else ""

    def needing_alignment(self) -> "WatchedPod":
        """The same pod, for the questions in which a split counts as a refusal."""
        if self.requests.must_be_aligned:
            return self
        requests = replace(self.requests, must_be_aligned=True)
        return replace(self, requests=requests, shape=Shape.of(requests), has_term=False)

    def waiting_kind(self) -> Hashable:
        """A key that is equal for waiting pods to which the same nodes are open, also by preemption."""
        assert self.waiting
        total = frozenset(self.requests.total().items())
        return self.shape, total, self.waiting.filters_text, self.priority, self.waiting.may_preempt

    @classmethod
    def of(cls, pod: pods.Pod, scope: Scope) -> "WatchedPod":
        """Reads a stored Pod object."""
        metadata = pod["metadata"]
        spec = pod["spec"]
        labels = metadata.get("labels") or {}
        namespace = sys.intern(metadata["namespace"])
        requests, shape = requests_and_shape(pod)
        has_term = has_term_for(spec, shape.digest)
        if not has_term and has_any_term(spec):  # a pod's term says for good that it must be aligned
            aligned = requests_and_shape(pod, must_be_aligned=True)
            if has_term := has_term_for(spec, aligned[1].digest):
                requests, shape = aligned
        finished = pods.is_terminal(pod)
        is_preempted = pods.is_preempted(pod)
        is_waiting = pods.is_schedulable(pod) and scope.has_scheduler_of(pod)
        in_full = not finished or is_preempted
        return cls(
            namespace=namespace,
            name=metadata["name"],
            uid=metadata["uid"],
            short_uid=short_uid(pods.static_uid(pod) or metadata["uid"]),
            node_name=sys.intern(spec.get("nodeName") or ""),
            requests=requests,
            shape=shape,
            priority=spec.get("priority") or 0,
            is_covered=scope.covers(pod),
            is_spared=scope.spares(pod),
            has_term=has_term,
            has_controller=bool(pods.controller_uid(pod)),
            stays_on_node=pods.stays_on_node(pod),
            is_our_daemon=pods.is_our_daemon(pod, scope.own_namespace),
            repels_shelved=namespace == scope.own_namespace and repels_shelved_pods(spec),
            shelved_until=(whole_number(labels[SHELVED_LABEL]) or 0) if SHELVED_LABEL in labels else None,
            has_crashed=pods.has_crashed(pod),
            admitted=pods.is_admitted(pod),
            pending=pods.is_pending(pod),
            terminating=pods.is_terminating(pod),
            is_preempted=is_preempted,
            finished=finished,
            created=(metadata.get("creationTimestamp") or "") if has_term else "",
            start_time=pods.start_time(pod) if in_full else "",
            labels=pods.shared_labels(pod) if in_full else _NO_LABELS,
            anti_affinity=own_anti_affinity(pod) if in_full else (),
            blocks=interned(blocked_shapes(labels)) or _NO_LABELS,
            waiting=Waiting.of(pod) if is_waiting else None,
        )


def interned(labels: Mapping[str, str]) -> dict[str, str]:
    """A copy whose texts are shared, since thousands of pods or Nodes have the same labels."""
    return {sys.intern(key): sys.intern(value) for key, value in labels.items()}


def _read_filters(spec_text: str) -> NodeFilters:
    with suppress(BadInputError):  # a form that is newer than we are must not stop the watch
        return NodeFilters.read(json.loads(spec_text))
    return NodeFilters()


_read_filters_cached = lru_cache(maxsize=1024)(_read_filters)


def requests_and_shape(pod: pods.Pod, *, must_be_aligned: bool = False) -> tuple[PodRequests, Shape]:
    """The pods of one workload share the result, which saves most of the time and the memory."""
    spec = pod["spec"]
    if pods.has_infeasible_resize(pod):  # as each pod that has CPUs of its own and is resized
        return _read_requests(spec, pod["status"], must_be_aligned)
    relevant: dict[str, Any] = {"resources": spec.get("resources"), "overhead": spec.get("overhead")}
    for key in ("initContainers", "containers"):
        relevant[key] = [
            {field: container.get(field) for field in ("name", "resources", "restartPolicy")}
            for container in spec.get(key) or ()
        ]
    text = json.dumps(relevant)
    read = _read_cached if len(text) <= _LONGEST_CACHED_SPEC else _read
    return read(text, must_be_aligned)


def _read(spec_text: str, must_be_aligned: bool) -> tuple[PodRequests, Shape]:
    return _read_requests(json.loads(spec_text), {}, must_be_aligned)


def _read_requests(
    spec: Mapping[str, Any], status: Mapping[str, Any], must_be_aligned: bool
) -> tuple[PodRequests, Shape]:
    try:
        requests = pod_requests(spec, status)
    except BadInputError:  # an exponent beyond any real amount, for which no scheduler finds a node
        requests = pod_requests({})
    if must_be_aligned:
        requests = replace(requests, must_be_aligned=True)
    return requests, Shape.of(requests)


_read_cached = lru_cache(maxsize=4096)(_read)
