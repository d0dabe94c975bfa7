"""The admission server on loopback, with made-up checks."""

import json
import socket
import ssl
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPSConnection

import pytest

from tests.testbed.waiting import until, until_equal
from topo_updater.runtime import Clock, Value, timings
from topo_updater.runtime.metrics import REGISTRY
from topo_updater.webhook.server import gate
from topo_updater.webhook.server.admission import AdmissionServer
from topo_updater.webhook.tls.certificate import Certificate

CERTIFICATE = Certificate.issue(["127.0.0.1"], time.time(), None)
TRUSTED = ssl.create_default_context(cadata=CERTIFICATE.pem.decode())
PATH = "/pods/secret"
NEVER = 3600


class Served:
    """A review's `work` says what its check does."""

    def __init__(self, stack):
        self._stack = stack
        self.paths = Value(frozenset({PATH}))
        self.has_begun, self.may_end = threading.Event(), threading.Event()
        self.reviews = []
        listener = socket.create_server(("127.0.0.1", 0))
        self.address = listener.getsockname()
        server = AdmissionServer(listener, Value(CERTIFICATE), self.paths, {"/pods": self._read}, Clock())
        server.start()
        stack.callback(server.stop)
        stack.callback(self.may_end.set)

    def _read(self, request):
        self.reviews.append(request["uid"])
        work = {"none": dict, "faulty": lambda: {}["made-up fault"], "slow": self._work_slowly}
        return lambda compute: compute(work[request["work"]])

    def _work_slowly(self):
        self.has_begun.set()
        self.may_end.wait()
        return {}

    def connect(self, source="127.0.0.1"):
        connection = HTTPSConnection(*self.address, context=TRUSTED, timeout=60, source_address=(source, 0))
        self._stack.enter_context(closing(connection)).connect()
        return connection

    def send(self, path=PATH, work="none", size=0, over=None):
        connection = over or self.connect()
        connection.request("POST", path, json.dumps({"request": {"uid": "1", "work": work}}).ljust(size))
        return connection

    def status(self, *arguments, **options):
        response = self.send(*arguments, **options).getresponse()
        response.read()
        return response.status


@pytest.fixture
def served(monkeypatch):
    """No deadline passes unless the test shortens it."""
    monkeypatch.setattr(timings, "STRANGER_WAIT", NEVER)
    monkeypatch.setattr(timings, "HTTP_TIMEOUT", NEVER)
    monkeypatch.setattr(timings, "CONFIGURATION_SPREAD", 0)
    with ExitStack() as stack:
        yield Served(stack)


def counted(name, **labels):
    return REGISTRY.get_sample_value(f"topo_updater_webhook_{name}_total", labels)


def waits_for_its_end(connection):
    with suppress(ConnectionError, ssl.SSLEOFError):
        while connection.recv(4096):
            pass
    return True


def test_an_exception_of_ours_allows_the_request_and_is_logged_without_the_secret(world, served):
    before = counted("errors", cause="internal")
    answer = json.load(served.send(work="faulty").getresponse())
    assert answer["response"] == {"uid": "1", "allowed": True}
    assert counted("errors", cause="internal") == before + 1
    assert [entry["path"] for entry in world.log if entry.get("exc_info")] == ["/pods"]


@pytest.mark.parametrize("path", ["/", "/pods", "/pods/", "/pods/secre", f"{PATH}/more", f"/pods?{PATH}"])
def test_no_other_path_is_read(served, path):
    before = counted("turned_away", reason="not-the-api-server")
    assert served.status(path) == 403
    assert served.reviews == [] and counted("turned_away", reason="not-the-api-server") == before + 1


def test_a_connection_is_believed_only_for_as_long_as_its_path_is(served):
    connection = served.connect()
    assert served.status(f"{PATH}?timeout=2s", over=connection) == 200
    served.paths.set(frozenset())
    assert served.status(over=connection) == 403


@pytest.mark.parametrize("size", [0, 200 << 10])
def test_a_path_that_the_api_server_has_seen_before_us_is_answered(served, monkeypatch, size):
    class SeenLate(frozenset):
        def __contains__(self, path):
            served.paths.value = frozenset({path})
            return False

    monkeypatch.setattr(timings, "CONFIGURATION_SPREAD", NEVER)
    served.paths.value = SeenLate()
    assert served.status("/pods/new", size=size) == 200


@pytest.mark.parametrize(
    "sent", [None, b"", b"POST /po", b"POST /pods HTTP/1.1\r\n", b"x" * 100_000], ids=range(5)
)
def test_a_stranger_has_only_so_much_time(served, monkeypatch, sent):
    monkeypatch.setattr(timings, "STRANGER_WAIT", 0.2)
    with ExitStack() as stack, suppress(ConnectionError, ssl.SSLEOFError):
        connection = stack.enter_context(socket.create_connection(served.address, 60))
        if sent is not None:
            connection = stack.enter_context(TRUSTED.wrap_socket(connection, server_hostname="127.0.0.1"))
            connection.sendall(sent)
        assert waits_for_its_end(connection)


def test_too_many_strangers_push_out_only_those_of_the_busiest_address(served, monkeypatch):
    monkeypatch.setattr(gate, "MAX_STRANGERS", 4)
    believed, unused = served.connect("127.0.0.2"), served.connect()
    assert served.status(over=believed) == 200
    strangers = [served.connect("127.0.0.2") for _ in range(10)]
    assert all(waits_for_its_end(stranger.sock) for stranger in strangers[:7])
    assert [served.status(over=connection) for connection in (believed, unused, None)] == [200] * 3


def test_believed_connections_have_a_limit_too(served, monkeypatch):
    monkeypatch.setattr(gate, "MAX_CONNECTIONS", 1)
    first = served.connect()
    assert [served.status(over=first), served.status()] == [200, 503]
    first.close()
    until_equal(served.status, 200)


def test_a_body_has_only_so_much_time(served, monkeypatch):
    monkeypatch.setattr(timings, "HTTP_TIMEOUT", 0.05)
    connection = served.connect()
    connection.request("POST", PATH, b"{", {"Content-Length": "100"})
    assert connection.getresponse().status == 408
    connection.close()


def test_a_body_of_unknown_length_is_not_read(served):
    connection = served.connect()
    connection.request("POST", PATH, iter([b"{}"]))
    assert connection.getresponse().status == 411


def test_a_huge_review_holds_up_no_smaller_one(served):
    huge = served.send(work="slow", size=1 << 20)
    until(served.has_begun.is_set)
    assert [served.status(), served.status(size=100 << 10)] == [200, 200]
    served.may_end.set()
    assert huge.getresponse().status == 200


def test_only_a_few_huge_reviews_are_kept_at_a_time(served):
    before = counted("turned_away", reason="busy")
    connections = [served.send(work="slow", size=300 << 10) for _ in range(6)]
    until_equal(lambda: counted("turned_away", reason="busy"), before + 2)
    served.may_end.set()
    assert sorted(connection.getresponse().status for connection in connections) == [200] * 4 + [503] * 2
    assert served.status(size=300 << 10) == 200


def test_a_large_review_that_nobody_waits_for_any_more_is_dropped(served, monkeypatch):
    served.send(work="slow", size=1 << 20)
    until(served.has_begun.is_set)
    monkeypatch.setattr(timings, "HTTP_TIMEOUT", 0.05)
    assert served.status(size=1 << 20) in (408, 503)
    assert served.reviews == ["1"]
