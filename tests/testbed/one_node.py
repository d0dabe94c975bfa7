"""What every cluster with one real kubelet has, whether its node is a set of namespaces or a guest."""

from abc import ABC, abstractmethod
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from tests.testbed import toolchain
from tests.testbed.api import NODE_PATH, PODS, Json
from tests.testbed.archives import BUSYBOX_IMAGE
from tests.testbed.control_plane import ControlPlane
from tests.testbed.isolate import NODE_IP
from tests.testbed.waiting import until, until_equal

_CONTROLLERS = (
    "serviceaccount,root-ca-cert-publisher,daemonset,garbagecollector,namespace,nodelifecycle,"
    "resourceclaim-controller,deployment,replicaset,job,endpoint,endpointslice,disruption"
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
  options = {{ BinaryName = "{runc}" }}
"""


class OneNodeCluster(ControlPlane, ABC):
    """A control plane with its controllers and scheduler, and a node with kubelet and containerd."""

    patience = 60
    """The seconds that the node may take for one step, such as the start of a pod."""

    def __init__(self, version: str = toolchain.DEFAULT_VERSION, feature_gates: str = "") -> None:
        programs = {"containerd": "containerd", "runc": "runc", "iproute2": "ip"}
        folders = [str(toolchain.debian(package, program)) for package, program in programs.items()]
        super().__init__(version, feature_gates)
        # There is no kube-proxy, so the API server must reach a webhook's pods without their Service's IP.
        self.api_server_flags.append("--enable-aggregator-routing")
        self.launcher.environment["PATH"] += ":" + ":".join(folders)
        self.kubelet_config: dict[str, Any] = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cpuManagerPolicy": "static",
            "memoryManagerPolicy": "Static",
            "topologyManagerPolicy": "single-numa-node",
            "evictionHard": {"memory.available": "100Mi"},
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "makeIPTablesUtilChains": False,
            "volumePluginDir": "/var/lib/volume-plugins",
            "resolvConf": "",
            "staticPodPath": "/var/lib/static-pods",
            "imageGCHighThresholdPercent": 100,
        }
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

    @abstractmethod
    def on_node(self, *command: str | Path, stdin: str = "", check: bool = True) -> CompletedProcess[str]:
        """Runs a command as root on the node."""

    def verdict(self, pod: Json) -> str:
        """Binds the pod. Returns "admitted", or kubelet's reason for refusing it."""
        name = self.api.call("POST", PODS, pod)["metadata"]["name"]

        def decided() -> Json:
            # A start time is no sign: a kubelet that has just started gives one to a refused pod first.
            seen: Json = self.api.get(f"{PODS}/{name}")["status"]
            return seen if seen["phase"] == "Failed" or seen.get("containerStatuses") else {}

        status = until(decided, self.patience)
        return status["reason"] if status["phase"] == "Failed" and "reason" in status else "admitted"

    def run_pod(self, pod: Json, phase: str = "Running") -> None:
        name = pod["metadata"]["name"]
        if (verdict := self.verdict(pod)) != "admitted":
            raise AssertionError(f"kubelet refused {name}: {verdict}")
        try:
            until(lambda: self.phase(name) == phase, self.patience, 0.05, f"pod {name} to be {phase}")
        except TimeoutError as error:
            error.add_note(self.kubectl("describe", "pod", name))
            raise

    def phase(self, name: str) -> str:
        return str(self.api.get(f"{PODS}/{name}")["status"]["phase"])

    def remove_pod(self, name: str) -> None:
        self.remove_pods(name)

    def remove_pods(self, *names: str) -> None:
        """Without names, all."""
        for path in [f"{PODS}/{name}" for name in names] or [PODS]:
            self.api.delete(path)

        def left() -> list[str]:
            there = (one["metadata"]["name"] for one in self.api.get(PODS)["items"])
            return [name for name in there if name in names or not names]

        until_equal(left, [], 2 * self.patience)

    def _configure_node(self, runc: str | Path) -> None:
        self.put("var/lib/kubelet/config.yaml", self.kubelet_config)
        (self.folder / "var/lib/static-pods").mkdir()
        self.put("containerd.toml", _CONTAINERD.format(image=BUSYBOX_IMAGE, folder=self.folder, runc=runc))
        for plugin in ("bed", "loopback"):
            self.put(f"cni/{plugin}", Path(__file__).with_name("cni.sh").read_text(), 0o755)
        self.put("cni/bed.conf", {"cniVersion": "0.3.1", "name": "bed", "type": "bed"})

    def _start_node(self) -> None:
        """The API server and containerd must be running."""
        for name in ("kubelet", "controller-manager", "scheduler"):
            self.start(name)
        until(self._is_ready, 2 * self.patience, 0.1)

    def _is_ready(self) -> bool:
        self.api.get("/api/v1/namespaces/default/configmaps/kube-root-ca.crt")
        self.api.get("/api/v1/namespaces/default/serviceaccounts/default")
        conditions = self.api.get(NODE_PATH)["status"]["conditions"]
        return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)
