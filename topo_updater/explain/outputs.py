"""The JSON and YAML outputs of `explain`, version 1.

Keys may be added. Each model lists its keys in the order in which they are printed.
"""

from typing import Literal, TypedDict

from topo_updater.dump.outputs import FindingV1


class HeldV1(TypedDict):
    """A pod that holds some of what is short."""

    pod: str
    amount: float


class ShortV1(TypedDict):
    """A resource of which a zone has too little. Without a zone, it is the whole node."""

    zone: str | None
    resource: str
    needs: float
    free: float
    heldBy: list[HeldV1]


class PlacementV1(TypedDict):
    """The sets of zones to which kubelet may align a container."""

    name: str
    zones: list[list[str]]
    cpus: str
    """Its exclusive CPUs, if it gets some and they are certain."""


class ChoiceV1(TypedDict):
    """One way to get a pod admitted."""

    change: str
    """Other requests. It is empty for the pod as it is, under the policy `best-effort`."""
    givesUp: Literal["", "exclusive CPUs", "alignment", "devices"]


class PodV1(TypedDict):
    """The prediction for one pod."""

    kind: str
    namespace: str
    name: str
    schedulable: bool | None
    """Whether the scheduler would bind it to the node, and kubelet would then admit it."""
    schedulerCause: str
    verdict: Literal["admitted", "refused", "unknown"]
    """kubelet's decision alone."""
    reason: str
    cause: str
    containers: list[PlacementV1]
    short: list[ShortV1]
    replicas: int
    replicasThatFit: int | None
    fitsEmptyNode: bool | None
    smallestChange: str
    """The first `change` in `advice`."""
    advice: list[ChoiceV1]
    """The mildest choice comes first."""
    zonesNeeded: dict[str, int]
    """By resource, where kubelet refuses the pod because these numbers differ."""
    alignment: Literal["aligned", "split", "neither", "unknown"] | None
    """It is None unless kubelet would admit the pod, and the pod asks for something that has zones."""
    alignmentCause: str
    alignmentAsked: str | None
    """The value of the label that holds for the pod. It is None where the webhook's default decides."""
    notes: list[str]


class ExplainV1(TypedDict):
    """The output of `explain`."""

    node: str
    policy: str | None
    scope: str | None
    whatIf: dict[str, str]
    """The settings that were assumed in place of kubelet's, by their keys in its config file."""
    pods: list[PodV1]
    skipped: list[str]
    findings: list[FindingV1]


class RefusalV1(TypedDict):
    """A pod that kubelet has refused."""

    pod: str
    node: str
    reason: str
    message: str
    """The message that kubelet wrote into the pod's status."""
    time: str
    cause: str
    """The message of our Event, if there is one."""
    causeFrom: str
    """The pod that has that Event: this pod, or an equal pod on the same node."""
    byPlugin: bool
    """Whether a device plugin has refused it. No Event is made for that, and no prediction covers it."""
    webhook: str
    """Why the webhook did not prevent it, and what to do. It is empty where only the Event was read."""


class NodePodsV1(TypedDict):
    """The predictions for one node of the cluster."""

    node: str
    pods: list[PodV1]


class InTheWayV1(TypedDict):
    """A pod that has to end before another one fits."""

    pod: str
    priority: int


class NearNodeV1(TypedDict):
    """A node that lacks little for a pod that fits none."""

    node: str
    short: list[ShortV1]
    """What its best zone lacks, and what its totals lack besides."""
    inTheWay: list[InTheWayV1]
    """Empty where they are not known."""
    priority: int
    """That of the pod that waits."""
    mayPreempt: bool | None


class WaitV1(TypedDict):
    """What a waiting pod's own namespace shows."""

    pod: str
    outlook: Literal["never", "not now", "unknown"]
    causes: list[str]
    """The messages of the webhook's latest Events."""
    scheduler: str
    """The message of the pod's condition."""


class MoveV1(TypedDict):
    """A pod to evict."""

    pod: str
    fitsOn: str
    """A node that has room for its replacement. The scheduler may choose another."""


class MovesV1(TypedDict):
    """The fewest pods to move so that a waiting pod fits."""

    pod: str
    node: str
    evict: list[MoveV1]
    commands: list[str]


class ClusterExplainV1(TypedDict):
    """The output of `explain --all-nodes`, and of `explain KIND/NAME`."""

    refusal: RefusalV1 | None
    wait: WaitV1 | None
    whatIf: dict[str, str]
    nodes: list[NodePodsV1]
    nearest: list[NearNodeV1]
    """Only for a pod of the cluster that does not run and fits no node now, or for its workload."""
    moves: MovesV1 | None
    skipped: list[str]
    notes: list[str]
