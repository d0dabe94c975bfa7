"""Plain JSON calls to the API server, each with a deadline and with errors of our own."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import ijson
import urllib3

from topo_updater import __version__
from topo_updater.cluster.access.connection import Connection
from topo_updater.cluster.access.kubeconfig import (
    Context,
    Fields,
    is_in_pod,
    kubeconfig_files,
    pod_context,
    read_context,
)
from topo_updater.cluster.access.saved_tokens import LoginError
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable, whole_number
from topo_updater.runtime import Clock, timings

_RETRIES = 10
"""As in client-go."""
PAGE_SIZE = 250
AS_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
AS_METADATA = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"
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

    def __init__(self, response: Any, clock: Clock, deadline: float) -> None:
        self._response = response
        self._clock = clock
        self._deadline = deadline

    def chunks(self) -> Iterator[bytes]:
        """The body as it arrives. Raises ApiError."""
        try:
            with _translated():
                while chunk := self._response.read1(1 << 16, decode_content=True):
                    if self._clock.now() > self._deadline:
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
            yield from map(decode_answer, filter(None, lines))

    def interrupt(self) -> None:
        """Ends a read that another thread is blocked in."""
        with suppress(OSError, ValueError, RuntimeError):
            self._response.shutdown()


class Client:
    """The connection to the API server. Any thread may use it."""

    def __init__(
        self,
        kubeconfig: Path | None,
        clock: Clock,
        *,
        optional: bool = False,
        context: str | None = None,
        user: Fields | None = None,
        as_kubectl: bool = False,
        retries: bool = True,
    ) -> None:
        """Raises BadInputError for wrong credentials, and unless it is `optional` for none at all.

        `user` overrides keys of the kubeconfig's user. `as_kubectl` puts ~/.kube/config before the pod's
        service account. Without `retries`, an answer with Retry-After is an error at once, for a reconcile
        loop that has a back-off of its own.
        """
        self.clock = clock
        self._context = context
        self._user_overrides = user or {}
        self._retries = _RETRIES if retries else 0
        self._files = kubeconfig_files(kubeconfig, prefers_pod=not (as_kubectl or context))
        self.is_configured = bool(self._files) or (is_in_pod() and not context)
        if not self.is_configured and (listed := os.environ.get("KUBECONFIG")):
            raise BadInputError(f"no file of KUBECONFIG={printable(listed)} exists; correct it")
        if not (self.is_configured or optional):
            raise BadInputError(
                "no API server is configured; give --kubeconfig, set KUBECONFIG or run in a pod"
            )
        self._first: Context | None = None
        self._lock = threading.Lock()
        self._connection = self._connect() if self.is_configured else None
        self._refused: Connection | None = None

    def call(self, method: str, path: str, query: Query = None, body: object = None) -> Json:
        """One request, with its decoded answer. Raises ApiError.

        A PATCH is a JSON patch if its body is a list, and otherwise a merge patch.
        """
        return decode_answer(b"".join(self.open(method, path, query, body).chunks()))

    def default_namespace(self) -> str:
        """That of the kubeconfig's context, as for kubectl."""
        return self._connection.namespace if self._connection else "default"

    @property
    def context_name(self) -> str:
        """That of the kubeconfig's context. It is empty for a pod's service account."""
        return self._first.name if self._first else ""

    def list_all(self, path: str, query: Query = None) -> Iterator[Json]:
        """The items of a collection. Raises ApiError."""
        return (item for page in self.pages(path, query) for item in page.get("items") or ())

    def pages(self, path: str, query: Query = None, accept: str = _JSON) -> Iterator[Json]:
        """A list in small pages, so that a large cluster does not cost much memory. Raises ApiError."""
        following = ""
        while True:
            paged = {**(query or {}), "limit": str(PAGE_SIZE), "continue": following}
            # 5,000 Nodes are 60 MB, and a laptop may be far from the cluster.
            stream = self.open("GET", path, paged, timeout=timings.API_LIST_TIMEOUT, accept=accept, gzip=True)
            page = decode_answer(b"".join(stream.chunks()))
            yield page
            if not (following := page.get("metadata", {}).get("continue")):
                return

    def list_each(self, path: str, query: Query, take: Callable[[Json], object]) -> str:
        """Passes each item of a list to `take` as it arrives, and returns the list's resourceVersion.

        The server's cache ignores `limit`, and decoding the whole answer takes ten times its size.
        """
        items = ijson.sendable_list()
        versions = ijson.sendable_list()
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
        gzip: bool = False,
    ) -> Stream:
        """Sends a request whose answer may take `timeout` to end. Raises ApiError."""
        url = f"{path}?{urlencode(query)}" if query else path
        content_type = _JSON
        if method == "PATCH":
            content_type = f"application/{'json' if isinstance(body, list) else 'merge'}-patch+json"
        headers = {
            "Accept": accept,
            "Content-Type": content_type,
            "User-Agent": f"topo-updater/{__version__}",
        }
        if gzip:
            headers["Accept-Encoding"] = "gzip"
        usual_wait = min(timeout, timings.API_TIMEOUT)
        longest_silence = timeout if "watch" in (query or ()) else usual_wait
        retries_left = self._retries
        while True:
            connection = self._current_connection()
            deadline = self.clock.now() + timeout
            with _translated():
                response = connection.pool.urlopen(
                    method,
                    connection.server + url,
                    body=None if body is None else json.dumps(body),
                    headers=connection.headers() | headers,
                    timeout=urllib3.Timeout(connect=usual_wait, read=longest_silence),
                    preload_content=False,
                    redirect=False,
                )
            stream = Stream(response, self.clock, deadline)
            if response.status < 300:
                return stream
            if response.status == 401:
                self._refused = connection
            retry_after = whole_number(response.headers.get("Retry-After", ""))
            error = ApiError(response.status, _message(stream) or str(response.reason), retry_after or 0)
            if not (retries_left and _is_worth_waiting(response.status, retry_after)):
                raise error
            retries_left -= 1
            self.clock.sleep(error.retry_after)

    def _current_connection(self) -> Connection:
        """The files are read and the credentials are renewed only after a 401, or when they expire."""
        with self._lock:
            connection = self._connection
            assert connection
            if connection is self._refused or self.clock.wall() >= connection.expires_at:
                with _translated():
                    connection = self._connect()
                self._connection = connection
            return connection

    def _read_context(self) -> Context:
        """A later edit of the files may renew the credentials, but never leads to another cluster."""
        if not self._files:
            return pod_context()
        if not self._first:
            self._first = read_context(self._files, self._context)
            return self._first
        with suppress(BadInputError):
            now = read_context(self._files, self._first.name)
            if now.cluster["server"] == self._first.cluster["server"]:
                return now
        return self._first

    def _connect(self) -> Connection:
        try:
            context = self._read_context()
            return Connection(replace(context, user={**context.user, **self._user_overrides}), self.clock)
        except BadInputError as error:
            files = os.pathsep.join(map(str, self._files))
            source = f"the kubeconfig {printable(files)}" if files else "the pod's service account"
            cause = str(error).removeprefix(f"{printable(files)}: ")
            if isinstance(error, LoginError):
                raise BadInputError(f"cannot use {source}: {cause}") from None
            fix = "check --context" if self._context else "correct it, or give --kubeconfig"
            raise BadInputError(f"cannot use {source}: {cause}; {fix}") from None


def _is_worth_waiting(status: int, retry_after: int | None) -> bool:
    may_pass = status == 429 or status >= 500
    return may_pass and retry_after is not None and retry_after <= timings.LONGEST_RETRY_AFTER


def _message(refusal: Stream) -> str:
    with suppress(ApiError):
        return str(decode_answer(b"".join(refusal.chunks())).get("message", ""))
    return ""


def resource_version(found: Json) -> str:
    """The resourceVersion of an object or a list, or an empty string."""
    with suppress(LookupError, TypeError):
        return str(found["metadata"]["resourceVersion"])
    return ""


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, BadInputError, OSError) as error:
        cause = error.__cause__ or error
        raise ApiError(0, " ".join(str(cause).split()) or type(error).__name__) from None


def decode_answer(data: bytes) -> Json:
    """Raises ApiError for anything but a JSON object."""
    try:
        decoded = json.loads(data)
    except ValueError:
        decoded = None
    if not isinstance(decoded, dict):
        raise ApiError(0, "the answer is not a JSON object")
    return decoded
