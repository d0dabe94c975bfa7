"""Which starts and ends of pods a node's object does not show yet.

The object has no heartbeat. But it lists the pods that hold something, and the API server lists the pods that
should. A difference means that a change is on its way, and a difference that lasts means that the object is
stale. A new pod goes through three stages before the object shows it.
"""

from collections.abc import Iterator, Mapping, Set
from enum import Enum, auto
from typing import NamedTuple

from topo_updater.fleet.pod import BoundPod
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.topology.fingerprint import fingerprint_of_keys
from topo_updater.topology.requests import peak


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


def unshown_changes(
    published: PublishedObject, minor: int | None, pods: Mapping[str, BoundPod], released_uids: Set[str]
) -> Iterator[Change]:
    """The changes among a node's unfinished pods, which are given by their short UIDs.

    `minor` is that of kubelet's version. `released_uids` are pods that an earlier version of the object has
    shown. kubelet has freed those, and the API server has yet to hear of their end.
    """
    unshown = [
        pod for uid, pod in pods.items() if _is_unshown(pod, published, minor) and uid not in released_uids
    ]
    # A pod may hold nothing although it asks for something, as when it is older than the device plugin.
    is_made_from_these_pods = any(pod.admitted for pod in unshown) and _fingerprint_matches(published, pods)
    for pod in unshown:
        if not pod.admitted:
            yield Change(pod.short_uid, Stage.ADMISSION, pod.shape.digest)
        elif not is_made_from_these_pods:
            yield Change(pod.short_uid, Stage.PUBLICATION, pod.shape.digest)
    for uid in published.holdings:
        if uid not in pods:
            yield Change(uid, Stage.RELEASE)


def _is_unshown(pod: BoundPod, published: PublishedObject, minor: int | None) -> bool:
    holding = published.holdings.get(pod.short_uid)
    if pod.terminating or (holding and pod.admitted):
        return False
    assert published.kind
    taken = published.kind.taken_by(pod.shape, minor)
    if holding is None:
        return bool(taken)
    # The daemon may have looked in the middle of the admission.
    lasting = peak(container for container in taken if container.role != "init")
    return any(holding.total(name) < amount for name, amount in lasting.items())


def _fingerprint_matches(published: PublishedObject, pods: Mapping[str, BoundPod]) -> bool:
    topology = published.topology
    keys = [*topology.listed("podsWithoutMirror"), *(pod.key for pod in pods.values())]
    return topology.attributes.get("nodeTopologyPodsFingerprint") == fingerprint_of_keys(keys)
