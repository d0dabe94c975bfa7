"""Further real kubelets for a cluster, each on a made-up machine of its own."""

import shlex
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Self

from tests.testbed.api import NODE_PATH, NRTS, Json, zone_amounts
from tests.testbed.cluster import Cluster, wait_between_state_writes
from tests.testbed.exporter import TOPO_UPDATER, Exporter
from tests.testbed.isolate import MADE_UP, NODE_IP
from tests.testbed.machine import Machine
from tests.testbed.plugin import Plugin
from tests.testbed.pods import GPU
from tests.testbed.processes import Launcher
from tests.testbed.waiting import until
from topo_updater.kubelet.pod_resources import PodResourcesClient
from topo_updater.runtime import Clock
from topo_updater.topology.snapshot import Pod

CORES = 16
"""Each core has two CPUs."""
MEMORY_GIB = 64
RESERVED_CPUS = (0, CORES)


class Worker:
    """A node with kubelet, containerd, a GPU plugin and the daemon.

    It shares the cluster's network, and has mounts of its own, since kubelet's paths are fixed. Its pods must
    be `parked`, or after `load_busybox` may be `on_host_network`.
    """

    def __init__(
        self,
        bed: Cluster,
        number: int,
        zones: int = 2,
        gpus_per_zone: int = 4,
        name: str = "",
        **kubelet: Any,
    ) -> None:
        """`number` gives its ports, and by default its name. `kubelet` overrides its config."""
        self.name = name or f"worker-{number}"
        self._bed = bed
        self._folder = bed.folder / f"worker-{number}"
        self.kubelet_dir = self._folder / "var/lib/kubelet"
        self.device_checkpoint = self.kubelet_dir / "device-plugins/kubelet_internal_checkpoint"
        self._stack = ExitStack()
        self._gpus = {f"gpu-{index}": [index // gpus_per_zone] for index in range(zones * gpus_per_zone)}
        self._daemon_port = 8100 + number
        self.zones = zones
        Machine(self._folder / "machine").add_server(zones, CORES // zones, MEMORY_GIB // zones)
        reserved = ",".join(map(str, RESERVED_CPUS))
        config = {"port": 10300 + number, "healthzPort": 0, "reservedSystemCPUs": reserved, **kubelet}
        bed.put(f"{self._folder.name}/var/lib/kubelet/config.yaml", bed.kubelet_config | config)

    def __enter__(self) -> Self:
        """Starts containerd and kubelet. `wait_until_ready` does the rest, so that several start at once."""
        self.launcher = Launcher(self._bed.launcher.environment)
        self._stack.callback(self.launcher.close)
        self.launcher.join(self._isolate())
        self._start("containerd", self._bed.commands["containerd"])
        until((self._folder / "run/containerd/containerd.sock").exists)
        self._start_kubelet()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)
        self._bed.api.delete(f"/api/v1/nodes/{self.name}")

    def wait_until_ready(self, *daemon_flags: str) -> None:
        self.start_daemon(*daemon_flags)
        self.start_plugin()
        until(lambda: not self.node()["spec"].get("taints"))
        until(lambda: sum(count or 0 for count in self.free_gpus()) == len(self._gpus))

    def start_daemon(self, *flags: str) -> None:
        kubeconfig = f"--kubeconfig={self._bed.admin_kubeconfig}"
        command = [TOPO_UPDATER, "run", kubeconfig, f"--port={self._daemon_port}", *flags]
        self.daemon = self._stack.enter_context(Exporter(self.launcher, command, port=self._daemon_port))

    def start_plugin(self) -> None:
        """Returns once the Node offers the GPUs."""
        self.plugin = self._stack.enter_context(Plugin(self.kubelet_dir, GPU, self._gpus))
        until(lambda: self.node()["status"]["allocatable"][GPU] == str(len(self._gpus)), what=self.name)

    def load_busybox(self) -> None:
        self.launcher.run("ctr", "-n", "k8s.io", "images", "import", self._bed.folder / "busybox.tar")

    def kill_kubelet(self) -> None:
        wait_between_state_writes(self.kubelet_dir)
        self._kubelet.kill()
        self._kubelet.wait()

    def revive_kubelet(self) -> None:
        """The plugin registers again, as a real one does."""
        began = time.time()
        self._start_kubelet()
        until(lambda: (self.kubelet_dir / "device-plugins/kubelet.sock").stat().st_mtime > began)
        self.plugin.start()

    def listed_pods(self) -> list[Pod]:
        """What kubelet's List gives."""
        socket = self.kubelet_dir / "pod-resources/kubelet.sock"
        with closing(PodResourcesClient([socket], 1 << 24, Clock())) as kubelet:
            return list(kubelet.list_pods()[1])

    def node(self) -> Json:
        return self._bed.api.get(f"/api/v1/nodes/{self.name}")

    def free_gpus(self) -> list[int | None]:
        """By zone, as the node's object has them."""
        return zone_amounts(self._bed.api.get(f"{NRTS}/{self.name}"), GPU)

    def _start(self, name: str, command: list[str]) -> subprocess.Popen[bytes]:
        with (self._bed.folder / f"{self.name}-{name}.log").open("ab") as log:
            return self.launcher.popen(command, stdout=log, stderr=log)

    def _start_kubelet(self) -> None:
        flags = ["--config=/var/lib/kubelet/config.yaml", f"--node-ip={NODE_IP}"]
        self._kubelet = self._start(
            "kubelet", ["kubelet", *flags, f"--kubeconfig={self._bed.admin_kubeconfig}"]
        )

    def _isolate(self) -> int:
        """Starts a process that holds the node's namespaces, and returns its ID."""
        steps = [f"hostname {self.name}"]
        for private in ("run", "var/lib", "var/log"):
            (self._folder / private).mkdir(parents=True, exist_ok=True)
            steps.append(shlex.join(["mount", "-n", "--bind", f"{self._folder}/{private}", f"/{private}"]))
        for path in MADE_UP:
            steps.append(shlex.join(["mount", "-n", "--bind", f"{self._folder}/machine/{path}", f"/{path}"]))
        steps += ["mkdir /var/lib/static-pods", "mount -n --make-rshared /", "echo isolated", "exec cat"]
        command = ["unshare", "-mu", "--propagation=private", "sh", "-ec", "\n".join(steps)]
        holder = self._bed.launcher.popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._stack.callback(holder.communicate)
        if not holder.stdout.readline():
            raise OSError(f"could not set up the namespaces of {self.name}")
        return holder.pid


@contextmanager
def cluster_for_workers() -> Iterator[Cluster]:
    """A cluster that has the CRD, and no node yet."""
    with Cluster() as bed:
        bed.install_crd()
        bed.stop("kubelet")
        bed.api.delete(NODE_PATH)
        yield bed


def start_workers(stack: ExitStack, workers: list[Worker], *daemon_flags: str) -> list[Worker]:
    for worker in workers:
        stack.enter_context(worker)
    with ThreadPoolExecutor(len(workers)) as threads:  # each waits up to 10 s for kubelet's next status
        list(threads.map(lambda worker: worker.wait_until_ready(*daemon_flags), workers))
    return workers
