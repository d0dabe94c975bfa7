"""Replicas of the webhook outside a pod, behind one URL."""

import select
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from tests.testbed.api import ApiError
from tests.testbed.control_plane import NAMESPACE, ControlPlane
from tests.testbed.exporter import TOPO_UPDATER, Exporter
from tests.testbed.processes import free_port
from tests.testbed.waiting import until

CONFIGURATIONS = [
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/topo-updater-webhook"
    for kind in ("mutating", "validating")
]
AMPLE_TIMEOUT = 20
SECRET = f"/api/v1/namespaces/{NAMESPACE}/secrets/topo-updater-webhook"


class Webhooks:
    """A balancer stands in for the Service: it deals the API server's connections out among the replicas."""

    def __init__(
        self,
        bed: ControlPlane,
        replicas: int = 2,
        kubeconfig: Path | None = None,
        has_balancer: bool = True,
        patience: float = 60,
        program: Path = TOPO_UPDATER,
        flags: Sequence[str] = (),
        first_program: Path | None = None,
    ) -> None:
        """Without the balancer, whose delay would spoil a timing, the first replica gets every request.

        `first_program` is another build, which each replica runs until it is started again.
        """
        self._bed = bed
        self._stack = ExitStack()
        self._has_balancer = has_balancer
        self._patience = patience
        self._https_ports = [free_port() for _ in range(replicas)]
        self._unready_ports = set()
        self.port = free_port() if has_balancer else self._https_ports[0]
        self.replicas = []
        for https_port in self._https_ports:
            port = free_port()
            command = [
                *(program, "webhook", f"--kubeconfig={kubeconfig or bed.admin_kubeconfig}"),
                *(f"--url=https://127.0.0.1:{self.port}", f"--https-port={https_port}"),
                *(f"--port={port}", "--bind-address=127.0.0.1", *flags),
            ]
            self.replicas.append(Exporter(bed.launcher, command, port=port, first_program=first_program))

    def __enter__(self) -> Self:
        if self._has_balancer:
            listener = self._bed.launcher.call(lambda: socket.create_server(("127.0.0.1", self.port)))
            self._stack.enter_context(listener)
            self._stack.callback(listener.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=self._accept, args=[listener], daemon=True).start()
        for replica in self.replicas:
            self._stack.enter_context(replica)
        for replica in self.replicas:
            until(replica.is_ready, self._patience, what="the webhook")
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)
        for path in CONFIGURATIONS:
            self._bed.api.delete(path)

    def replace(self, replica: Exporter) -> None:
        """As in a rollout, where the Service sends the new pod nothing until that is ready."""
        https_port = self._https_ports[self.replicas.index(replica)]
        self._unready_ports.add(https_port)
        replica.terminate()
        replica.start()
        until(replica.is_ready, self._patience, what="the new replica")
        self._unready_ports.remove(https_port)

    def give_time(self) -> None:
        """Until a replica restarts, the API server waits even for the answers of a loaded machine."""
        for path in CONFIGURATIONS:
            fields = (
                f"/webhooks/{at}/timeoutSeconds" for at in range(len(self._bed.api.get(path)["webhooks"]))
            )
            patch = [{"op": "replace", "path": field, "value": AMPLE_TIMEOUT} for field in fields]
            self._bed.api.call("PATCH", path, patch)

    def path(self, public_path: str) -> str:
        """What the API server calls in the place of that path."""
        return next(path for path in called_paths(self._bed) if path.startswith(public_path))

    def metric(self, sample: str) -> float:
        """The sum over the replicas."""
        return sum(replica.metric(f"topo_updater_webhook_{sample}") for replica in self.replicas)

    def bindings(self, result: str) -> float:
        return self.metric(f'bindings_total{{result="{result}"}}')

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            for turn in count():
                client, _ = listener.accept()
                first = turn % len(self._https_ports)
                ports = self._https_ports[first:] + self._https_ports[:first]
                threading.Thread(target=self._relay, args=[client, ports], daemon=True).start()

    def _relay(self, client: socket.socket, ports: list[int]) -> None:
        with client, suppress(OSError, RuntimeError):
            for port in ports:
                if port in self._unready_ports:
                    continue
                with (
                    suppress(ConnectionRefusedError),
                    self._bed.launcher.connect(("127.0.0.1", port)) as replica,
                ):
                    return _copy_both_ways(client, replica)
        return None


def called_paths(bed: ControlPlane) -> list[str]:
    """The paths for new pods, for bindings and for evictions, as the configurations have them."""
    clients = (
        webhook["clientConfig"] for path in CONFIGURATIONS for webhook in bed.api.get(path)["webhooks"]
    )
    return [
        urlsplit(client["url"]).path if "url" in client else client["service"].get("path", "/")
        for client in clients
    ]


def has_secret_paths(bed: ControlPlane) -> bool:
    return all(path.count("/") == 2 for path in called_paths(bed))


@contextmanager
def updates_are_refused(bed: ControlPlane, resource: str, example_path: str) -> Iterator[None]:
    """Nobody can change an object of this kind meanwhile."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": ["UPDATE"]}
    refusal = {"expression": "false", "message": f"{resource} are immutable here", "reason": "Forbidden"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [refusal]}
    binding = {"policyName": "frozen", "validationActions": ["Deny"]}
    named = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "frozen"}}
    bed.apply(
        named | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        named | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )

    def is_refused() -> bool:
        try:
            bed.api.call("PATCH", f"{example_path}?dryRun=All", {"metadata": {"labels": {"a": "b"}}})
        except ApiError:
            return True
        return False

    until(is_refused)
    try:
        yield
    finally:
        bed.kubectl("delete", "validatingadmissionpolicybinding", "frozen")
        until(lambda: not is_refused())


def _copy_both_ways(left: socket.socket, right: socket.socket) -> None:
    for end in (left, right):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while True:
        for source in select.select([left, right], [], [])[0]:
            data = source.recv(1 << 16)
            if not data:
                return
            (right if source is left else left).sendall(data)
