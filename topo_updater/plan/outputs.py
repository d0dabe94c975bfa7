"""The JSON and YAML output of `plan`, version 1. Keys may be added."""

from typing import Literal, TypedDict

from topo_updater.explain.outputs import ChoiceV1
from topo_updater.nodes.outputs import IdleV1

Way = Literal["none", "best-effort", "preferred", "required", "restricted", "single-numa-node"]


class WorkloadV1(TypedDict):
    """The topmost owner of a pod. A pod without an owner stands for itself."""

    kind: str
    namespace: str
    name: str


class UnknownV1(WorkloadV1):
    """The equal pods of a workload, for which it is not known whether an empty node would admit them."""

    shape: str
    pods: int
    """How many there are now. It is 0 for a workload that was judged by its template."""
    cause: str


class NeverFitV1(UnknownV1):
    """The equal pods of a workload that no empty node would admit."""

    reason: str
    node: str
    """The node that comes nearest, which `reason`, `cause` and `smallestChange` are about."""
    smallestChange: str
    advice: list[ChoiceV1]
    fitsToday: bool | None
    """Whether some empty node admits them under the policies that it has now."""
    fitsBestEffort: bool | None
    """Whether some empty node would admit them unchanged under `best-effort`."""


class SplitV1(WorkloadV1):
    """A pod whose devices or CPUs span zones."""

    pod: str
    node: str
    zones: dict[str, dict[str, int]]
    """What it holds, by zone and resource."""
    fitsOneZone: bool | None
    """Whether one zone of its node, if that were empty, could hold it."""
    refused: bool | None
    """Whether its node, if that were empty, would refuse it under the assumed policies."""


class StrandingV1(TypedDict):
    """One resource under one policy, if each node admitted its pods again."""

    policy: str
    resource: str
    devices: int
    refusedPods: int
    """Those that ask for the resource, and that their node would not admit again."""
    free: int
    stranded: int
    """Those of the free ones that no shape of today's pods could get."""


class ShapeFitV1(TypedDict):
    """One pod shape on an empty node."""

    shape: str
    running: int
    """The pods of this shape on the nodes of this type."""
    fitToday: int | None
    fit: int | None
    """None where it is not known."""
    leftOver: dict[str, float]
    """What those pods leave of the node's CPUs, memory and devices."""


class InstanceTypeV1(TypedDict):
    """The nodes of one instance type that have the same zones and policies."""

    instanceType: str
    zones: int
    nodes: int
    shapes: list[ShapeFitV1]


class WayV1(TypedDict):
    """One way to align pods, and an estimate of what it does to those that run."""

    way: Way
    policy: str
    webhook: bool
    splitPods: int | None
    """The count is None where it is not known."""
    podsNotRunning: int | None
    """These pods wait with the webhook, and kubelet refuses them without it."""
    shutOut: list[WorkloadV1]
    """The workloads that some empty node admits under `none`, and none under this way's policy."""


class RecommendationV1(TypedDict):
    """The way to take."""

    way: Way | Literal["unknown"]
    reasons: list[str]


class PlanV1(TypedDict):
    """The output of `plan`."""

    whatIf: dict[str, str]
    nodes: int
    pods: int
    idle: list[IdleV1] | None
    """The devices that are idle today, under the policies that the nodes have."""
    ways: list[WayV1]
    recommendation: RecommendationV1
    neverFit: list[NeverFitV1]
    unknown: list[UnknownV1]
    split: list[SplitV1]
    stranded: list[StrandingV1]
    instanceTypes: list[InstanceTypeV1]
    notes: list[str]
