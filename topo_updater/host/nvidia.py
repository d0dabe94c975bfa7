"""The inventory of NVIDIA GPUs, and the prober that fills it from a child process."""

import json
import os
import re
import select
import subprocess
import sys
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from topo_updater.findings import Finding, Kind
from topo_updater.host.pci import PCI_ADDRESS, sysfs_address
from topo_updater.parsing.text import printable
from topo_updater.runtime import Clock, RetryError, Value, timings

_PROBE = Path(__file__).with_name("nvidia_probe.py")
_FIX = "Known GPUs keep their place, and /proc/driver/nvidia serves for all but MIG slices"


@dataclass(frozen=True)
class Gpu:
    """Where the driver says that a GPU sits."""

    address: str
    source: Literal["NVML", "procfs"]
    near_zones: tuple[int, ...] = ()


@dataclass(frozen=True)
class GpuInventory:
    """The known GPUs by `gpu-<uuid>`, `mig-<uuid>` and `nvidia<minor>`. A lost one keeps its last entry."""

    gpus: Mapping[str, Gpu] = field(default_factory=dict)
    has_answered: bool = False
    why_unknown: str = "the NVIDIA driver has not answered yet"
    findings: tuple[Finding, ...] = ()

    def find(self, name: str) -> Gpu | None:
        """The GPU of a name, in any case."""
        return self.gpus.get(name.lower())

    def unknown(self, names: Set[str]) -> set[str]:
        """Those of the names that it lacks."""
        return {name for name in names if not self.find(name)}


class GpuProber:
    """The reconciler that publishes `inventory`. It asks the driver only while one of `names` is unknown."""

    def __init__(self, procfs: Path, driver_root: Path | None, clock: Clock) -> None:
        self._command = [sys.executable, "-P", str(_PROBE), str(procfs), str(driver_root or "")]
        self._clock = clock
        self._asked_for: Set[str] = frozenset()
        self._child: subprocess.Popen[bytes] | None = None
        self.names: Value[Set[str]] = Value(frozenset())
        """The GPUs that device IDs name. The collector sets it."""
        self.inventory = Value(GpuInventory())

    def reconcile(self) -> None:
        """Probes, and retries for as long as a name stays unknown."""
        if unknown := self.inventory.value.unknown(self.names.value):
            has_new_name, self._asked_for = bool(unknown - self._asked_for), unknown
            self.probe()
            if self.inventory.value.unknown(unknown):
                raise RetryError(timings.NVML_BACKOFF, reset=has_new_name)

    def probe(self) -> None:
        """Asks procfs and NVML once. What procfs knows is published at once, since NVML may hang."""
        gpus, errors, why = dict(self.inventory.value.gpus), [], ""
        try:
            for line in self._ask_child():
                if line.get("library_missing"):
                    why = "NVML's library is out of reach, and /proc/driver/nvidia does not list it"
                elif "error" in line:
                    errors.append(line["error"])
                elif "finished" in line:
                    self.inventory.set(replace(self.inventory.value, gpus=dict(gpus)))
                elif re.fullmatch(PCI_ADDRESS, line.get("address", "")):
                    _add_gpu(gpus, line)
        except OSError as error:
            errors.append(str(error))
        why = why or ("NVML failed" if errors else "neither NVML nor /proc/driver/nvidia lists it")
        findings = (
            Finding(Kind.NVML_FAILED, printable(e, 80), f"NVML failed: {printable(e, 200)}", _FIX)
            for e in dict.fromkeys(errors)
        )
        self.inventory.set(GpuInventory(gpus, True, why, tuple(findings)))

    def close(self) -> None:
        """Kills a child that is still running."""
        if self._child:
            self._child.kill()

    def _ask_child(self) -> Iterator[dict[str, Any]]:
        if self._child and self._child.poll() is None:  # stuck in the kernel, where SIGKILL does not reach
            raise OSError("an earlier call into the driver still hangs")
        deadline, pending = self._clock.now() + timings.NVML_TIMEOUT, b""
        self._child = child = subprocess.Popen(
            self._command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert child.stdout
        try:
            while select.select([child.stdout], [], [], max(0, deadline - self._clock.now()))[0]:
                if not (chunk := os.read(child.stdout.fileno(), 1 << 16)):
                    break
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    with suppress(ValueError):  # the library may print too
                        yield dict(json.loads(line[line.index(b"{") :]))
            if status := child.wait(max(0, deadline - self._clock.now())):
                raise OSError(f"the process that asks it ended with status {status}")
        except subprocess.TimeoutExpired:
            child.kill()
            with suppress(subprocess.TimeoutExpired):
                child.wait(timings.NVML_KILL_WAIT)
            raise OSError(f"no answer within {timings.NVML_TIMEOUT} s") from None
        finally:
            child.stdout.close()


def _add_gpu(gpus: dict[str, Gpu], line: dict[str, Any]) -> None:
    gpu = Gpu(line["address"], line["source"], tuple(line.get("near", ())))
    minor = [] if line["minor"] is None else [f"nvidia{line['minor']}"]
    for name in map(str.lower, (line["uuid"], *minor, *line.get("slices", ()))):
        same_card = name in gpus and sysfs_address(gpus[name].address) == sysfs_address(gpu.address)
        if not same_card:
            gpus[name] = gpu
        elif gpu.source == "NVML":  # a GPU that is lost while it is read gives no affinity
            gpus[name] = replace(gpu, near_zones=gpu.near_zones or gpus[name].near_zones)
