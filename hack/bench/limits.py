"""The daemon under a real memory limit, and with a huge number of devices."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hack.bench.node import memory
from hack.bench.probes import allocatable_calls, report
from tests.testbed.cluster import Cluster
from tests.testbed.exporter import Exporter
from tests.testbed.installed import installed_wheel
from tests.testbed.plugin import Plugin
from tests.testbed.pods import limits, pod
from tests.testbed.waiting import until, until_equal

_STOP_FIRST = ("sh", "-c", 'kill -STOP $$; exec "$@"', "-")


@contextmanager
def memory_cgroup(mib: int) -> Iterator[Path]:
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    version_1 = next((path for _, controllers, path in lines if controllers == "memory"), None)
    parent = Path(f"/sys/fs/cgroup/memory{version_1}" if version_1 else "/sys/fs/cgroup")
    (folder := parent / f"topo-updater-bench-{os.getpid()}").mkdir()
    try:
        (folder / ("memory.limit_in_bytes" if version_1 else "memory.max")).write_text(str(mib << 20))
        yield folder
    finally:
        until(lambda: folder.rmdir() or True)


def _cold_libraries(bed: Cluster) -> Path:
    """A copy that no page cache holds, so that its pages count against the limit, as an image's do."""
    copy = bed.folder / "libraries"
    if not copy.exists():
        shutil.copytree(next(installed_wheel().parent.glob("lib/*/site-packages")), copy)
        os.sync()
    for path in filter(Path.is_file, copy.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return copy


def under_limit(bed: Cluster, env: Mapping[str, str], mib: int, *, with_commands: bool) -> None:
    """On a node with 110 pods, of which a few are replaced."""
    installed = installed_wheel()
    env = {**env, "PYTHONPATH": str(_cold_libraries(bed))}

    def admit(process: subprocess.Popen[bytes]) -> None:
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)
        (cgroup / "cgroup.procs").write_text(str(process.pid))
        process.send_signal(signal.SIGCONT)

    with (
        memory_cgroup(mib) as cgroup,
        Exporter(bed.launcher, [*_STOP_FIRST, installed / "topo-updater", "run"], env) as daemon,
    ):
        admit(daemon.process)
        until(daemon.is_ready)
        for name in (f"burst-{index}" for index in range(100, 110)):
            bed.remove_pod(name)
            bed.run_pod(pod(name))
            daemon.http("/metrics")
        probe = [installed / "python", "-P", "-m", "topo_updater.host.nvidia_probe", "/proc", ""]
        for command in ("dump", "doctor") if with_commands else ():
            lines = (probe, [installed / "topo-updater", command])
            children = [
                bed.launcher.popen([*_STOP_FIRST, *line], env, stdout=subprocess.DEVNULL) for line in lines
            ]
            for child in children:
                admit(child)
            if any(child.wait() < 0 for child in children):
                raise AssertionError(f"{command} was killed under {mib} MiB")
        until(daemon.is_ready)
        peak = int(
            next(
                path
                for name in ("max_usage_in_bytes", "peak")
                if (path := cgroup / f"memory.{name}").exists()
            ).read_text()
        )
    what = f"under {mib} MiB" + (", with the NVML child and dump" if with_commands else "")
    report("ours", what, f"survives; the cgroup's peak is {peak / 2**20:.0f} MiB with page cache")


def libraries_alone(bed: Cluster) -> None:
    """The floor under the daemon's memory."""
    command = [installed_wheel() / "python", "-P", Path(__file__).with_name("libraries.py")]
    with Exporter(bed.launcher, command, bed.as_in_a_pod()) as script:
        reply = until(lambda: re.search("a reply of .*", script.log_text()), 120, 0.5)[0]
        report("floor", f"libraries alone, {reply}", memory(script))


def huge(who: str, bed: Cluster, exporter: Exporter) -> None:
    """655,360 devices, as four resources since kubelet takes 4 MiB per list."""
    each = 163_840
    names = [f"example.com/huge-{index}" for index in range(4)]
    exporter.kill()
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(
                Plugin(bed.kubelet_dir, name, {f"{index:x}": [index % 2] for index in range(each)})
            )
        until(lambda: all(map(bed.api.allocatable, names)), 120, 1)
        if who == "ours":
            libraries_alone(bed)
        exporter.start()
        until(
            lambda: exporter.process.poll() is not None or bed.api.amounts(names[-1]) == [each // 2] * 2,
            150,
            1,
        )
        if exporter.process.poll() is not None:
            report(who, "655,360 devices", f"exits with status {exporter.process.returncode}")
            return
        time.sleep(3)
        calls = allocatable_calls(bed)
        bed.run_pod(pod("small", limits(2, **{names[0]: 4})))
        until_equal(lambda: sum(bed.api.amounts(names[0])), each - 4)
        bed.remove_pod("small")
        until_equal(lambda: sum(bed.api.amounts(names[0])), each)
        report(who, "655,360 devices: fetches for one pod", allocatable_calls(bed) - calls)
        time.sleep(70)  # over a timer cycle
        report(who, "655,360 devices: memory", memory(exporter))
