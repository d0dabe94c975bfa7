"""The saved snapshot, version 1. A field may be added with a default; none is ever renamed or removed.

The models are filled from the internal types of `topology/` by attribute, and turned back by field name. So
when an internal field gets another name, the field here takes that name too, with the old one as its alias.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict

from topo_updater.findings import Kind
from topo_updater.topology.rules import FingerprintMethod, Inference, PodPattern
from topo_updater.topology.snapshot import Policy, Scope

_Cpus = Annotated[list[int], AfterValidator(sorted)]
_Names = Annotated[list[str], AfterValidator(sorted)]


class _V1(BaseModel):
    """The base of the models below, each of which stores the type of the same name in `topology/`."""

    model_config = ConfigDict(from_attributes=True, validate_by_name=True, defer_build=True)


class _NumaNode(_V1):
    """A stored NumaNode."""

    id: int
    cpus: _Cpus = []
    memory_bytes: int | None = None
    hugepages: dict[int, int | None] = {}
    distances: dict[int, int] = {}


class _KubeletConfig(_V1):
    """A stored KubeletConfig."""

    policy: Policy = "none"
    scope: Scope = "container"
    manages_cpu: bool = False
    manages_memory: bool = False
    max_numa_nodes: int | None = None
    options: _Names = []


class _Location(_V1):
    """A stored Location."""

    zone: int | None = None
    source: Literal["NVML", "procfs", "sysfs", "config", ""] = ""
    pci_address: str = ""
    reason: str = ""


class _DeviceGroup(_V1):
    """A stored DeviceGroup."""

    ids: _Names
    zones: list[int] = []
    card: str = ""
    location: _Location | None = None


class _MemoryBlock(_V1):
    """A stored MemoryBlock."""

    resource: str
    size: int
    zones: list[int]


class _Resources(_V1):
    """Stored Resources."""

    cpus: _Cpus = []
    memory: list[_MemoryBlock] = []
    devices: dict[str, list[_DeviceGroup]] = {}


class _Container(_V1):
    """A stored Container."""

    name: str
    resources: _Resources | None = None
    claims: list[str] = []


class _Pod(_V1):
    """A stored Pod."""

    namespace: str
    name: str
    containers: list[_Container] = []
    uid: str = ""
    finished: bool = False
    requests: dict[str, int] = {}


class _KubeletState(_V1):
    """A stored KubeletState."""

    cpus: dict[str, _Cpus] | None = None
    devices: dict[str, dict[str, _Names]] | None = None
    memory: dict[str, list[_MemoryBlock]] | None = None
    memory_reserved: dict[str, dict[int, int]] = {}
    memory_groups: dict[int, list[int]] = {}
    registered: dict[str, int] = {}


class _History(_V1):
    """A stored History."""

    zone_bound: _Names = []
    departed: dict[str, list[_DeviceGroup]] = {}


class _Finding(_V1):
    """A stored Finding."""

    kind: Kind
    subject: str
    message: str
    fix: str = ""


class _Snapshot(_V1):
    """A stored Snapshot."""

    node_name: str
    machine: list[_NumaNode]
    config: _KubeletConfig | None = None
    allocatable: _Resources | None = None
    pods: list[_Pod] = []
    state: _KubeletState | None = None
    node_capacity: dict[str, int] | None = None
    node_allocatable: dict[str, int] | None = None
    node_millicpus: int = 0
    history: _History | None = None
    findings: list[_Finding] = []


class _Rules(_V1):
    """Stored Rules."""

    excluded_resources: _Names = []
    excluded_pods: list[PodPattern] = []
    """This and `inference` are spelt as in the config file, whose keys are public too."""
    namespace: str = ""
    inference: Inference | None = None
    list_unmanaged: bool = True
    fingerprint: FingerprintMethod | None = "all"


class SnapshotV1(_V1):
    """The file, after its header of `kind`, `version`, `savedAt` and `savedBy`."""

    snapshot: _Snapshot
    rules: _Rules
    hardware: dict[str, tuple[str, str]] = {}
