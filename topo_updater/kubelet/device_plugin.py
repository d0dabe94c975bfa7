"""A device plugin for one resource, which stays registered through kubelet's restarts."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc

from topo_updater.base.findings import Finding, Kind
from topo_updater.base.pacing import Backoff
from topo_updater.base.text import printable
from topo_updater.kubelet import rpc
from topo_updater.kubelet.plugin_sockets import identity, new_socket
from topo_updater.kubelet.wire import device_plugin_pb2 as wire

_CONNECT_PATIENCE = 2.0
_SETTLE = 0.02
"""kubelet takes the end of a resource's stream for the end of its newest one, so let it see that first."""
_QUIET_FAILURES = 10.0

_Stream = queue.SimpleQueue[bytes | None]


def encode_devices(devices: Iterable[tuple[str, int | None]], *, healthy: bool) -> bytes:
    message = bytearray()
    for device_id, zone in devices:  # one at a time, since a parsed list takes ten times its wire size
        topology = None if zone is None else wire.DeviceList.Zones(nodes=[wire.DeviceList.Zone(ID=zone)])
        device = wire.DeviceList.Device(
            ID=device_id, health="Healthy" if healthy else "Unhealthy", topology=topology
        )
        message += wire.DeviceList(devices=[device]).SerializeToString()
    return bytes(message)


class DevicePlugin:
    """One thread steers it. `on_change` asks that thread to call `maintain`."""

    def __init__(self, directory: Path, resource: str, on_change: Callable[[], None]) -> None:
        self._kubelet = directory / "kubelet.sock"
        self._resource = resource
        self._on_change = on_change
        self.socket = new_socket(directory, resource)
        self.grants: Iterable[Mapping[str, str]] = ()
        self._lock = threading.Lock()
        self._message = b""
        self._streams: set[_Stream] = set()
        self._server: grpc.Server | None = None
        self._sockets: tuple[object, object] = (None, None)
        self._backoff = Backoff(0.02, 2)
        self._due_at = 0.0
        self._opened_at = 0.0
        self._failing_since: float | None = None
        self.changed_at = 0.0
        """When kubelet last got a list."""
        self.finding: Finding | None = None

    @property
    def is_connected(self) -> bool:
        return bool(self._streams)

    def send(self, message: bytes) -> None:
        with self._lock:
            self._message, self.changed_at = message, time.monotonic()
            for stream in self._streams:
                stream.put(message)

    def maintain(self) -> float | None:
        """Register if need be. Returns the seconds after which to call again unasked."""
        if self._server and self._sockets != (identity(self.socket), identity(self._kubelet)):
            self.disconnect()
            self._backoff.reset()
            self._due_at = 0
        if self.is_connected:
            self._failing_since = self.finding = None
            return None
        if (wait := self._due_at - time.monotonic()) > 0:
            return wait
        try:
            self._register()
        except (grpc.RpcError, RuntimeError, OSError) as error:
            self._note_failure(error.details() if isinstance(error, grpc.RpcError) else error)
            self.disconnect()
            self._due_at = time.monotonic() + self._backoff.next_delay()
        return max(0, self._due_at - time.monotonic())

    def disconnect(self) -> None:
        """The socket goes last, since that is a successor's sign to register."""
        with self._lock:
            streams, self._streams = self._streams, set()
        for stream in streams:
            stream.put(None)
        if streams:
            time.sleep(_SETTLE)
        if self._server:
            self._server.stop(0).wait(1)
            with suppress(OSError):
                self.socket.unlink()
        self._server = None

    def _register(self) -> None:
        kubelet = identity(self._kubelet)
        if kubelet is None or not os.access(self.socket.parent, os.W_OK):
            raise OSError("the directory is not writable" if kubelet else "kubelet.sock is not there")
        if not self._server:
            methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
                "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
                "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
                "Allocate": grpc.unary_unary_rpc_method_handler(self._allocate),
            }
            handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
            server = grpc.server(ThreadPoolExecutor(8, "plugin"), [handler])
            server.add_insecure_port(rpc.address(self.socket))
            server.start()
            self._server, self._sockets = server, (identity(self.socket), kubelet)
        self._due_at = time.monotonic() + _CONNECT_PATIENCE
        request = wire.Announcement(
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

    def _list_and_watch(self, _request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        stream: _Stream = queue.SimpleQueue()
        with self._lock:
            stream.put(self._message)
            self._streams.add(stream)
            self._opened_at = self.changed_at = time.monotonic()
        if not context.add_callback(lambda: self._on_end(stream)):
            self._on_end(stream)
        self._on_change()
        return iter(stream.get, None)

    def _on_end(self, stream: _Stream) -> None:
        stream.put(None)
        with self._lock:
            if stream not in self._streams:
                return
            self._streams.remove(stream)
            if time.monotonic() - self._opened_at > 1:
                self._backoff.reset()
            self._due_at = time.monotonic() + self._backoff.next_delay()
        self._on_change()

    def _allocate(self, request: bytes, _context: grpc.ServicerContext) -> bytes:
        given = wire.Grants.Container(devices=[wire.Grants.HostDevice(**grant) for grant in self.grants])
        containers = wire.Allocation.FromString(request).container_requests
        return wire.Grants(container_responses=[given] * len(containers)).SerializeToString()
