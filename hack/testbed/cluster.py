"""A real one-node cluster, kubelet and containerd included, in namespaces of its own. It needs root."""

import functools
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from hack import toolchain
from hack.testbed.api import NODE, NODE_PATH, PODS, Json
from hack.testbed.archives import BUSYBOX_IMAGE, write_busybox_image
from hack.testbed.control_plane import ControlPlane
from hack.testbed.isolate import API_IP, NODE_IP
from hack.testbed.machine import Machine
from hack.testbed.waiting import until, until_equal
from topo_updater.kubelet.pod_resources import PodResourcesClient
from topo_updater.runtime import Clock
from topo_updater.topology.snapshot import Pod

_HERE = Path(__file__).parent
_UNSHARE = ("unshare", "-mnpui", "--fork", "--kill-child", "--mount-proc", "--propagation=private")
_CONTROLLERS = (
    "serviceaccount,root-ca-cert-publisher,daemonset,garbagecollector,namespace,nodelifecycle,"
    "resourceclaim-controller,deployment,replicaset"
)
_CONTAINERD = """version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.monitor.v1.cgroups"]
  no_prometheus = true
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{image}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = {{ bin_dir = "{folder}/cni", conf_dir = "{folder}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {{ BinaryName = "{folder}/runc" }}
"""


@functools.cache
def why_no_kubelet() -> str | None:
    if os.geteuid():
        return "a real kubelet needs root"
    if subprocess.run([*_UNSHARE, "true"], capture_output=True, check=False).returncode:
        return "a real kubelet needs permission to create namespaces"
    return None


