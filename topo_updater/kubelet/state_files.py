"""kubelet's private state files. Their shape is no API, so each is validated, and fails alone."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from xxhash import xxh3_64_intdigest

from topo_updater.findings import Finding, Kind
from topo_updater.kubelet.plugin_sockets import identity
from topo_updater.parsing.cpuset import parse_cpu_list
from topo_updater.parsing.model import describe
from topo_updater.parsing.text import printable
from topo_updater.topology.snapshot import KubeletState, MemoryBlock

CPU_STATE = "cpu_manager_state"
MEMORY_STATE = "memory_manager_state"
DEVICE_STATE = "kubelet_internal_checkpoint"
_MAX_BYTES = 64 << 20

_Fields = dict[str, Any]
"""Some of the fields of a KubeletState."""


class StateFiles:
    """Reads kubelet's root directory. A state file is parsed again only when its content has changed."""

    def __init__(self, directory: Path | None, plugins_dir: Path, *, manager_state: bool = True) -> None:
        """Without `manager_state`, only the device checkpoint is read."""
        managers = {CPU_STATE: _cpus, MEMORY_STATE: _memory} if manager_state else {}
        self._parsers = managers | {DEVICE_STATE: _devices}
        self._directory, self._plugins_dir = directory, plugins_dir
        self._parsed: dict[str, tuple[int, _Fields]] = {}

    def read(self) -> tuple[KubeletState, dict[str, Finding]]:
        """The state, and a finding for each file that is not in it."""
        fields: _Fields = {}
        findings = {}
        for name, parse in self._parsers.items():
            try:
                fields |= self._read(name, parse)
            except OSError as error:
                findings[name] = _unreadable(name, error.strerror or error)
            except (ValueError, RecursionError) as error:
                cause = describe(error) if isinstance(error, ValidationError) else error
                findings[name] = _unreadable(name, f"unknown shape ({printable(cause, 100)})")
        return KubeletState(**fields), findings

    def checkpoint_identity(self) -> object:
        """A value that changes with each write of the device checkpoint."""
        return identity(self._plugins_dir / DEVICE_STATE)

    def plugin_sockets(self) -> dict[str, int]:
        """The inode of each socket in the device-plugins directory."""
        with suppress(OSError), os.scandir(self._plugins_dir) as entries:
            return {
                one.name: one.inode() for one in entries if one.name[0] != "." and one.name != DEVICE_STATE
            }
        return {}

    def _read(self, name: str, parse: Callable[[object], _Fields]) -> _Fields:
        if self._directory is None:
            raise OSError("--kubelet-state-dir is empty")
        path = (self._plugins_dir if name == DEVICE_STATE else self._directory) / name
        if path.stat().st_size > _MAX_BYTES:
            raise OSError(f"larger than the limit of {_MAX_BYTES >> 20} MiB")
        digest = xxh3_64_intdigest(data := path.read_bytes())
        if name not in self._parsed or self._parsed[name][0] != digest:
            self._parsed[name] = digest, parse(json.loads(data))
        return self._parsed[name][1]


def _unreadable(name: str, cause: object) -> Finding:
    message = f"cannot read kubelet's {name}: {cause}; what only an init container holds is counted as free"
    fix = "Mount kubelet's root directory at --kubelet-state-dir"
    return Finding(Kind.KUBELET_STATE_UNREADABLE, name, message, fix)


class _CpuCheckpoint(BaseModel):
    """cpu_manager_state. Here and below, Go writes an empty map or list as null, or leaves it out."""

    defaultCpuSet: str
    entries: dict[str, dict[str, str]] | None = None


class _Block(BaseModel):
    """Memory that one container was given."""

    type: str
    size: int
    numaAffinity: list[int]


class _MemoryTable(BaseModel):
    """One kind of memory on one NUMA node."""

    reserved: int


class _NumaNodeState(BaseModel):
    """The memory of one NUMA node."""

    cells: list[int]
    memoryMap: dict[str, _MemoryTable]


class _MemoryCheckpoint(BaseModel):
    """memory_manager_state."""

    machineState: dict[int, _NumaNodeState] | None
    entries: dict[str, dict[str, list[_Block] | None]] | None = None


class _PodDevicesEntry(BaseModel):
    """The devices of one resource that one container was given, by NUMA node."""

    PodUID: str
    ResourceName: str
    DeviceIDs: dict[str, list[str]]


class _DeviceData(BaseModel):
    """The devices that are in use, and the healthy ones of each plugin."""

    PodDeviceEntries: list[_PodDevicesEntry] | None
    RegisteredDevices: dict[str, list[str] | None] | None


class _DeviceCheckpoint(BaseModel):
    """kubelet_internal_checkpoint."""

    Data: _DeviceData


def _cpus(document: object) -> _Fields:
    entries = _CpuCheckpoint.model_validate(document).entries or {}
    return {"cpus": {uid: parse_cpu_list(",".join(cpus.values())) for uid, cpus in entries.items()}}


def _memory(document: object) -> _Fields:
    state, groups = _MemoryCheckpoint.model_validate(document), {}
    reserved: dict[str, dict[int, int]] = {}
    for zone, node in (state.machineState or {}).items():
        groups[zone] = tuple(sorted(node.cells))
        for resource, table in node.memoryMap.items():
            reserved.setdefault(resource, {})[zone] = max(0, table.reserved)
    by_pod = {}
    for uid, containers in (state.entries or {}).items():
        blocks = (block for of_container in containers.values() for block in of_container or ())
        by_pod[uid] = tuple(
            MemoryBlock(b.type, max(0, b.size), tuple(sorted(b.numaAffinity))) for b in blocks
        )
    return {"memory": by_pod, "memory_reserved": reserved, "memory_groups": groups}


def _devices(document: object) -> _Fields:
    data = _DeviceCheckpoint.model_validate(document).Data
    by_pod: dict[str, dict[str, frozenset[str]]] = {}
    for entry in data.PodDeviceEntries or ():
        held = by_pod.setdefault(entry.PodUID, {})
        held[entry.ResourceName] = held.get(entry.ResourceName, frozenset()).union(*entry.DeviceIDs.values())
    registered = {
        resource: sum(xxh3_64_intdigest(one.encode()) for one in ids or ()) % 2**48
        for resource, ids in (data.RegisteredDevices or {}).items()
    }
    return {"devices": by_pod, "registered": registered}
