"""Plain JSON calls through the Kubernetes client, each with a deadline and with errors of our own.

The client's typed APIs cost 22 MiB, and its hidden retries would multiply every deadline.
"""

import json
import logging
import os
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import ijson
import urllib3
from urllib3.util import create_urllib3_context

from topo_updater import __version__
from topo_updater.cluster.library import client, incluster_config, kube_config
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable, whole_number
from topo_updater.runtime import Clock, timings

_KEEP_ALIVE = {
    "TCP_KEEPIDLE": 30,
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
}  # notices a dead peer within a minute
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, n), value)
        for n, value in _KEEP_ALIVE.items()
        if hasattr(socket, n)
    ),
]

PAGE_SIZE = 250
AS_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
_JSON = "application/json"

Json = dict[str, Any]
Query = Mapping[str, str] | None


class ApiError(Exception):
    """A call that failed, with its HTTP status."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        """`status` is 0 where no answer came."""
        super().__init__(printable(f"{status} {message}" if status else message, 400))
        self.status = status
        self.retry_after = retry_after


class Stream:
    """A response that is still arriving."""

    def __init__(self, response: Any, is_late: Callable[[], bool]) -> None:
        self._response, self._is_late = response, is_late

    def chunks(self) -> Iterator[bytes]:
        """The body as it arrives. Raises ApiError."""
        try:
            with _translated():
                while chunk := self._response.read1(1 << 16, decode_content=True):
                    if self._is_late():
                        raise TimeoutError("the answer took too long")
                    yield chunk
            self._response.release_conn()
        finally:
            self._response.close()
            self._response.release_conn()

    def objects(self) -> Iterator[Json]:
        """The lines of a watch, decoded."""
        pending = b""
        for chunk in self.chunks():
            *lines, pending = (pending + chunk).split(b"\n")
            yield from map(_decode, filter(None, lines))

    def interrupt(self) -> None:
        """Ends a read that another thread is blocked in."""
        with suppress(OSError, ValueError, RuntimeError):
            self._response.shutdown()


class Client:
    """The connection to the API server. Any thread may use it."""

    def __init__(
        self, kubeconfig: Path | None, clock: Clock, *, optional: bool = False, context: str | None = None
    ) -> None:
        """Raises BadInputError for wrong credentials, and unless it is `optional` for none at all."""
        self._files, self.clock = str(kubeconfig or os.environ.get("KUBECONFIG") or ""), clock
        self._context = context
        self._in_pod = not (self._files or context) and bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
        if not (self._files or self._in_pod) and os.path.isfile(home := Path("~/.kube/config").expanduser()):  # noqa: PTH113
            self._files = str(home)
        self.is_configured = bool(self._files or self._in_pod)
        if not (self.is_configured or optional):
            raise BadInputError(
                "no API server is configured; give --kubeconfig, set KUBECONFIG or run in a pod"
            )
        self._api = self._connect() if self.is_configured else None

    def call(self, method: str, path: str, query: Query = None, body: object = None) -> Json:
        """One request, with its decoded answer. A PATCH is a merge patch. Raises ApiError."""
        return _decode(b"".join(self.open(method, path, query, body).chunks()))

    def default_namespace(self) -> str:
        """That of the kubeconfig's context, as for kubectl."""
        contexts, current = (
            ([], None) if self._in_pod else kube_config().list_kube_config_contexts(self._files)
        )
        chosen = next((one for one in contexts if one["name"] == self._context), current)
        return str((chosen and chosen["context"].get("namespace")) or "default")

    def list_all(self, path: str, query: Query = None) -> Iterator[Json]:
        """The items of a collection. Raises ApiError."""
        return (item for page in self.pages(path, query) for item in page.get("items") or ())

    def pages(self, path: str, query: Query = None, accept: str = _JSON) -> Iterator[Json]:
        """A list in small pages, so that a large cluster does not cost much memory. Raises ApiError."""
        following = ""
        while True:
            paged = {**(query or {}), "limit": str(PAGE_SIZE), "continue": following}
            stream = self.open("GET", path, paged, timeout=timings.API_LIST_TIMEOUT, accept=accept)
            yield (page := _decode(b"".join(stream.chunks())))
            if not (following := page.get("metadata", {}).get("continue")):
                return

    def list_each(self, path: str, query: Query, take: Callable[[Json], object]) -> str:
        """Passes each item of a list to `take` as it arrives, and returns the list's resourceVersion.

        The server's cache ignores `limit`, and decoding the whole answer takes ten times its size.
        """
        items, versions = ijson.sendable_list(), ijson.sendable_list()
        parsers = (
            ijson.items_coro(items, "items.item"),
            ijson.items_coro(versions, "metadata.resourceVersion"),
        )
        try:
            for chunk in self.open("GET", path, query, timeout=timings.API_LIST_TIMEOUT).chunks():
                for parser in parsers:
                    parser.send(chunk)
                while items:
                    take(items.pop(0))
            for parser in parsers:
                parser.close()
        except ijson.JSONError:
            raise ApiError(0, "the answer is not a JSON object") from None
        return str(versions[0]) if versions else ""

    def open(
        self,
        method: str,
        path: str,
        query: Query = None,
        body: object = None,
        timeout: float = timings.API_TIMEOUT,
        accept: str = _JSON,
    ) -> Stream:
        """Sends a request whose answer may take `timeout` to end. Raises ApiError."""
        longest_silence = timeout if "watch" in (query or ()) else timings.API_TIMEOUT
        api: Any = self._api
        deadline = self.clock.now() + timeout
        content_type = "application/merge-patch+json" if method == "PATCH" else _JSON
        headers = {"Accept": accept, "Content-Type": content_type}
        if "limit" in (query or ()):  # 5,000 Nodes are 60 MB, and a laptop may be far from the cluster
            headers["Accept-Encoding"] = "gzip"
        with _translated():
            method, url, headers, _, _ = api.param_serialize(
                method, path, None, list((query or {}).items()), headers, auth_settings=["BearerToken"]
            )
            response = api.call_api(
                method, url, headers, body, _request_timeout=(timings.API_TIMEOUT, longest_silence)
            ).response
        stream = Stream(response, lambda: self.clock.now() > deadline)
        if response.status < 300:
            return stream
        if response.status == 401:  # the client would go on sending a rotated-out token for a minute
            with suppress(BadInputError):
                self._api = self._connect()
        message = response.reason
        with suppress(ApiError):
            message = _decode(b"".join(stream.chunks())).get("message", message)
        retry_after = whole_number(response.headers.get("Retry-After", ""))
        raise ApiError(response.status, str(message), retry_after or 0)

    def _connect(self) -> Any:
        settings = client.Configuration()
        try:
            with _logged_errors_raised():
                if self._in_pod:
                    incluster_config.load_incluster_config(settings)
                else:
                    kube_config().load_kube_config(
                        self._files, self._context, client_configuration=settings, persist_config=False
                    )
        except Exception as error:  # the loader passes on whatever a malformed file provokes
            source = (
                "the pod's service account" if self._in_pod else f"the kubeconfig {printable(self._files)}"
            )
            cause = printable(str(error).partition("\n")[0], 200)  # further lines may quote a secret
            fix = "check --context" if self._context else "correct it, or give --kubeconfig"
            raise BadInputError(f"cannot use {source}: {cause}; {fix}") from None
        settings.retries, settings.socket_options, settings.connection_pool_maxsize = (
            False,
            _SOCKET_OPTIONS,
            32,
        )
        try:
            api = client.ApiClient(settings)
        except (ImportError, ValueError):
            fix = "use an http:// or https:// proxy, or put the API server in NO_PROXY"
            raise BadInputError(f"the proxy for the API server is not supported; {fix}") from None
        api.user_agent = f"topo-updater/{__version__}"
        # From Python 3.13, urllib3 refuses CAs that Go accepts, such as those of older clusters.
        context = create_urllib3_context(
            cert_reqs=ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE
        )
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not (settings.ssl_ca_cert or settings.ca_cert_data):
            context.load_default_certs()
        api.rest_client.pool_manager.connection_pool_kw["ssl_context"] = context
        return api


@contextmanager
def _logged_errors_raised() -> Iterator[None]:
    """The loader only logs that a credential plugin has failed, and goes on as an anonymous user."""
    errors = BufferingHandler(capacity=100)
    errors.setLevel(logging.ERROR)
    logging.root.addHandler(errors)
    try:
        yield
    finally:
        logging.root.removeHandler(errors)
    if errors.buffer:
        raise OSError(f"its credential plugin failed ({errors.buffer[0].getMessage()})")


def resource_version(found: Json) -> str:
    """The resourceVersion of an object or a list, or an empty string."""
    with suppress(LookupError, TypeError):
        return str(found["metadata"]["resourceVersion"])
    return ""


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (
        urllib3.exceptions.HTTPError,
        client.ApiException,
        incluster_config.ConfigException,
        OSError,
    ) as error:
        cause = error.reason if isinstance(error, client.ApiException) else error.__cause__ or error
        raise ApiError(0, " ".join(str(cause).split()) or type(error).__name__) from None


def _decode(data: bytes) -> Json:
    try:
        decoded = json.loads(data)
    except ValueError:
        decoded = None
    if not isinstance(decoded, dict):
        raise ApiError(0, "the answer is not a JSON object")
    return decoded
