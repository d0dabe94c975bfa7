"""Reads a review from an HTTP request, and answers it."""

import asyncio
import ctypes
import json
import os
import socket
import ssl
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import structlog
from aiohttp import web

from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable
from topo_updater.runtime import Clock, Value, timings
from topo_updater.runtime.event_loop import EventLoop
from topo_updater.runtime.loop import start_thread
from topo_updater.webhook import metrics
from topo_updater.webhook.checks.reviews import Check, Reader
from topo_updater.webhook.server.gate import REFUSAL, Gate
from topo_updater.webhook.server.lanes import Lane, Lanes
from topo_updater.webhook.tls.certificate import Certificate
from topo_updater.webhook.tls.paths import public_part

log = structlog.get_logger()
_API_CALLS_AT_ONCE = 32
_MAX_HEADERS = 32


class AdmissionServer:
    """The server has a thread of its own, and gives no handshake until there is a certificate."""

    def __init__(
        self,
        listener: socket.socket,
        certificate: Value[Certificate | None],
        believed_paths: Value[frozenset[str]],
        readers: Mapping[str, Reader],
        clock: Clock,
    ) -> None:
        """`readers` has the public part of each path that may be believed."""
        self._listener = listener
        self._tls = Value.derived(certificate, lambda: _tls_context(certificate.value))
        self._believed_paths = believed_paths
        self._readers = readers
        self._lanes = Lanes()
        self._loop = EventLoop(clock)
        self._loop.set_default_executor(ThreadPoolExecutor(_API_CALLS_AT_ONCE))
        self.is_draining = False
        """Once it is set, each answer closes its connection, so the API server turns to another replica."""

    def start(self) -> None:
        """Returns once it listens."""
        start_thread("admission server", self._loop.run_forever)
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()

    def stop(self) -> None:
        """Stops listening, and answers the requests that it holds."""
        self._loop.call_soon_threadsafe(self._accepting.cancel)
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    def why_not_alive(self) -> str | None:
        """The server's part of /healthz. Any other thread may call it."""
        try:
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop).result(timings.HTTP_TIMEOUT)
        except TimeoutError:
            return "the admission server is stuck"
        return None

    async def _listen(self) -> None:
        def use_current_certificate(connection: ssl.SSLObject, *_: object) -> None:
            connection.context = self._tls.value

        handshake = _tls_context(None)
        handshake.sni_callback = use_current_certificate
        http = web.Server(
            self._answer,
            access_log=None,
            auto_decompress=False,
            max_headers=_MAX_HEADERS,
            keepalive_timeout=timings.IDLE_CONNECTION,
        )
        self._runner = web.ServerRunner(http, shutdown_timeout=timings.WEBHOOK_SHUTDOWN)
        await self._runner.setup()
        self._accepting = asyncio.create_task(Gate(handshake, self._believes, http).serve(self._listener))

    async def _believes(self, path: str) -> bool:
        """The API server may see a changed configuration a moment before we do, so a no takes a while."""
        deadline = self._loop.time() + timings.CONFIGURATION_SPREAD
        # A set compares salted hashes first, so the time that it takes gives no character away.
        while path not in self._believed_paths.value:
            if self._loop.time() >= deadline:
                return False
            await asyncio.sleep(timings.NEW_PATH_POLL)
        return True

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        """The API server takes any status but 200 as a failure, and so goes on without us."""
        # The gate has seen only the connection's first request, whose path may be out of use by now.
        if not await self._believes(request.path):
            metrics.TURNED_AWAY.labels("not-the-api-server").inc()
            answer = web.Response(status=403, text=REFUSAL)
            answer.force_close()
            return answer
        if request.content_length is None:
            raise web.HTTPLengthRequired(text="send the header Content-Length\n")
        with self._lanes.place_for(request.content_length) as lane:
            response = await self._review(request, lane)
        answer = web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )
        if self.is_draining:
            answer.force_close()
        return answer

    async def _review(self, request: web.BaseRequest, lane: Lane) -> dict[str, object]:
        path = public_part(request.path)  # the rest must stay out of the log
        try:
            async with asyncio.timeout(timings.HTTP_TIMEOUT):
                body = await request.content.read()
        except (TimeoutError, ConnectionError):
            raise web.HTTPRequestTimeout(text="the request's body did not arrive in time\n") from None
        uid, check = await lane.run(partial(_read_review, self._readers[path], path, body))
        try:
            fields = await check(lane.run)
        except web.HTTPException:
            raise
        except Exception:  # a fault of ours must not keep a pod from its node, and must not go unseen
            metrics.ERRORS.labels("internal").inc()
            log.exception("unexpected error, so the request is allowed", path=path)
            fields = {}
        return {"uid": uid, "allowed": True, **fields}


def _read_review(read: Reader, path: str, body: bytes) -> tuple[object, Check]:
    """The review's UID and its check. Raises an HTTP error that says what is wrong with the request."""
    try:
        asked = json.loads(body)["request"]
        return asked["uid"], read(asked)
    except (BadInputError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = printable(repr(error), 200)
        metrics.ERRORS.labels("bad-request").inc()
        log.warning("cannot read a review", path=path, cause=cause)
        raise web.HTTPBadRequest(text=f"send an AdmissionReview of admission.k8s.io/v1: {cause}\n") from None


def _tls_context(certificate: Certificate | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # The ssl module reads a key only from a file. This one needs no volume, which would stop a drain.
    # Some builds of Python lack os.memfd_create.
    with os.fdopen(ctypes.CDLL(None).memfd_create(b"certificate", 0), "wb") as file:
        if certificate:
            file.write(certificate.pem + certificate.key)
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
