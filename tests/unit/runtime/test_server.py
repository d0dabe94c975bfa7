import select
import socket
from contextlib import ExitStack

import pytest

from topo_updater.parsing.errors import BadInputError
from topo_updater.runtime import server


def test_idle_clients_are_closed_oldest_first_and_do_not_lock_a_probe_out(monkeypatch):
    monkeypatch.setattr(server._Handler, "timeout", None)
    with server.Server("127.0.0.1", 0, {"/readyz": lambda: "why"}) as http, ExitStack() as stack:
        clients = []
        for _ in range(40):
            clients.append(stack.enter_context(socket.create_connection(http.socket.getsockname(), 60)))
            select.select([http], [], [], 60)
            http.handle_request()
        clients[-1].sendall(b"GET /readyz?verbose HTTP/1.0\r\n\r\n")
        answer = clients[-1].makefile("rb").read()
        assert answer.startswith(b"HTTP/1.0 503") and answer.endswith(b"\r\n\r\nwhy\n")
        assert [client.recv(1) for client in clients[:8]] == [b""] * 8
        assert select.select(clients[8:-1], [], [], 0)[0] == []


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BadInputError, match="change --port"):
        server.Server(*taken.getsockname(), {})
