"""/healthz, /readyz and /metrics. The main loop accepts connections, so an idle server never wakes."""

import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import quoted

_MOST_CONNECTIONS = 32

Page = Callable[[], tuple[int, bytes]]


def probe_page(problem: Callable[[], str | None]) -> Page:
    def page() -> tuple[int, bytes]:
        reason = problem()
        return (503, f"{reason}\n".encode()) if reason else (200, b"ok\n")

    return page


class _Handler(BaseHTTPRequestHandler):
    timeout = 5
    server: Any

    def do_HEAD(self) -> bytes:
        page = self.server.pages.get(self.path.partition("?")[0])
        status, body = page() if page else (404, b"try /healthz, /readyz or /metrics\n")
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self) -> None:
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_: Any) -> None:
        """Probes would fill the log."""


class Endpoints:
    def __init__(self, address: str, port: int, pages: Mapping[str, Page]) -> None:
        self.pages = pages
        self._open: list[socket.socket] = []
        self._lock = threading.Lock()
        both = not address and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
        try:
            self._listener = socket.create_server((address, port), family=family, dualstack_ipv6=both)
        except (OSError, TypeError) as error:
            cause = getattr(error, "strerror", error)
            raise BadInputError(
                f"cannot listen on {quoted(f'{address}:{port}')}: {cause}; change --port or --bind-address"
            ) from None
        self._listener.setblocking(False)

    def fileno(self) -> int:
        return self._listener.fileno()

    def accept(self) -> None:
        with suppress(OSError):
            connection, peer = self._listener.accept()
            with self._lock:
                self._open.append(connection)
                if len(self._open) > _MOST_CONNECTIONS:  # idle clients must not lock the probes out
                    with suppress(OSError):
                        self._open.pop(0).shutdown(socket.SHUT_RDWR)
            threading.Thread(target=self._serve, args=(connection, peer), name="http", daemon=True).start()

    def _serve(self, connection: socket.socket, peer: Any) -> None:
        try:
            with suppress(OSError):
                _Handler(connection, peer, self)  # type: ignore[arg-type]
        finally:
            with self._lock, suppress(ValueError):
                self._open.remove(connection)
            connection.close()
