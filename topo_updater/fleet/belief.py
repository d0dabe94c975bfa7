"""The one rule for whether a node's object can be believed."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence, Set
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

from topo_updater.admission.node_view import POLICY_UNKNOWN
from topo_updater.cluster.objects import ApiNode
from topo_updater.fleet.lag import Change, unshown_changes
from topo_updater.fleet.pod import BoundPod
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.nrt.attributes import PODS_EXCLUDED
from topo_updater.nrt.published import PublishedTopology
from topo_updater.parsing.text import printable, some
from topo_updater.topology.fingerprint import fingerprint_of_keys

_OF_OTHER_PODS = "it was made from other pods than the node has now"


class Standing(Enum):
    """How far an object can be believed."""

    CURRENT = auto()
    BEHIND = auto()
    """The object lacks a pod's start or end. The webhook waits a while, and a command takes it for stale."""
    FOREIGN = auto()
    """The object's amounts hold, but it does not say what each pod holds. Only a command can use it."""
    UNCERTAIN = auto()
    STALE = auto()
    UNREADABLE = auto()
    MISSING = auto()


class Belief(NamedTuple):
    """An object's standing, and the cause in words."""

    standing: Standing
    cause: str = ""
    changes: tuple[Change, ...] = ()
    """What an object that is BEHIND does not show yet."""


_CURRENT = Belief(Standing.CURRENT)


def belief_in(
    published: PublishedObject | None,
    node: ApiNode,
    pods: Collection[BoundPod] | None,
    *,
    finished_keys: Collection[str] = (),
    released_uids: Set[str] = frozenset(),
    daemon_is_ready: bool | None = None,
) -> Belief:
    """Judges an object by its Node, and by the node's unfinished pods if those were read.

    Without the pods, the readiness of the node's daemon is the only sign of a stale object.
    """
    if unreadable := node.unreadable or (published and published.topology.unreadable):
        return Belief(Standing.UNREADABLE, unreadable)
    if published is None:
        return Belief(Standing.MISSING, "the node has no NodeResourceTopology")
    topology = published.topology
    doubts = some(topology.listed("uncertain"))
    lists_its_holders = published.has_holdings and not doubts

    cause = _why_abandoned(published, node, pods, daemon_is_ready)
    if not cause and not lists_its_holders:
        cause = _why_contradicted(topology, node, pods, finished_keys)
    if cause:
        return Belief(Standing.STALE, cause)
    if doubts:
        return Belief(Standing.UNCERTAIN, f"the node's object is marked as uncertain ({doubts})")
    if not topology.config:
        return Belief(Standing.UNCERTAIN, POLICY_UNKNOWN)
    if not lists_its_holders:
        return Belief(Standing.FOREIGN)
    if pods is not None:
        by_short_uid = {pod.short_uid: pod for pod in pods}
        if changes := tuple(unshown_changes(published, node.kubelet_minor, by_short_uid, released_uids)):
            return Belief(Standing.BEHIND, _OF_OTHER_PODS, changes)
    return _CURRENT


def _why_abandoned(
    published: PublishedObject, node: ApiNode, pods: Collection[BoundPod] | None, daemon_is_ready: bool | None
) -> str:
    """Why nobody keeps the object up to date, or an empty string."""
    if published.node_uids and node.uid not in published.node_uids:
        return "it belongs to an earlier Node of this name"
    if node.is_down:
        return "the Node is not Ready"
    if pods is None:
        return "the node's topo-updater is not ready" if daemon_is_ready is False else ""
    daemons = [pod for pod in pods if pod.is_our_daemon]
    if daemons and all(daemon.has_crashed for daemon in daemons):
        return "the node's topo-updater has crashed"
    return ""


def _why_contradicted(
    topology: PublishedTopology,
    node: ApiNode,
    pods: Collection[BoundPod] | None,
    finished_keys: Collection[str],
) -> str:
    """What shows that an object is behind, if that does not list its holders. Else an empty string."""
    if pods is not None and not may_be_made_from(topology, pods, finished_keys):
        return _OF_OTHER_PODS
    if resource := overstated_resource(topology, pods or ()):
        return f"it shows more {printable(resource, 80)} as free than the node's pods leave"
    if topology.is_ours:  # our object shows a change of devices sooner than the Node, so the two may differ
        return ""
    for resource in topology.aligned_devices():
        in_zones = sum(
            zone.resources[resource].allocatable for zone in topology.zones if resource in zone.resources
        )
        if resource in node.allocatable and node.allocatable[resource] != in_zones:
            return f"it has another number of {resource} than the Node"
    return ""


def overstated_resource(topology: PublishedTopology, pods: Collection[BoundPod]) -> str:
    """A resource of which another exporter's object shows less in use than the running pods must hold."""
    if not topology.config or topology.is_ours:
        return ""
    held = Counter[str]()
    for pod in pods:
        if pod.admitted and not pod.terminating:
            held.update(pod.shape.requests.exclusive())
    managed = topology.aligned_devices()
    if topology.config.manages_cpu:
        managed.append("cpu")
    if topology.config.manages_memory:
        managed.append("memory")
    for resource in managed:
        amounts = [zone.resources[resource] for zone in topology.zones if resource in zone.resources]
        # A pod may hold a device that has become unhealthy, which then counts only in the capacity.
        unavailable = sum(
            (info.capacity if "/" in resource else info.allocatable) - info.available for info in amounts
        )
        if held[resource] > max(0, unavailable):
            return resource
    return ""


def may_be_made_from(
    topology: PublishedTopology, pods: Collection[BoundPod], finished_keys: Collection[str]
) -> bool:
    """Whether the object's fingerprint matches these pods. True also where it cannot be compared."""
    published = topology.attributes.get("nodeTopologyPodsFingerprint")
    method = topology.attributes.get("nodeTopologyPodsFingerprintMethod", "all")
    if not published or method != "all" or PODS_EXCLUDED in topology.listed("uncertain"):
        return True
    without_mirror = topology.listed("podsWithoutMirror")
    for listed in _possibly_listed(pods):
        started = [pod for pod in listed if not pod.pending]  # for --pods-fingerprint-pending=false
        for counted, finished in product((listed, started), ((), finished_keys)):
            if fingerprint_of_keys([*without_mirror, *finished, *(pod.key for pod in counted)]) == published:
                return True
    return False


def _possibly_listed(pods: Collection[BoundPod]) -> Iterator[Sequence[BoundPod]]:
    """The sets of unfinished pods that kubelet may have listed when the object was made.

    kubelet and the API server differ on pods that are starting or ending.
    """
    yield list(pods)
    yield [pod for pod in pods if pod.admitted]
    yield [pod for pod in pods if not pod.terminating]
