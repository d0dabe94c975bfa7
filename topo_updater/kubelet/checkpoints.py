"""The shapes of kubelet's state files. Go writes an empty map or list as null, or leaves it out."""

import re
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Json
from xxhash import xxh3_64_intdigest

from topo_updater.findings import Finding, Kind
from topo_updater.parsing.cpuset import parse_cpu_list
from topo_updater.topology.requests import requests_of
from topo_updater.topology.snapshot import MemoryBlock, PreparedClaim

_STATIC_POD_UID = re.compile(r"[0-9a-f]{32}")
_ENVELOPE_KEYS = {"policyName", "checksum", "Checksum", "data", "dataChecksum"}


class Parsed(NamedTuple):
    """What one file says."""

    fields: dict[str, Any]
    """Some of the fields of a KubeletState."""
    unknown_keys: frozenset[str] = frozenset()


def unknown_content(where: str, what: str) -> Finding:
    """The finding for a state file or a reply in which kubelet says more than we understand."""
    message = (
        f"kubelet's {where} has {what} that this release does not know, so something held may show as free"
    )
    return Finding(
        Kind.KUBELET_CONTENT_UNKNOWN, where, message, "Upgrade topo-updater, or report kubelet's version"
    )


class _Shape(BaseModel):
    """The base of the shapes below."""

    model_config = ConfigDict(defer_build=True)


_S = TypeVar("_S", bound=_Shape)


class _PodCpus(_Shape):
    """The CPUs of a pod-level allocation."""

    cpuSet: str


class _CpuCheckpoint(_Shape):
    """cpu_manager_state."""

    defaultCpuSet: str
    entries: dict[str, dict[str, str]] | None = None
    podEntries: dict[str, _PodCpus] | None = None


class _Block(_Shape):
    """Memory that one container was given."""

    type: str
    size: int
    numaAffinity: list[int]


class _MemoryTable(_Shape):
    """One kind of memory on one NUMA node."""

    reserved: int


class _NumaNodeState(_Shape):
    """The memory of one NUMA node."""

    cells: list[int]
    memoryMap: dict[str, _MemoryTable]


class _PodMemory(_Shape):
    """The memory of a pod-level allocation."""

    memoryBlocks: list[_Block] | None


class _MemoryCheckpoint(_Shape):
    """memory_manager_state."""

    machineState: dict[int, _NumaNodeState] | None
    entries: dict[str, dict[str, list[_Block] | None]] | None = None
    podEntries: dict[str, _PodMemory] | None = None


class _PodDevicesEntry(_Shape):
    """The devices of one resource that one container was given, by NUMA node."""

    PodUID: str
    ResourceName: str
    DeviceIDs: dict[str, list[str]]


class _DeviceData(_Shape):
    """The devices that are in use, and the healthy ones of each plugin."""

    PodDeviceEntries: list[_PodDevicesEntry] | None
    RegisteredDevices: dict[str, list[str] | None] | None


class _DeviceCheckpoint(_Shape):
    """kubelet_internal_checkpoint."""

    Data: _DeviceData


class _PreparedDevice(_Shape):
    """A device that a DRA driver has prepared."""

    PoolName: str
    DeviceName: str


class _DriverState(_Shape):
    """One driver's part of a claim."""

    Devices: list[_PreparedDevice] | None = None


class _ClaimInfoState(_Shape):
    """A claim that kubelet has prepared, or is about to."""

    ClaimName: str
    Namespace: str
    PodUIDs: dict[str, Any] | None = None
    DriverState: dict[str, _DriverState] | None = None


class _DraData(_Shape):
    """The content of dra_manager_state."""

    ClaimInfoStateList: list[_ClaimInfoState] | None


class _DraCheckpoint(_Shape):
    """dra_manager_state."""

    Data: Json[dict[str, Any]]


class _ResourceRequirements(_Shape):
    """A container's `resources`."""

    requests: dict[str, str] | None = None
    limits: dict[str, str] | None = None


class _PodResourceInfo(_Shape):
    """The `resources` that kubelet has admitted for each container of a pod."""

    ContainerResources: dict[str, _ResourceRequirements] | None


class _AllocatedPods(_Shape):
    """The content of allocated_pods_state."""

    entries: dict[str, _PodResourceInfo] | None = None


