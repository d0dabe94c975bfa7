"""The Snapshot, which is everything that one scan saw of a node, and its parts."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Literal

from topo_updater.findings import Finding
from topo_updater.parsing.quantity import exact_size

Policy = Literal["none", "best-effort", "restricted", "single-numa-node"]
Scope = Literal["container", "pod"]
STRICT_POLICIES = ("restricted", "single-numa-node")


def hugepages_name(size_kib: int) -> str:
    """The resource name of a page size, such as `hugepages-2Mi`."""
    return f"hugepages-{exact_size(size_kib * 1024)}"


def is_memory(resource: str) -> bool:
    """Whether a resource is memory or hugepages."""
    return resource == "memory" or (resource.startswith("hugepages-") and "/" not in resource)


@dataclass(frozen=True)
class NumaNode:
    """One NUMA node as sysfs shows it."""

    id: int
    cpus: frozenset[int] = frozenset()
    """Online ones only."""
    memory_bytes: int | None = None
    """None where sysfs would not say."""
    hugepages: Mapping[int, int | None] = field(default_factory=dict)
    """Page count by page size in KiB."""
    distances: Mapping[int, int] = field(default_factory=dict)

    def memory_capacity(self) -> dict[str, int | None]:
        """The bytes of memory and of each size of hugepages, by resource name."""
        pages = {
            hugepages_name(kib): None if count is None else count * kib * 1024
            for kib, count in self.hugepages.items()
        }
        return {"memory": self.memory_bytes, **pages}


@dataclass(frozen=True)
class KubeletConfig:
    """The part of kubelet's configuration that admission depends on."""

    policy: Policy = "none"
    scope: Scope = "container"
    manages_cpu: bool = False
    manages_memory: bool = False
    max_numa_nodes: int | None = None
    options: frozenset[str] = frozenset()
    """The CPU and topology manager policy options that are switched on."""
    from_files: bool = False
    """Whether it comes from kubelet's files, which may miss its flags, and not from /configz."""
    is_default: bool = False
    """Whether the files name no Topology Manager policy."""
    awaits_configz: bool = False
    """Whether /configz has failed in a way that may pass."""


@dataclass(frozen=True)
class Location:
    """Our own answer to where a device sits."""

    zone: int | None = None
    source: Literal["NVML", "procfs", "sysfs", "config", ""] = ""
    pci_address: str = ""
    reason: str = ""
    """Why there is no zone."""


@dataclass(frozen=True)
class DeviceGroup:
    """Devices of one resource that sit in the same place."""

    ids: Set[str]
    zones: tuple[int, ...] = ()
    """As kubelet gives them, so perhaps -1 or a zone that the machine lacks."""
    card: str = ""
    """The hardware that the IDs are shares of, where their spelling tells."""
    location: Location | None = None


Devices = Mapping[str, tuple[DeviceGroup, ...]]


@dataclass(frozen=True)
class MemoryBlock:
    """An amount of memory or hugepages on a set of zones."""

    resource: str
    size: int
    zones: tuple[int, ...]


@dataclass(frozen=True)
class Resources:
    """What kubelet offers, or what it gave to a container or a pod."""

    cpus: frozenset[int] = frozenset()
    memory: tuple[MemoryBlock, ...] = ()
    devices: Devices = field(default_factory=dict)


@dataclass(frozen=True)
class Container:
    """A container or sidecar as List shows it."""

    name: str
    resources: Resources = field(default_factory=Resources)
    claims: tuple[str, ...] = ()
    """DRA claims, as `claim: driver/pool/device`."""


@dataclass(frozen=True)
class Pod:
    """A pod as List shows it, with a few fields from the API server."""

    namespace: str
    name: str
    containers: tuple[Container, ...] = ()
    uid: str = ""
    """From the API server, as are the next two. Empty where it could not be asked."""
    finished: bool = False
    requests: Mapping[str, int] = field(default_factory=dict)
    """With CPU in thousandths."""

    @property
    def key(self) -> str:
        """`namespace/name`."""
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class KubeletState:
    """kubelet's state files, by pod UID, dead pods included. None stands for an unreadable file."""

    cpus: Mapping[str, frozenset[int]] | None = None
    devices: Mapping[str, Mapping[str, frozenset[str]]] | None = None
    memory: Mapping[str, tuple[MemoryBlock, ...]] | None = None
    memory_reserved: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    """Bytes handed out, by resource and zone. Only this shows how a block over several zones is split."""
    memory_groups: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    """Per zone, the zones that its memory was last handed out with."""
    registered: Mapping[str, int] = field(default_factory=dict)
    """Per plugin resource that kubelet knows, a digest of its healthy IDs."""


@dataclass(frozen=True)
class History:
    """What earlier scans saw of devices that kubelet no longer offers."""

    zone_bound: frozenset[str] = frozenset()
    departed: Devices = field(default_factory=dict)
    """Unhealthy or removed devices, the latest first."""


@dataclass(frozen=True)
class Snapshot:
    """One consistent view of a node's hardware, kubelet and pods."""

    node_name: str
    machine: tuple[NumaNode, ...]
    config: KubeletConfig | None = None
    allocatable: Resources | None = None
    """None where kubelet was not reached."""
    pods: tuple[Pod, ...] = ()
    state: KubeletState = field(default_factory=KubeletState)
    node_capacity: Mapping[str, int] | None = None
    node_allocatable: Mapping[str, int] | None = None
    node_millicpus: int = 0
    """The allocatable CPU, which `node_allocatable` rounds up."""
    history: History = field(default_factory=History)
    findings: tuple[Finding, ...] = ()
