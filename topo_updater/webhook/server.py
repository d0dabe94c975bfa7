"""The HTTPS server that answers the API server's AdmissionReviews."""

import asyncio
import json
import socket
import ssl
import tempfile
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
from topo_updater.webhook.tls.certificate import Certificate

log = structlog.get_logger()
MAX_REQUEST_BYTES = 4 << 20
"""The API server itself takes no object of more than 3 MiB."""
_API_CALLS_AT_ONCE = 32


class AdmissionServer:
    """The server has a thread of its own, and gives no handshake until there is a certificate."""

    def __init__(
        self,
        listener: socket.socket,
        certificate: Value[Certificate | None],
        readers: Mapping[str, Reader],
        clock: Clock,
    ) -> None:
        self._listener = listener
        self._tls = Value.derived(certificate, lambda: _tls_context(certificate.value))
        self._loop = EventLoop(clock)
        self._loop.set_default_executor(ThreadPoolExecutor(_API_CALLS_AT_ONCE))
        self.is_draining = False
        """Once it is set, each answer closes its connection, so the API server turns to another replica."""
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        for path, read in readers.items():
            app.router.add_post(path, partial(self._answer, read))
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=timings.WEBHOOK_SHUTDOWN)

    def start(self) -> None:
        """Returns once it listens."""
        start_thread("admission server", self._loop.run_forever)
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()

    def stop(self) -> None:
        """Stops listening, and answers the requests that it holds."""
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
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener, ssl_context=handshake, backlog=1024).start()

    async def _answer(self, read: Reader, request: web.Request) -> web.Response:
        """The API server takes any status but 200 as a failure, and so goes on without us."""
        uid, check = await _read_review(read, request)
        try:
            fields = await check()
        except Exception:  # a fault of ours must not keep a pod from its node, and must not go unseen
            metrics.ERRORS.labels("internal").inc()
            log.exception("unexpected error, so the request is allowed", path=request.path)
            fields = {}
        response = {"uid": uid, "allowed": True, **fields}
        answer = web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )
        if self.is_draining:
            answer.force_close()
        return answer


async def _read_review(read: Reader, request: web.Request) -> tuple[object, Check]:
    """The review's UID and its check. Raises an HTTP error that says what is wrong with the request."""
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, request.content_length or 0)
    try:
        async with asyncio.timeout(timings.HTTP_TIMEOUT):
            body = await request.read()
        asked = json.loads(body)["request"]
        return asked["uid"], read(asked)
    except TimeoutError:
        raise web.HTTPRequestTimeout(text="the request's body did not arrive in time\n") from None
    except (BadInputError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = printable(repr(error), 200)
        metrics.ERRORS.labels("bad-request").inc()
        log.warning("cannot read a review", path=request.path, cause=cause)
        raise web.HTTPBadRequest(text=f"send an AdmissionReview of admission.k8s.io/v1: {cause}\n") from None


def _tls_context(certificate: Certificate | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if certificate:
        with tempfile.NamedTemporaryFile() as file:  # the ssl module reads a key only from a file
            file.write(certificate.pem + certificate.key)
            file.flush()
            context.load_cert_chain(file.name)
    return context
