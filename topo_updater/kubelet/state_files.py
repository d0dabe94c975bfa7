"""Reads kubelet's private state files. A file that cannot be read does not spoil the others."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from xxhash import xxh3_64_intdigest

from topo_updater.findings import Finding, Kind
from topo_updater.kubelet import checkpoints
from topo_updater.kubelet.checkpoints import Parsed, unknown_content
from topo_updater.kubelet.file_names import (
    ALLOCATED_PODS_STATE,
    CPU_STATE,
    DEVICE_STATE,
    DRA_STATE,
    MEMORY_STATE,
)
from topo_updater.kubelet.plugin_sockets import identity
from topo_updater.parsing.model import describe
from topo_updater.parsing.text import printable, some
from topo_updater.topology.snapshot import KubeletState

_PARSERS = {
    CPU_STATE: checkpoints.parse_cpus,
    MEMORY_STATE: checkpoints.parse_memory,
    DEVICE_STATE: checkpoints.parse_devices,
    DRA_STATE: checkpoints.parse_claims,
    ALLOCATED_PODS_STATE: checkpoints.parse_static_requests,
}
_MAX_BYTES = 64 << 20


class _CachedFile(NamedTuple):
    """What a state file said, and the digest of the bytes that said it."""

    digest: int
    parsed: Parsed


class StateFiles:
    """Reads kubelet's root directory. A state file is parsed again only when its content has changed."""

    def __init__(self, directory: Path | None, plugins_dir: Path, *, manager_state: bool = True) -> None:
        """Without `manager_state`, only the device checkpoint is read."""
        self._names = list(_PARSERS) if manager_state else [DEVICE_STATE]
        self._directory = directory
        self._plugins_dir = plugins_dir
        self._cache: dict[str, _CachedFile] = {}

    def read(self, *, static_requests: bool = False) -> tuple[KubeletState, dict[str, Finding]]:
        """The state, and a finding for each file that is not wholly in it."""
        fields: dict[str, Any] = {}
        findings = {}
        pod_level: frozenset[str] = frozenset()  # both the CPU and the memory file add to this field
        for name in self._names:
            if name == ALLOCATED_PODS_STATE and not static_requests:
                continue
            try:
                parsed = self._read(name)
            except OSError as error:
                findings[name] = _unreadable(name, error.strerror or error)
            except (ValueError, RecursionError) as error:
                cause = describe(error) if isinstance(error, ValidationError) else error
                findings[name] = _unreadable(name, f"unknown shape ({printable(cause, 100)})")
            else:
                fields.update(parsed.fields)
                pod_level = pod_level.union(parsed.fields.get("pod_level", ()))
                if parsed.unknown_keys:
                    findings[name] = unknown_content(name, f"the key {some(parsed.unknown_keys)}")
        fields["pod_level"] = pod_level
        return KubeletState(**fields), findings

    def checkpoint_identity(self) -> object:
        """A value that changes with each write of the device checkpoint."""
        return identity(self._plugins_dir / DEVICE_STATE)

    def plugin_sockets(self) -> dict[str, int]:
        """The inode of each socket in the device-plugins directory."""
        with suppress(OSError), os.scandir(self._plugins_dir) as entries:
            return {
                entry.name: entry.inode()
                for entry in entries
                if not entry.name.startswith(".") and entry.name != DEVICE_STATE
            }
        return {}

    def _read(self, name: str) -> Parsed:
        if self._directory is None:
            raise OSError("--kubelet-state-dir is empty")
        folder = self._plugins_dir if name == DEVICE_STATE else self._directory
        path = folder / name
        if path.stat().st_size > _MAX_BYTES:
            raise OSError(f"larger than the limit of {_MAX_BYTES >> 20} MiB")
        data = path.read_bytes()
        digest = xxh3_64_intdigest(data)
        cached = self._cache.get(name)
        if cached is not None and cached.digest == digest:
            return cached.parsed
        parsed = _PARSERS[name](json.loads(data))
        self._cache[name] = _CachedFile(digest, parsed)
        return parsed


def _unreadable(name: str, cause: object) -> Finding:
    message = f"cannot read kubelet's {name}: {cause}; what only an init container holds is counted as free"
    fix = "Mount kubelet's root directory at --kubelet-state-dir"
    return Finding(kind=Kind.KUBELET_STATE_UNREADABLE, subject=name, message=message, fix=fix)
