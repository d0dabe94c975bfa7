"""The result of accounting."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from topo_updater.findings import Finding


@dataclass(frozen=True)
class ResourceInfo:
    capacity: int = 0
    allocatable: int = 0
    available: int = 0

    def __add__(self, other: "ResourceInfo") -> "ResourceInfo":
        return ResourceInfo(
            self.capacity + other.capacity,
            self.allocatable + other.allocatable,
            self.available + other.available,
        )


@dataclass(frozen=True, order=True)
class Allocation:
    """A pod's share of one resource. It spans several zones where a device or memory block does."""

    resource: str
    zones: tuple[int, ...]
    pod: str
    amount: int
    includes_init: bool = False
    """Part of it went to an init container only, so List does not show it."""


@dataclass
class ResourceUsage:
    """What the count of CPUs, of memory and of devices each add to."""

    counted: dict[str, dict[int, ResourceInfo]] = field(default_factory=dict)
    inferred: dict[str, dict[int, ResourceInfo]] = field(default_factory=dict)
    allocations: list[Allocation] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Zone:
    id: int
    resources: Mapping[str, ResourceInfo]
    inferred: Mapping[str, ResourceInfo]
    """Devices that we placed and kubelet does not align."""
    costs: Mapping[int, int]


@dataclass(frozen=True)
class NodeUsage:
    zones: tuple[Zone, ...]
    node_wide: tuple[str, ...]
    """Resources that kubelet does not manage, and that each zone lists at the whole node's amount."""
    allocations: tuple[Allocation, ...]
    findings: tuple[Finding, ...]


def zone_name(zone_id: int) -> str:
    return f"node-{zone_id}"
