"""A device plugin for one resource, which stays registered through kubelet's restarts."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import grpc

from topo_updater.findings import Finding, Kind
from topo_updater.kubelet import rpc
from topo_updater.kubelet.plugin_server import PluginServer
from topo_updater.kubelet.plugin_sockets import identity, new_socket
from topo_updater.kubelet.wire import device_plugin_pb2 as wire
from topo_updater.parsing.pacing import Backoff
from topo_updater.parsing.text import printable

_CONNECT_PATIENCE = 2.0
_SETTLE = 0.02
"""kubelet takes the end of a resource's stream for the end of its newest one, so let it see that first."""
_QUIET_FAILURES = 10.0


class DevicePlugin:
    """One thread steers it. `on_change` asks that thread to call `maintain`."""

    def __init__(self, directory: Path, resource: str, on_change: Callable[[], None]) -> None:
        self._kubelet = directory / "kubelet.sock"
        self._resource = resource
        self._on_change = on_change
        self.socket = new_socket(directory, resource)
        self.server = PluginServer(self.socket, self._on_stream)
        self._sockets: tuple[object, object] = (None, None)
        self._backoff = Backoff(0.02, 2)
        self._due_at = 0.0
        self._opened_at = 0.0
        self._failing_since: float | None = None
        self.finding: Finding | None = None

    def maintain(self) -> float | None:
        """Register if need be. Returns the seconds after which to call again unasked."""
        if self.server.is_running and self._sockets != (identity(self.socket), identity(self._kubelet)):
            self.disconnect()
        if self.server.has_stream:
            self._failing_since = self.finding = None
            return None
        if identity(self._kubelet) != self._sockets[1]:  # a new kubelet: no need to sit out a back-off
            self._sockets, self._due_at = (None, identity(self._kubelet)), 0
            self._backoff.reset()
        if (wait := self._due_at - time.monotonic()) > 0:
            return wait
        try:
            self._register()
        except (grpc.RpcError, RuntimeError, OSError) as error:
            self._note_failure(error.details() if isinstance(error, grpc.RpcError) else error)
            self._due_at = time.monotonic() + self._backoff.next_delay()
        return max(0, self._due_at - time.monotonic())

    def disconnect(self) -> None:
        """The socket goes last, since that is a successor's sign to register."""
        if self.server.has_stream:
            self.server.end_streams()
            time.sleep(_SETTLE)
            self._due_at = 0
        self.server.stop()
        with suppress(OSError):
            self.socket.unlink()

    def _register(self) -> None:
        kubelet = identity(self._kubelet)
        if kubelet is None or not os.access(self.socket.parent, os.W_OK):
            raise OSError("the directory is not writable" if kubelet else "kubelet.sock is not there")
        if not self.server.is_running:
            self.server.start()
            self._sockets = identity(self.socket), kubelet
        self._due_at = time.monotonic() + _CONNECT_PATIENCE
        request = wire.RegisterRequest(
            version="v1beta1", endpoint=self.socket.name, resource_name=self._resource
        )
        rpc.call(
            self._kubelet, "/v1beta1.Registration/Register", request.SerializeToString(), _CONNECT_PATIENCE
        )

    def _note_failure(self, cause: object) -> None:
        self._failing_since = self._failing_since or time.monotonic()
        folder = printable(self.socket.parent)
        if time.monotonic() - self._failing_since > _QUIET_FAILURES:  # a kubelet restart is no fault
            self.finding = Finding(
                Kind.MOCK_UNREGISTERED,
                self._resource,
                f"cannot register {self._resource} in {folder}: {printable(cause, 200)}",
                "Mount kubelet's device-plugins directory, writable, at --device-plugins-dir",
            )

    def _on_stream(self, opened: bool) -> None:
        now = time.monotonic()
        if opened:
            self._opened_at = now
        else:
            if now - self._opened_at > 1:
                self._backoff.reset()
            self._due_at = now + self._backoff.next_delay()
        self._on_change()
