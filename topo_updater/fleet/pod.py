"""What the shared rules need of a pod. The commands and the webhook each keep a projection that has it."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from topo_updater.admission.shape import Shape
from topo_updater.cluster.anti_affinity import AntiAffinityTerm


class BoundPod(Protocol):
    """A pod on a node, or one that may come there. cluster/pods.py defines the predicates."""

    @property
    def key(self) -> str:
        """`namespace/name`."""

    @property
    def short_uid(self) -> str:
        """The pod's name in the object's holdings."""

    @property
    def shape(self) -> Shape:
        """The part of its requests that kubelet may align."""

    @property
    def priority(self) -> int:
        """The scheduler may evict the pod for one of a higher priority."""

    @property
    def start_time(self) -> str:
        """Of two pods with one priority, the scheduler evicts the younger first."""

    @property
    def labels(self) -> Mapping[str, str]:
        """The labels by which a PodDisruptionBudget selects the pod."""

    @property
    def anti_affinity(self) -> Sequence[AntiAffinityTerm]:
        """The pod's own required terms."""

    @property
    def blocks(self) -> Mapping[str, str]:
        """The webhook's labels on the pod: the stamp by the shape's digest."""

    @property
    def admitted(self) -> bool:
        """Whether kubelet has reported on the pod."""

    @property
    def pending(self) -> bool:
        """Whether the pod's phase is Pending."""

    @property
    def terminating(self) -> bool:
        """Whether the pod is in its grace period."""

    @property
    def is_preempted(self) -> bool:
        """Whether a scheduler has evicted the pod, which is terminating or about to."""

    @property
    def stays_on_node(self) -> bool:
        """Whether it is a DaemonSet's pod or a static pod."""

    @property
    def is_our_daemon(self) -> bool:
        """Whether the pod writes its node's object."""

    @property
    def has_crashed(self) -> bool:
        """Whether one of the pod's containers is down."""


def repel_each_other(one: BoundPod, other: BoundPod) -> bool:
    """Whether the anti-affinity of either pod keeps the two off one node."""
    return _repels(one, other) or _repels(other, one)


def _repels(pod: BoundPod, other: BoundPod) -> bool:
    return any(term.matches(other.key.partition("/")[0], other.labels) for term in pod.anti_affinity)
