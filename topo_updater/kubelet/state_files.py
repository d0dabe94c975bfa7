"""kubelet's private state files. Their shape is no API, so each is checked, and fails alone."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from xxhash import xxh3_64_intdigest

from topo_updater.findings import Finding, Kind
from topo_updater.kubelet.plugin_sockets import identity
from topo_updater.parsing.cpuset import parse_cpu_list
from topo_updater.parsing.text import printable
from topo_updater.topology.snapshot import KubeletState, MemoryBlock

CPU_STATE = "cpu_manager_state"
MEMORY_STATE = "memory_manager_state"
DEVICE_STATE = "kubelet_internal_checkpoint"
_MAX_BYTES = 64 << 20

_T = TypeVar("_T")
_Fields = dict[str, Any]


class StateFiles:
    def __init__(self, directory: Path | None, plugins_dir: Path) -> None:
        self._directory = directory
        self._plugins_dir = plugins_dir
        self._parsed: dict[str, tuple[int, _Fields]] = {}

    def read(self) -> tuple[KubeletState, dict[str, Finding]]:
        """The state, and a finding for each file that is not in it."""
        fields: _Fields = {}
        findings = {}
        for name, parse in ((CPU_STATE, _cpus), (MEMORY_STATE, _memory), (DEVICE_STATE, _devices)):
            try:
                fields |= self._read(name, parse)
            except OSError as error:
                findings[name] = self._unreadable(name, str(error.strerror or error))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                findings[name] = self._unreadable(name, f"unknown shape ({printable(repr(error), 100)})")
        return KubeletState(**fields), findings

    def pod_directories(self) -> dict[str, int] | None:
        return _inodes_in(self._directory / "pods") if self._directory else None

    def has_pod_directory(self, uid: str) -> bool:
        return bool(self._directory and identity(self._directory / "pods" / uid))

    def checkpoint_identity(self) -> object:
        return identity(self._plugins_dir / DEVICE_STATE)

    def plugin_sockets(self) -> dict[str, int]:
        entries = _inodes_in(self._plugins_dir) or {}
        return {name: inode for name, inode in entries.items() if name[0] != "." and name != DEVICE_STATE}

    def _path(self, name: str) -> Path:
        if self._directory is None:
            raise OSError("--kubelet-state-dir is empty")
        return (self._plugins_dir if name == DEVICE_STATE else self._directory) / name

    def _read(self, name: str, parse: Callable[[Any], _Fields]) -> _Fields:
        path = self._path(name)
        if path.stat().st_size > _MAX_BYTES:
            raise OSError(f"larger than the limit of {_MAX_BYTES >> 20} MiB")
        data = path.read_bytes()
        digest = xxh3_64_intdigest(data)
        if name not in self._parsed or self._parsed[name][0] != digest:
            self._parsed[name] = digest, parse(json.loads(data))
        return self._parsed[name][1]

    def _unreadable(self, name: str, cause: str) -> Finding:
        return Finding(
            Kind.KUBELET_STATE_UNREADABLE,
            name,
            f"cannot read kubelet's {name}: {cause}; what only an init container holds is counted as free",
            "Mount kubelet's root directory at --kubelet-state-dir",
        )


def _inodes_in(folder: Path) -> dict[str, int] | None:
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.inode() for entry in entries}
    except OSError:
        return None


def _typed(value: object, kind: type[_T]) -> _T:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _optional(value: object, kind: type[_T]) -> _T:
    """Go writes an empty map or list as null, or leaves it out."""
    return kind() if value is None else _typed(value, kind)


def _cpus(state: Any) -> _Fields:
    parse_cpu_list(state["defaultCpuSet"])
    by_pod = {
        uid: frozenset().union(*map(parse_cpu_list, containers.values()))
        for uid, containers in _optional(state.get("entries"), dict).items()
    }
    return {"cpus": by_pod}


def _memory(state: Any) -> _Fields:
    reserved: dict[str, dict[int, int]] = {}
    groups = {}
    for zone, node in _optional(state["machineState"], dict).items():
        groups[int(zone)] = tuple(sorted(_typed(cell, int) for cell in node["cells"]))
        for resource, table in node["memoryMap"].items():
            reserved.setdefault(resource, {})[int(zone)] = max(0, _typed(table["reserved"], int))
    by_pod = {
        uid: tuple(_block(block) for blocks in containers.values() for block in _optional(blocks, list))
        for uid, containers in _optional(state.get("entries"), dict).items()
    }
    return {"memory": by_pod, "memory_reserved": reserved, "memory_groups": groups}


def _block(block: Any) -> MemoryBlock:
    zones = tuple(sorted(_typed(zone, int) for zone in block["numaAffinity"]))
    return MemoryBlock(_typed(block["type"], str), max(0, _typed(block["size"], int)), zones)


def _devices(checkpoint: Any) -> _Fields:
    by_pod: dict[str, dict[str, frozenset[str]]] = {}
    for entry in _optional(checkpoint["Data"]["PodDeviceEntries"], list):
        held = by_pod.setdefault(_typed(entry["PodUID"], str), {})
        resource = _typed(entry["ResourceName"], str)
        ids = (_typed(one, str) for in_zone in entry["DeviceIDs"].values() for one in _typed(in_zone, list))
        held[resource] = held.get(resource, frozenset()).union(ids)
    registered = {
        resource: sum(xxh3_64_intdigest(one.encode()) for one in _optional(ids, list)) % 2**48
        for resource, ids in _optional(checkpoint["Data"]["RegisteredDevices"], dict).items()
    }
    return {"devices": by_pod, "registered": registered}