class Cluster(ControlPlane):
    """Each zone has 32 GiB. On zone 0, two CPUs and 1 GiB are reserved. `kubelet` overrides its config."""

    def __init__(
        self,
        version: str = toolchain.DEFAULT_VERSION,
        zones: int = 2,
        cores: int = 8,
        zones_per_socket: int = 1,
        cores_per_l3: int = 0,
        feature_gates: str = "",
        **kubelet: Any,
    ):
        """`feature_gates` are for the control plane, spelt as for its flag."""
        programs = {"containerd": "containerd", "runc": "runc", "iproute2": "ip"}
        folders = [str(toolchain.debian(package, program)) for package, program in programs.items()]
        super().__init__(version, feature_gates)
        self.launcher.environment["PATH"] += ":" + ":".join(folders)
        self.address = (API_IP, 443)
        self.machine = Machine(self.folder / "machine").add_server(
            zones, cores, 32, zones_per_socket, cores_per_l3
        )
        self.zones, self.cores = zones, cores
        self.kubelet_dir = self.folder / "var/lib/kubelet"
        self._init: subprocess.Popen[bytes] | None = None
        self.kubelet_config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cpuManagerPolicy": "static",
            "memoryManagerPolicy": "Static",
            "topologyManagerPolicy": "single-numa-node",
            "reservedSystemCPUs": f"0,{zones * cores}",
            "systemReserved": {"memory": "924Mi"},
            "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
            "evictionHard": {"memory.available": "100Mi"},
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "failCgroupV1": False,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": False,
            "volumePluginDir": "/var/lib/volume-plugins",
            "resolvConf": "",
            "staticPodPath": "/var/lib/static-pods",
            "imageGCHighThresholdPercent": 100,
            **kubelet,
        }

    def reconfigure_kubelet(self, **changes: Any) -> None:
        """kubelet refuses to start with another manager policy until its state files are gone."""
        self.stop("kubelet")
        for name in ("cpu", "memory"):
            if f"{name}ManagerPolicy" in changes:
                (self.kubelet_dir / f"{name}_manager_state").unlink()
        self.kubelet_config |= changes
        self.put("var/lib/kubelet/config.yaml", self.kubelet_config)
        self.start_kubelet()

    def restart_kubelet(self) -> None:
        self.stop("kubelet")
        self.start_kubelet()

    def start_kubelet(self) -> None:
        """Returns once it has wiped the plugins' sockets and made its own anew."""
        socket, began = self.kubelet_dir / "device-plugins/kubelet.sock", time.time()
        for _ in range(3):  # as systemd would
            self.start("kubelet")
            until(lambda: self.processes["kubelet"].poll() or socket.stat().st_mtime > began, pause=0.005)
            if not self.processes["kubelet"].returncode:
                return
        raise AssertionError(f"kubelet exited:\n{(self.folder / 'kubelet.log').read_text()[-3000:]}")

    def stop(self, name: str) -> None:
        if name == "kubelet":
            # It changes a state file in two writes, and never starts again if it is killed between them.
            folder = self.kubelet_dir
            until(lambda: not any(folder.glob(".[0-9]*")) and time.time() - folder.stat().st_mtime > 0.1)
        super().stop(name)

    def listed_pods(self) -> dict[str, Pod]:
        """What kubelet's List gives, by the pod's name."""
        socket = self.kubelet_dir / "pod-resources/kubelet.sock"
        with closing(PodResourcesClient([socket], 1 << 24, Clock())) as kubelet:
            return {pod.name: pod for pod in kubelet.list_pods()[1]}

    def load_image(self, archive: Path) -> None:
        self.launcher.run("ctr", "-n", "k8s.io", "images", "import", archive)

    def as_in_a_pod(self, token: str = "") -> dict[str, str]:
        """Lays out the service account's files, and returns the environment that the DaemonSet gives."""
        account = "run/secrets/kubernetes.io/serviceaccount"
        self.put(f"{account}/token", token or self.token())
        self.put(f"{account}/ca.crt", (self.folder / "tls.crt").read_text())
        self.put(f"{account}/namespace", "default")
        return {
            "KUBERNETES_SERVICE_HOST": API_IP,
            "KUBERNETES_SERVICE_PORT": "443",
            "NODE_NAME": NODE,
            "NODE_ADDRESS": NODE_IP,
        }

    def verdict(self, pod: Json) -> str:
        """Binds the pod. Returns "admitted", or kubelet's reason for refusing it."""
        name = self.api.call("POST", PODS, pod)["metadata"]["name"]

        def decided() -> Json | None:
            # A start time is no sign: a kubelet that has just started gives one to a refused pod first.
            seen: Json = self.api.get(f"{PODS}/{name}")["status"]
            return seen if seen["phase"] == "Failed" or seen.get("containerStatuses") else None

        status = until(decided)
        return status["reason"] if status["phase"] == "Failed" and "reason" in status else "admitted"

    def run_pod(self, pod: Json, phase: str = "Running") -> None:
        name = pod["metadata"]["name"]
        if (verdict := self.verdict(pod)) != "admitted":
            raise AssertionError(f"kubelet refused {name}: {verdict}")
        try:
            until(lambda: self.phase(name) == phase, pause=0.05, what=f"pod {name} to be {phase}")
        except TimeoutError as error:
            error.add_note(self.kubectl("describe", "pod", name))
            raise

    def phase(self, name: str) -> str:
        return self.api.get(f"{PODS}/{name}")["status"]["phase"]

    def remove_pod(self, name: str) -> None:
        self.remove_pods(name)

    def remove_pods(self, *names: str) -> None:
        """Without names, all."""
        for path in [f"{PODS}/{name}" for name in names] or [PODS]:
            self.api.delete(path)

        def left() -> list[str]:
            there = (one["metadata"]["name"] for one in self.api.get(PODS)["items"])
            return [name for name in there if name in names or not names]

        until_equal(left, [], 120)

    def _boot(self) -> None:
        self._write_node_files()
        self._init = subprocess.Popen(
            [*_UNSHARE, sys.executable, "-m", "hack.testbed.isolate", self.folder],
            cwd=toolchain.REPO,
            env=self.launcher.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._init.stdout.readline():
            raise OSError("could not set up the test bed's namespaces")
        self.launcher.join(int(Path(f"/proc/{self._init.pid}/task/{self._init.pid}/children").read_text()))
        control = [f"--kubeconfig={self.admin_kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        control += self.gate_flags
        self.commands |= {
            "containerd": ["containerd", "-c", f"{self.folder}/containerd.toml"],
            "kubelet": [
                *("kubelet", "--config=/var/lib/kubelet/config.yaml", f"--node-ip={NODE_IP}", "-v=2"),
                f"--kubeconfig={self.folder}/kubelet.kubeconfig",
            ],
            "scheduler": ["kube-scheduler", *control],
            "controller-manager": [
                *("kube-controller-manager", *control),
                *(f"--root-ca-file={self.folder}/tls.crt", f"--controllers={_CONTROLLERS}"),
            ],
        }
        self.start("containerd")
        self._start_api_server("http://127.0.0.1:2379", "http://127.0.0.1:2380")
        busybox = write_busybox_image(self.folder / "busybox.tar")
        until(lambda: self.load_image(busybox) or True, pause=0.2, what="containerd")
        for name in ("kubelet", "controller-manager", "scheduler"):
            self.start(name)
        until(self._is_ready, 120, 0.1)

    def _is_ready(self) -> bool:
        self.api.get("/api/v1/namespaces/default/configmaps/kube-root-ca.crt")
        self.api.get("/api/v1/namespaces/default/serviceaccounts/default")
        conditions = self.api.get(NODE_PATH)["status"]["conditions"]
        return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)

    def _write_node_files(self) -> None:
        if int(self.launcher.run("kubelet", "--version").stdout.split(".")[1]) >= 36:
            # Without cgroups, it would crash on each pod that has pod-level resources.
            self.kubelet_config.setdefault("featureGates", {})["InPlacePodLevelResourcesVerticalScaling"] = (
                False
            )
        self.put("var/lib/kubelet/config.yaml", self.kubelet_config)
        (self.folder / "var/lib/static-pods").mkdir()
        self.put("containerd.toml", _CONTAINERD.format(image=BUSYBOX_IMAGE, folder=self.folder))
        self.put("runc", (_HERE / "runc.sh").read_text(), 0o755)
        for plugin in ("bed", "loopback"):
            self.put(f"cni/{plugin}", (_HERE / "cni.sh").read_text(), 0o755)
        self.put("cni/bed.conf", {"cniVersion": "0.3.1", "name": "bed", "type": "bed"})

    def _shut_down(self) -> None:
        super()._shut_down()
        if self._init:  # with process 1, the kernel ends all others, and the mounts go with them
            self._init.communicate()