def parse_cpus(document: Any) -> Parsed:
    """Reads cpu_manager_state. Raises ValueError, as do the functions below."""
    state, unknown = _unwrapped(_CpuCheckpoint, document)
    by_pod = {uid: ",".join(filter(None, cpus.values())) for uid, cpus in (state.entries or {}).items()}
    # The entries of a pod's containers do not add up to a pod-level allocation.
    whole = {uid: one.cpuSet for uid, one in (state.podEntries or {}).items()}
    cpus = {uid: parse_cpu_list(text) for uid, text in (by_pod | whole).items()}
    return Parsed(
        {"cpus": cpus, "shared_cpus": parse_cpu_list(state.defaultCpuSet), "pod_level": frozenset(whole)},
        unknown,
    )


def parse_memory(document: Any) -> Parsed:
    """Reads memory_manager_state."""
    state, unknown = _unwrapped(_MemoryCheckpoint, document)
    reserved: dict[str, dict[int, int]] = {}
    for zone, node in (state.machineState or {}).items():
        for resource, table in node.memoryMap.items():
            reserved.setdefault(resource, {})[zone] = max(0, table.reserved)
    groups = {zone: tuple(sorted(node.cells)) for zone, node in (state.machineState or {}).items()}
    by_pod = {
        uid: [block for blocks in containers.values() for block in blocks or ()]
        for uid, containers in (state.entries or {}).items()
    }
    whole = {uid: one.memoryBlocks or [] for uid, one in (state.podEntries or {}).items()}
    memory = {
        uid: tuple(MemoryBlock(one.type, max(0, one.size), tuple(sorted(one.numaAffinity))) for one in blocks)
        for uid, blocks in (by_pod | whole).items()
    }
    fields = {
        "memory": memory,
        "memory_reserved": reserved,
        "memory_groups": groups,
        "pod_level": frozenset(whole),
    }
    return Parsed(fields, unknown)


def parse_devices(document: Any) -> Parsed:
    """Reads kubelet_internal_checkpoint."""
    data = _DeviceCheckpoint.model_validate(document).Data
    by_pod: dict[str, dict[str, frozenset[str]]] = {}
    for entry in data.PodDeviceEntries or ():
        held = by_pod.setdefault(entry.PodUID, {})
        held[entry.ResourceName] = held.get(entry.ResourceName, frozenset()).union(*entry.DeviceIDs.values())
    registered = {
        resource: sum(xxh3_64_intdigest(one.encode()) for one in ids or ()) % 2**48
        for resource, ids in (data.RegisteredDevices or {}).items()
    }
    unknown = _unknown_keys(_DeviceCheckpoint, document) | _unknown_keys(_DeviceData, document["Data"])
    return Parsed({"devices": by_pod, "registered": registered}, unknown)


def parse_claims(document: Any) -> Parsed:
    """Reads dra_manager_state."""
    claims = []
    for claim in (
        _DraData.model_validate(_DraCheckpoint.model_validate(document).Data).ClaimInfoStateList or ()
    ):
        states = (claim.DriverState or {}).items()
        devices = (
            f"{driver}/{one.PoolName}/{one.DeviceName}"
            for driver, state in states
            for one in state.Devices or ()
        )
        claims.append(
            PreparedClaim(
                f"{claim.Namespace}/{claim.ClaimName}", frozenset(claim.PodUIDs or ()), frozenset(devices)
            )
        )
    return Parsed(
        {"claims": tuple(sorted(claims, key=lambda one: one.key))}, _unknown_keys(_DraCheckpoint, document)
    )


def parse_static_requests(document: Any) -> Parsed:
    """Reads the static pods' part of allocated_pods_state."""
    entries = _unwrapped(_AllocatedPods, document)[0].entries or {}
    static = {
        uid: one.ContainerResources or {} for uid, one in entries.items() if _STATIC_POD_UID.fullmatch(uid)
    }
    requests = {
        uid: {name: requests_of(one.model_dump()) for name, one in containers.items()}
        for uid, containers in static.items()
    }
    return Parsed({"static_requests": requests})


def _unwrapped(shape: type[_S], document: Any) -> tuple[_S, frozenset[str]]:
    """From 1.37 the content is a string under `data`. The keys beside it are only for a downgrade."""
    is_wrapped = isinstance(document, dict) and document.get("data")
    state = shape.model_validate_json(document["data"]) if is_wrapped else shape.model_validate(document)
    return state, _unknown_keys(shape, document)


def _unknown_keys(shape: type[_Shape], document: dict[str, Any]) -> frozenset[str]:
    return (
        frozenset(key for key, value in document.items() if value)
        - shape.model_fields.keys()
        - _ENVELOPE_KEYS
    )
