"""The gRPC side of a device plugin.

All servers share one asyncio thread. A threaded gRPC server wakes five times a second, which costs 30 ms of
CPU a minute for each resource; this one sleeps.
"""

import asyncio
import functools
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from pathlib import Path
from typing import Any

import grpc

from topo_updater.kubelet import rpc
from topo_updater.kubelet.wire import device_plugin_pb2 as wire

_DEADLINE = 5


def encode_devices(devices: Iterable[tuple[str, int | None]], *, healthy: bool) -> bytes:
    message, health = bytearray(), "Healthy" if healthy else "Unhealthy"
    for device_id, zone in devices:  # one at a time, since a parsed list takes ten times its wire size
        topology = None if zone is None else wire.TopologyInfo(nodes=[wire.NUMANode(ID=zone)])
        device = wire.Device(ID=device_id, health=health, topology=topology)
        message += wire.ListAndWatchResponse(devices=[device]).SerializeToString()
    return bytes(message)


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="device plugins", daemon=True).start()
    return loop


def _run(work: Coroutine[Any, Any, None]) -> None:
    asyncio.run_coroutine_threadsafe(work, _loop()).result(_DEADLINE)


class PluginServer:
    """`on_stream` is called on the server's thread when kubelet opens a stream or ends one."""

    def __init__(self, socket: Path, on_stream: Callable[[bool], None]) -> None:
        self._socket = socket
        self._on_stream = on_stream
        self._server: grpc.aio.Server | None = None
        self._streams: set[asyncio.Queue[bytes | None]] = set()
        self._message = b""
        self.device_specs: Iterable[Mapping[str, str]] = ()
        self.sent_at = 0.0

    @property
    def is_running(self) -> bool:
        return self._server is not None

    @property
    def has_stream(self) -> bool:
        return bool(self._streams)

    def start(self) -> None:
        """Raises RuntimeError if the socket cannot be made."""
        _run(self._start())

    def send(self, message: bytes) -> None:
        """To each open stream, and first to each later one."""
        _run(self._send(message))

    def end_streams(self) -> None:
        _run(self._end_streams())

    def stop(self) -> None:
        server, self._server = self._server, None
        if server:
            _run(server.stop(None))

    async def _start(self) -> None:
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(self._options),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
            "Allocate": grpc.unary_unary_rpc_method_handler(self._allocate),
        }
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)]
        )
        server.add_insecure_port(rpc.address(self._socket))
        await server.start()
        self._server = server

    async def _send(self, message: bytes) -> None:
        self._message, self.sent_at = message, time.monotonic()
        for stream in self._streams:
            stream.put_nowait(message)

    async def _end_streams(self) -> None:
        while self._streams:
            self._streams.pop().put_nowait(None)

    async def _options(self, *_: object) -> bytes:
        return b""

    async def _list_and_watch(self, _request: bytes, context: Any) -> None:
        stream: asyncio.Queue[bytes | None] = asyncio.Queue()
        message: bytes | None = self._message
        self.sent_at = time.monotonic()
        self._streams.add(stream)
        self._on_stream(True)
        try:
            while message is not None:
                await context.write(message)
                message = await stream.get()
        finally:
            if stream in self._streams:
                self._streams.remove(stream)
                self._on_stream(False)

    async def _allocate(self, request: bytes, _context: object) -> bytes:
        given = wire.ContainerAllocateResponse(
            devices=[wire.DeviceSpec(**grant) for grant in self.device_specs]
        )
        containers = wire.AllocateRequest.FromString(request).container_requests
        return wire.AllocateResponse(container_responses=[given] * len(containers)).SerializeToString()
