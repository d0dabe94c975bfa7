"""The admission server, on loopback, with a check that has a fault."""

import json
import socket
import ssl
import time
from contextlib import closing
from http.client import HTTPSConnection

from topo_updater.runtime import Clock, Value
from topo_updater.runtime.metrics import REGISTRY
from topo_updater.webhook.server import AdmissionServer
from topo_updater.webhook.tls.certificate import Certificate


def internal_errors():
    return REGISTRY.get_sample_value("topo_updater_webhook_errors_total", {"cause": "internal"})


def test_an_exception_of_ours_allows_the_request_and_is_logged_and_counted(world):
    async def faulty_check():
        raise KeyError("made-up fault")

    certificate = Certificate.issue(["127.0.0.1"], time.time(), None)
    listener = socket.create_server(("127.0.0.1", 0))
    server = AdmissionServer(listener, Value(certificate), {"/faulty": lambda request: faulty_check}, Clock())
    trusted = ssl.create_default_context(cadata=certificate.pem.decode())
    before = internal_errors()
    server.start()
    try:
        with closing(HTTPSConnection(*listener.getsockname(), context=trusted)) as connection:
            connection.request("POST", "/faulty", json.dumps({"request": {"uid": "1"}}))
            assert json.load(connection.getresponse())["response"] == {"uid": "1", "allowed": True}
    finally:
        server.stop()
    assert internal_errors() == before + 1
    assert [entry["path"] for entry in world.log if entry.get("exc_info")] == ["/faulty"]
