"""Accepts connections, and lets through those whose first request has a path that we believe.

Anyone in the cluster may reach the port. Until a client has shown such a path it is a stranger, and gets
no further than this module: the HTTP library never sees it, so it has no headers or body to keep.
"""

import asyncio
import asyncio.sslproto
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from topo_updater.runtime import timings
from topo_updater.webhook import metrics

MAX_STRANGERS = 512
MAX_CONNECTIONS = 1024
"""The limit for believed connections. The API server needs one for each review that we hold."""
REFUSAL = "only the API server may call this webhook\n"
_MAX_STRANGER_BYTES = 64 << 10
_TLS_READ_BYTES = 32 << 10
_BACKLOG = 1024


class _FirstBytes(asyncio.Protocol):
    """Keeps what a stranger sends, up to a limit."""

    def __init__(self) -> None:
        self.received = bytearray()
        self.has_line = asyncio.Event()
        """It is also set when no line can come any more."""
        self.is_closed = asyncio.Event()
        self.transport: asyncio.Transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]
        # While reading is paused, the TLS layer would go on taking bytes, up to 256 KiB.
        transport.set_read_buffer_limits(_TLS_READ_BYTES)  # type: ignore[attr-defined]

    def data_received(self, data: bytes) -> None:
        self.received += data
        if b"\n" in data:
            self.has_line.set()
        if len(self.received) > _MAX_STRANGER_BYTES and not self.transport.is_closing():
            self.has_line.set()
            self.transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self.has_line.set()
        self.is_closed.set()

    @property
    def path(self) -> str:
        """The path of the first request, or an empty string if that is no POST."""
        words = self.received[:256].decode("latin-1").split(" ")
        return words[1].partition("?")[0] if len(words) > 2 and words[0] == "POST" else ""


class Gate:
    """The gate lives on the server's event loop."""

    def __init__(
        self, tls: ssl.SSLContext, believes: Callable[[str], Awaitable[bool]], http: web.Server
    ) -> None:
        self._tls = tls
        self._believes = believes
        self._http = http
        self._strangers: dict[str, list[asyncio.Task[None]]] = {}
        """The tasks that examine the strangers of each address, the oldest first."""
        # asyncio gives each TLS connection a buffer of 256 KiB, and has no parameter for that.
        asyncio.sslproto.SSLProtocol.max_size = _TLS_READ_BYTES

    async def serve(self, listener: socket.socket) -> None:
        """Runs until it is cancelled, and then closes the listener and the strangers' connections."""
        listener.setblocking(False)
        listener.listen(_BACKLOG)
        try:
            while True:
                await self._accept(listener)
                await asyncio.sleep(0)  # a flood of connections must leave turns to the reviews
        finally:
            listener.close()
            for tasks in self._strangers.values():
                for task in tasks:
                    task.cancel()

    async def _accept(self, listener: socket.socket) -> None:
        try:
            connection, (address, *_) = await asyncio.get_running_loop().sock_accept(listener)
        except OSError:
            await asyncio.sleep(timings.ACCEPT_PAUSE)
            return
        if sum(map(len, self._strangers.values())) >= MAX_STRANGERS:
            self._drop_a_stranger()
        task = asyncio.create_task(self._examine(connection))
        self._strangers.setdefault(address, []).append(task)
        task.add_done_callback(lambda _: self._forget(address, task))

    def _drop_a_stranger(self) -> None:
        """The newcomer may be the API server, so it is the busiest address that loses its oldest."""
        address = max(self._strangers, key=lambda address: len(self._strangers[address]))
        oldest = self._strangers[address][0]
        self._forget(address, oldest)
        oldest.cancel()
        metrics.TURNED_AWAY.labels("too-many-strangers").inc()

    def _forget(self, address: str, task: asyncio.Task[None]) -> None:
        with suppress(KeyError, ValueError):
            self._strangers[address].remove(task)
            if not self._strangers[address]:
                del self._strangers[address]

    async def _examine(self, connection: socket.socket) -> None:
        """Hands the connection to the HTTP library, or closes it."""
        loop = asyncio.get_running_loop()
        first = _FirstBytes()
        with suppress(OSError):  # a failed handshake and the timeout are both of that class
            async with asyncio.timeout(timings.STRANGER_WAIT):
                transport, _ = await loop.connect_accepted_socket(lambda: first, connection, ssl=self._tls)
                try:
                    if not await self._lets_through(first):
                        # To close now, with its request half read, could cost the client our answer.
                        await first.is_closed.wait()
                        return
                except asyncio.CancelledError:
                    transport.abort()
                    raise
                self._hand_over(first)

    async def _lets_through(self, first: _FirstBytes) -> bool:
        """Tells the client if it does not."""
        await first.has_line.wait()
        if not (first.path and await self._believes(first.path)):
            if first.path:
                metrics.TURNED_AWAY.labels("not-the-api-server").inc()
            _refuse(first, "403 Forbidden", REFUSAL)
        elif len(self._http.connections) >= MAX_CONNECTIONS:
            metrics.TURNED_AWAY.labels("busy").inc()
            _refuse(first, "503 Service Unavailable", "the webhook has too many connections\n")
        else:
            return not first.is_closed.is_set()
        return False

    def _hand_over(self, first: _FirstBytes) -> None:
        handler = self._http()
        first.transport.set_protocol(handler)
        first.transport.resume_reading()
        handler.connection_made(first.transport)
        handler.data_received(bytes(first.received))


def _refuse(first: _FirstBytes, status: str, text: str) -> None:
    if not first.is_closed.is_set():
        head = f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(text)}\r\n\r\n"
        first.transport.write((head + text).encode())
