"""The HTTPS server that answers the API server's AdmissionReviews."""

import asyncio
import base64
import json
import socket
import ssl
import tempfile
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aiohttp import web

from topo_updater.cluster.client import Json
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable
from topo_updater.runtime import Value, timings
from topo_updater.runtime.loop import start_thread
from topo_updater.webhook.checks.binding import Binding, BindingCheck
from topo_updater.webhook.checks.mutation import Mutation
from topo_updater.webhook.tls.certificate import Certificate
from topo_updater.webhook.tls.configurations import BINDINGS_PATH, PODS_PATH

MAX_REQUEST_BYTES = 4 << 20
"""The API server itself takes no object of more than 3 MiB."""
_API_CALLS_AT_ONCE = 32


class AdmissionServer:
    """Serves on a thread of its own. It gives no handshake until there is a certificate."""

    def __init__(
        self,
        listener: socket.socket,
        certificate: Value[Certificate | None],
        mutation: Mutation,
        binding_check: BindingCheck,
    ) -> None:
        self._listener = listener
        self._mutation = mutation
        self._binding_check = binding_check
        self._tls = Value.derived(certificate, lambda: _tls_context(certificate.value))
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_API_CALLS_AT_ONCE))
        self.is_draining = False
        """Once it is set, each answer closes its connection, so the API server turns to another replica."""
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_post(PODS_PATH, partial(self._answer, self._review_pod))
        app.router.add_post(BINDINGS_PATH, partial(self._answer, self._review_binding))
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=timings.WEBHOOK_SHUTDOWN)

    def start(self) -> None:
        """Returns once it listens."""
        start_thread("admission server", self._loop.run_forever)
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()

    def stop(self) -> None:
        """Stops listening, and answers the requests that it holds."""
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    def why_not_alive(self) -> str | None:
        """Its part of /healthz. Any other thread may call it."""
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

    async def _answer(self, review: Callable[[Json], Awaitable[Json]], request: web.Request) -> web.Response:
        """The API server takes any status but 200 as a failure, and so goes on without us."""
        if (request.content_length or 0) > MAX_REQUEST_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, request.content_length or 0)
        try:
            async with asyncio.timeout(timings.HTTP_TIMEOUT):
                body = await request.read()
            asked = json.loads(body)["request"]
            response = {"uid": asked["uid"], "allowed": True, **await review(asked)}
        except TimeoutError:
            raise web.HTTPRequestTimeout(text="the request's body did not arrive in time\n") from None
        except (BadInputError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = printable(repr(error), 200)
            raise web.HTTPBadRequest(
                text=f"send an AdmissionReview of admission.k8s.io/v1: {cause}\n"
            ) from None
        answer = web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )
        if self.is_draining:
            answer.force_close()
        return answer

    async def _review_pod(self, asked: Json) -> Json:
        pod = asked["object"]
        pod["metadata"]["namespace"] = asked["namespace"]
        patch = await self._mutation.patch(pod, is_dry_run=bool(asked.get("dryRun")))
        if not patch:
            return {}
        return {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}

    async def _review_binding(self, asked: Json) -> Json:
        metadata = asked["object"]["metadata"]
        binding = Binding(
            namespace=asked["namespace"],
            name=metadata["name"],
            uid=metadata.get("uid", ""),
            node_name=asked["object"]["target"]["name"],
            is_dry_run=bool(asked.get("dryRun")),
        )
        if denial := (await self._binding_check.check(binding)).denial:
            return {"allowed": False, "status": {"code": 403, "message": denial}}
        return {}


def _tls_context(certificate: Certificate | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if certificate:
        with tempfile.NamedTemporaryFile() as file:  # the ssl module reads a key only from a file
            file.write(certificate.pem + certificate.key)
            file.flush()
            context.load_cert_chain(file.name)
    return context
