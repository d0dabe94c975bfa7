"""The inventory of NVIDIA GPUs: cached, and asked for again while some ID is not in it."""

import json
import os
import re
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from topo_updater.findings import Finding, Kind
from topo_updater.host.pci import PCI_ADDRESS, sysfs_address
from topo_updater.parsing.pacing import Backoff
from topo_updater.parsing.text import printable

DEADLINE = 8.0
_PROBE = Path(__file__).with_name("nvidia_probe.py")


@dataclass(frozen=True)
class Gpu:
    address: str
    source: Literal["NVML", "procfs"]
    near_zones: tuple[int, ...] = ()


class NvidiaInventory:
    """Names are `GPU-<uuid>`, `MIG-<uuid>` and `nvidia<minor>`. A GPU that is lost keeps its last entry."""

    def __init__(
        self,
        procfs: Path,
        driver_root: Path | None,
        on_change: Callable[[], None],
        deadline: float = DEADLINE,
    ) -> None:
        self._command = [sys.executable, "-P", str(_PROBE), str(procfs), str(driver_root or "")]
        self._on_change = on_change
        self._deadline = deadline
        self._gpus: dict[str, Gpu] = {}
        self._backoff = Backoff(1, 60)
        self._due_at = 0.0
        self._asked_for: Set[str] = frozenset()
        self._thread: threading.Thread | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self.is_asking = self.has_answered = False
        self.version = 0
        """Rises whenever an answer may have changed."""
        self.findings: tuple[Finding, ...] = ()
        self.why_unknown = "the NVIDIA driver has not answered yet"

    def find(self, name: str) -> Gpu | None:
        return self._gpus.get(name.lower())

    def want(self, unknown: Set[str]) -> float | None:
        """Ask for these names, without waiting. Call again on a change, or after the seconds returned."""
        if not unknown or self.is_asking:
            return None
        if unknown - self._asked_for:
            self._backoff.reset()
            self._due_at = 0
        if (wait := self._due_at - time.monotonic()) > 0:
            return wait
        self._asked_for = frozenset(unknown)
        self.is_asking = True
        self._thread = threading.Thread(target=self._probe, name="nvidia", daemon=True)
        self._thread.start()
        return None

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def close(self) -> None:
        if self._child:
            self._child.kill()

    def _probe(self) -> None:
        errors, library_missing = [], False
        try:
            for line in self._ask_child():
                if line.get("library_missing"):
                    library_missing = True
                elif "error" in line:
                    errors.append(line["error"])
                elif "finished" in line:
                    self._changed()
                else:
                    self._learn(line)
        except OSError as error:
            errors.append(str(error))
        fix = "Known GPUs keep their place, and /proc/driver/nvidia serves for all but MIG slices"
        self.findings = tuple(
            Finding(Kind.NVML_FAILED, printable(error, 80), f"NVML failed: {printable(error, 200)}", fix)
            for error in errors
        )
        if library_missing:
            self.why_unknown = "NVML's library is out of reach, and /proc/driver/nvidia does not list it"
        else:
            self.why_unknown = "NVML failed" if errors else "neither NVML nor /proc/driver/nvidia lists it"
        self._due_at = time.monotonic() + self._backoff.next_delay()
        self.is_asking, self.has_answered = False, True
        self._changed()

    def _changed(self) -> None:
        self.version += 1
        self._on_change()

    def _ask_child(self) -> Iterator[dict[str, Any]]:
        if self._child and self._child.poll() is None:  # stuck in the kernel, where SIGKILL does not reach
            raise OSError("an earlier call into the driver still hangs")
        ends_at = time.monotonic() + self._deadline
        self._child = child = subprocess.Popen(
            self._command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert child.stdout
        try:
            pending = b""
            while select.select([child.stdout], [], [], max(0, ends_at - time.monotonic()))[0]:
                chunk = os.read(child.stdout.fileno(), 1 << 16)
                if not chunk:
                    break
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    with suppress(ValueError):  # the library may print too
                        yield dict(json.loads(line[line.index(b"{") :]))
            if status := child.wait(max(0, ends_at - time.monotonic())):
                raise OSError(f"the process that asks it ended with status {status}")
        except subprocess.TimeoutExpired:
            child.kill()
            with suppress(subprocess.TimeoutExpired):
                child.wait(1)
            raise OSError(f"no answer within {self._deadline:g} s") from None
        finally:
            child.stdout.close()

    def _learn(self, line: dict[str, Any]) -> None:
        if not re.fullmatch(PCI_ADDRESS, line.get("address", "")):
            return
        gpu = Gpu(line["address"], line["source"], tuple(line.get("near", ())))
        minor = [] if line["minor"] is None else [f"nvidia{line['minor']}"]
        for name in (line["uuid"], *minor, *line.get("slices", ())):
            known = self.find(name)
            same_card = known and sysfs_address(known.address) == sysfs_address(gpu.address)
            if gpu.source == "NVML" or not same_card:
                self._gpus[name.lower()] = gpu
