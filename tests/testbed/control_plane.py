"""Real etcd and kube-apiserver on loopback. Any user can run them."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import yaml

from tests.testbed import toolchain
from tests.testbed.api import NODE, NRTS, Api, Json, Recorder
from tests.testbed.processes import Launcher, free_port, plain_environment
from tests.testbed.waiting import until

NAMESPACE = ACCOUNT = "topo-updater"
MANIFESTS = toolchain.REPO / "manifests"


class ControlPlane:
    def __init__(self, version: str = toolchain.DEFAULT_VERSION, feature_gates: str = "") -> None:
        """The programs in the folder KUBERNETES_BIN take the place of those of the default version."""
        path = f"{toolchain.kubernetes(version)}:{toolchain.SYSTEM_PATH}"
        if version == toolchain.DEFAULT_VERSION and (own := os.environ.get("KUBERNETES_BIN")):
            path = f"{Path(own).resolve(strict=True)}:{path}"
        self.gate_flags = [f"--feature-gates={feature_gates}"] if feature_gates else []
        self.api_server_flags: list[str] = []
        self.folder = Path(tempfile.mkdtemp(prefix="bed-", dir="/tmp"))  # short, for the sockets' sake
        self.admin_kubeconfig = self.folder / "admin.kubeconfig"
        # GOGC trades memory for CPU in Kubernetes' programs. The tests are short of CPU.
        environment = {"PATH": path, "HOME": str(self.folder), "GOGC": "400"}
        self.launcher = Launcher(plain_environment() | environment)
        self.address = ("127.0.0.1", free_port())
        self.commands: dict[str, list[str]] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.tokens = {name: os.urandom(16).hex() for name in ("admin", "kubelet")}

    def __enter__(self) -> Self:
        try:
            self._boot()
        except BaseException as error:
            for log in sorted(self.folder.glob("*.log")):
                error.add_note(f"--- {log.name}\n{log.read_text()[-1500:]}")
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._shut_down()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, name: str) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = self.launcher.popen(self.commands[name], stdout=log, stderr=log)
        if name == "apiserver":
            until(lambda: self.api.get("/readyz"), 120, 0.1, "the API server")

    def stop(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def restart(self, name: str) -> None:
        self.stop(name)
        self.start(name)

    def back_up_etcd(self) -> None:
        with self._stopped():
            shutil.copytree(self.folder / "etcd", self.folder / "backup")

    def restore_etcd(self) -> None:
        """Takes the cluster back to the backup, with the revision that it had then."""
        with self._stopped():
            shutil.rmtree(self.folder / "etcd")
            (self.folder / "backup").rename(self.folder / "etcd")

    @contextmanager
    def _stopped(self) -> Iterator[None]:
        for name in ("apiserver", "etcd"):
            self.stop(name)
        yield
        for name in ("etcd", "apiserver"):
            self.start(name)

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        return self.launcher.run(
            "kubectl", f"--kubeconfig={self.admin_kubeconfig}", *arguments, stdin=stdin
        ).stdout

    def apply(self, *objects: Json) -> None:
        self.kubectl(
            "apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def install_crd(self) -> None:
        self.kubectl("apply", "-k", MANIFESTS / "crd")
        until(lambda: Recorder(self.api, NRTS), what="the CRD").close()

    def install_rbac(self, variant: str = "default") -> None:
        """The shipped account and roles, for a daemon that runs outside a pod."""
        shipped = yaml.safe_load_all((MANIFESTS / variant / "topo-updater.yaml").read_text())
        self.apply(
            *(one for one in shipped if one["kind"].endswith(("Namespace", "Account", "Role", "RoleBinding")))
        )

    def token(self, account: str = ACCOUNT, bound_to: Json | None = None) -> str:
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
        spec = {"expirationSeconds": 86400, "boundObjectRef": bound_to}
        return self.api.call("POST", path, {"spec": spec})["status"]["token"]

    def kubeconfig(self, name: str, token: str, server: str = "") -> Path:
        cluster = {"server": server or "https://{}:{}".format(*self.address)}
        return self.put(
            f"{name}.kubeconfig",
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "bed",
                "clusters": [
                    {"name": "bed", "cluster": cluster | {"certificate-authority": f"{self.folder}/tls.crt"}}
                ],
                "users": [{"name": name, "user": {"token": token}}],
                "contexts": [{"name": "bed", "context": {"cluster": "bed", "user": name}}],
            },
        )

    def put(self, name: str, content: Any, mode: int = 0o600) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        path.chmod(mode)
        return path

    def _boot(self) -> None:
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start_api_server(client, peer, "--bind-address=127.0.0.1", "--endpoint-reconciler-type=none")
        until(lambda: self.api.get("/api/v1/namespaces/default"))
        self.api.call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})

    def _start_api_server(self, etcd_client: str, etcd_peer: str, *flags: str, alias: str = "") -> None:
        """`alias` is a second IP address for its certificate."""
        names = ",".join(f"IP:{one}" for one in (self.address[0], alias) if one)
        key, certificate = self.folder / "tls.key", self.folder / "tls.crt"
        self.launcher.run(
            *"openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=bed".split(),  # noqa: SIM905
            *("-keyout", key, "-out", certificate, "-addext", f"subjectAltName={names}"),
        )
        users = {"admin": "admin,admin,system:masters", "kubelet": f"system:node:{NODE},kubelet,system:nodes"}
        tokens = self.put(
            "tokens.csv", "".join(f"{self.tokens[name]},{user}\n" for name, user in users.items())
        )
        for name, token in self.tokens.items():
            self.kubeconfig(name, token)
        self.api = Api(self.launcher, self.address, certificate, self.tokens["admin"])
        self.commands["etcd"] = [
            *(
                "etcd",
                f"--data-dir={self.folder}/etcd",
                "--unsafe-no-fsync",
                "--logger=zap",
                "--log-level=warn",
            ),
            *(f"--listen-client-urls={etcd_client}", f"--advertise-client-urls={etcd_client}"),
            f"--listen-peer-urls={etcd_peer}",
        ]
        self.commands["apiserver"] = [
            *("kube-apiserver", f"--etcd-servers={etcd_client}", f"--secure-port={self.address[1]}"),
            *(
                f"--tls-cert-file={certificate}",
                f"--tls-private-key-file={key}",
                f"--token-auth-file={tokens}",
            ),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            "--service-account-issuer=https://kubernetes.default.svc",
            *("--service-cluster-ip-range=10.96.0.0/24", "--advertise-address=10.99.0.1"),
            *self.api_server_flags,
            *("--authorization-mode=Node,RBAC", "--allow-privileged", *self.gate_flags, *flags),
        ]
        self.start("etcd")
        self.start("apiserver")

    def _shut_down(self) -> None:
        self.launcher.close()
