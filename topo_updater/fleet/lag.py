"""How far a node's object is behind the node's pods.

The object has no heartbeat. But it lists the pods that hold something, and the API server lists the pods that
should. A difference means that a change is on its way, and a difference that lasts means that the object is
stale. A new pod goes through three stages before the object shows it, and each stage has its own limit.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from topo_updater.topology.fingerprint import fingerprint_of_keys
from topo_updater.topology.requests import peak
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod


class Stage(Enum):
    """What a change waits for."""

    BINDING = auto()
    """We have allowed the pod's binding, and the API server has not stored it. It may never do so."""
    ADMISSION = auto()
    """The pod is bound, and kubelet has not reported its decision."""
    PUBLICATION = auto()
    """kubelet has admitted the pod, and the object does not show it."""
    RELEASE = auto()
    """The object still shows a pod that has ended."""


class Change(NamedTuple):
    """A pod's start or end that the object does not show yet."""

    short_uid: str
    stage: Stage
    digest: str = ""
    """The shape of a new pod."""


def unshown_changes(state: NodeState, find_pod: Callable[[str], WatchedPod | None]) -> list[Change]:
    """Empty if the object is current. `find_pod` takes a short UID, and looks in the whole cluster."""
    releases = [Change(uid, Stage.RELEASE) for uid in state.published.holdings if uid not in state.pods]
    return [*_allowed_but_unbound(state, find_pod), *_bound_but_unshown(state), *releases]


def _allowed_but_unbound(state: NodeState, find_pod: Callable[[str], WatchedPod | None]) -> Iterator[Change]:
    record = state.published.in_flight
    for uid in record.short_uids:
        if uid in state.published.holdings or uid in state.released_uids:
            continue
        pod = find_pod(uid)
        # A pod that we do not know may be one that our watch has yet to bring.
        if pod is None or not (pod.node_name or pod.terminating or pod.finished):
            yield Change(uid, Stage.BINDING, record.digest)


def _bound_but_unshown(state: NodeState) -> Iterator[Change]:
    unshown = [pod for pod in state.pods.values() if _is_unshown(pod, state)]
    # A pod may hold nothing although it asks for something, as when it is older than the device plugin.
    is_made_from_these_pods = any(pod.admitted for pod in unshown) and _fingerprint_matches(state)
    for pod in unshown:
        if not pod.admitted:
            yield Change(pod.short_uid, Stage.ADMISSION, pod.shape.digest)
        elif not is_made_from_these_pods:
            yield Change(pod.short_uid, Stage.PUBLICATION, pod.shape.digest)


def _is_unshown(pod: WatchedPod, state: NodeState) -> bool:
    if pod.terminating or pod.short_uid in state.released_uids:
        return False
    holding = state.published.holdings.get(pod.short_uid)
    if holding is None:
        return bool(state.taken_by(pod.shape))
    if pod.admitted:
        return False
    # The daemon may have looked in the middle of the admission.
    lasting = peak(container for container in state.taken_by(pod.shape) if container.role != "init")
    return any(holding.total(name) < amount for name, amount in lasting.items())


def _fingerprint_matches(state: NodeState) -> bool:
    topology = state.published.topology
    keys = [*topology.listed("podsWithoutMirror"), *(pod.key for pod in state.pods.values())]
    return topology.attributes.get("nodeTopologyPodsFingerprint") == fingerprint_of_keys(keys)
