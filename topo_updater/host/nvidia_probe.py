"""The child process that asks the NVIDIA driver, and prints what it learns as lines of JSON.

A call into the driver may never return, a loaded library is never unloaded, and open GPU handles block
resets. So none of this happens in the daemon, and the child imports as little as it can.
"""

import ctypes
import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_LIBRARY = "libnvidia-ml.so.1"
_AFFINITY_WORDS = 16


def _say(**fields: object) -> None:
    os.write(sys.stdout.fileno(), json.dumps(fields).encode() + b"\n")


def _read_procfs(procfs: Path) -> None:
    for path in sorted(procfs.glob("driver/nvidia/gpus/*/information")):
        with suppress(OSError):
            lines = (line.partition(":") for line in path.read_text(errors="replace").splitlines())
            info = {key.strip(): value.strip() for key, _, value in lines}
            minor = info.get("Device Minor", "")
            _say(
                source="procfs",
                uuid=info.get("GPU UUID", ""),
                address=info.get("Bus Location") or path.parent.name,
                minor=int(minor) if minor.isdecimal() else None,
            )
    _say(finished="procfs")


def _read_nvml(driver_root: str) -> None:
    import pynvml

    if driver_root:  # the binding loads the library by name, which finds one that is already loaded
        folders = [f"{usr}{lib}" for usr in ("usr/", "") for lib in ("lib64", "lib/*-linux-gnu", "lib")]
        for library in (
            found for folder in folders for found in Path(driver_root).glob(f"{folder}/{_LIBRARY}")
        ):
            with suppress(OSError):
                ctypes.CDLL(str(library))
                break
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        _say(error=str(error), library_missing=error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
        return
    for index in range(count):
        try:
            _read_gpu(pynvml, index)
        except pynvml.NVMLError as error:
            _say(error=f"GPU {index}: {error}")
    with suppress(pynvml.NVMLError):
        pynvml.nvmlShutdown()


def _read_gpu(nvml: Any, index: int) -> None:
    gpu = nvml.nvmlDeviceGetHandleByIndex(index)
    uuid, address = nvml.nvmlDeviceGetUUID(gpu), nvml.nvmlDeviceGetPciInfo(gpu).busId
    minor, near, slices = None, [], []
    with _optional(nvml, index):
        minor = nvml.nvmlDeviceGetMinorNumber(gpu)
    with _optional(nvml, index):
        words = nvml.nvmlDeviceGetMemoryAffinity(gpu, _AFFINITY_WORDS, nvml.NVML_AFFINITY_SCOPE_NODE)
        near = [64 * at + bit for at, word in enumerate(words) for bit in range(64) if word >> bit & 1]
    with _optional(nvml, index):  # most GPUs have no MIG
        if nvml.nvmlDeviceGetMigMode(gpu)[0] == nvml.NVML_DEVICE_MIG_ENABLE:
            for at in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
                with _optional(nvml, index):  # indexes have holes
                    slices.append(nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, at)))
    _say(source="NVML", uuid=uuid, address=address, minor=minor, near=near, slices=slices)


@contextmanager
def _optional(nvml: Any, index: int) -> Iterator[None]:
    """Goes on after an error, and reports it unless the driver or the GPU simply lacks what was asked for."""
    lacks = (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_NOT_FOUND, nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    try:
        yield
    except nvml.NVMLError as error:
        if error.value not in lacks:
            _say(error=f"GPU {index}: {error}")


def main(procfs: str, driver_root: str) -> None:
    """Reads both sources side by side."""
    # This is a process of its own, in which either source may hang alone.
    reader = threading.Thread(target=_read_procfs, args=(Path(procfs),))  # noqa: TID251
    reader.start()
    _read_nvml(driver_root)
    reader.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
