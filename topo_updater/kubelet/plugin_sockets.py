"""Sockets in kubelet's device-plugins directory: ours, and those of other plugins for the same resource."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from xxhash import xxh32_hexdigest

_OURS = "topo-"
_BINDING_SECONDS = 5


def _stem(resource: str) -> str:
    """A digest, since a socket's whole path has 107 bytes at most."""
    return f"{_OURS}{xxh32_hexdigest(resource.encode())}-"


def new_socket(directory: Path, resource: str) -> Path:
    """Unique, since gRPC unlinks the path on exit, which would cut off a successor that shared it."""
    return directory / f"{_stem(resource)}{os.urandom(3).hex()}.sock"


def is_sibling(path: Path) -> bool:
    return path.name.startswith(_OURS)


def identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def other_live_socket(directory: Path, resource: str, own: Path | None) -> Path | None:
    """That of HAMi's mock plugin, or of another topo-updater. One that a killed daemon left is removed."""
    for path in (directory / resource.replace("/", "_"), *directory.glob(f"{_stem(resource)}*.sock")):
        if path == own:
            continue
        with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
            probe.settimeout(1)
            try:
                probe.connect(str(path))
                return path
            except ConnectionRefusedError:
                if is_sibling(path) and time.time() - path.stat().st_mtime > _BINDING_SECONDS:
                    path.unlink()
    return None
