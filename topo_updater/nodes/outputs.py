"""The JSON and YAML output of `nodes`, version 1.

Keys may be added. Each model lists its keys in the order in which they are printed.
"""

from typing import Literal, NotRequired, TypedDict

from topo_updater.explain.outputs import HeldV1


class HolderV1(HeldV1):
    """A pod that holds some of a zone's resource."""

    zones: list[str]
    """There are several for memory or devices that span zones. `amount` is then what it holds in all."""


class AmountsV1(TypedDict):
    """One resource of a zone in `nodes`."""

    name: str
    capacity: int
    allocatable: int
    available: int
    heldBy: NotRequired[list[HolderV1]]
    """Only where one node is asked for."""


class NodeZoneV1(TypedDict):
    """One zone in `nodes`."""

    name: str
    resources: list[AmountsV1]


class StrandedV1(TypedDict):
    """The devices that are free, and those of them that no pod with `size` of them can get."""

    resource: str
    size: int
    free: int
    stranded: int


class StrandedDevicesV1(TypedDict):
    """Free devices that no pod of a shape that the cluster runs can get."""

    resource: str
    stranded: int
    lacks: list[str]
    """What is short beside them. It is the resource itself if too few of them are together."""


class StrandedInZoneV1(StrandedDevicesV1):
    """Those of one zone."""

    zone: str


class IdleV1(TypedDict):
    """The devices that are idle because of zones, and the waiting pods that the totals would give them to."""

    resource: str
    devices: int
    pods: int


class NodeWideV1(TypedDict):
    """CPUs or memory, where kubelet does not hand them out by zone."""

    name: str
    allocatable: float
    available: float
    """What the pods' requests leave."""


class NodeV1(TypedDict):
    """One node in `nodes`."""

    node: str
    status: Literal["ok", "missing", "stale", "unreadable"]
    staleBecause: str
    unreadableBecause: str
    uncertainBecause: str
    """Why nothing is predicted for the node, although its status is `ok`."""
    cordoned: bool
    """Such a node strands nothing, and is in no sum."""
    policy: str | None
    scope: str | None
    zones: list[NodeZoneV1]
    """As the object has them. Each zone may repeat the whole node's amount of a resource in `nodeWide`."""
    nodeWide: list[NodeWideV1]
    stranded: list[StrandedV1]
    strandedDevices: list[StrandedInZoneV1]


class NodesV1(TypedDict):
    """The output of `nodes`."""

    nodes: list[NodeV1]
    idle: list[IdleV1] | None
    """None where the waiting pods could not be listed."""
    stranded: list[StrandedV1]
    """Summed over the nodes whose object is current, and that could run a pod of that size."""
    strandedDevices: list[StrandedDevicesV1] | None
    """Summed likewise. None where the pods, and so their shapes, were not read."""
    notes: list[str]
