"""List, then watch, keeping only a small projection of each object."""

import random
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar
from urllib.parse import quote

from topo_updater.cluster.client import ApiError, Client, Json, Stream
from topo_updater.parsing.pacing import Backoff

_T = TypeVar("_T")
_WATCH_SECONDS = (150, 300)


@dataclass(frozen=True)
class Selection:
    path: str
    """The collection's."""
    field: str
    value: str


@dataclass(frozen=True)
class View(Generic[_T]):
    items: Mapping[str, _T] | None = None
    """By `name` or `namespace/name`. None until a first answer; after a fault, the last good ones."""
    version: str = ""
    listed_at: float = 0
    error: ApiError | None = None
    failed_at: float = 0

    @property
    def only(self) -> _T | None:
        return next(iter((self.items or {}).values()), None)

    @property
    def forbidden(self) -> bool:
        return self.error is not None and self.error.status == 403


class Watch(Generic[_T]):
    """Where a role allows list or get but not watch, it reads again after each long back-off."""

    def __init__(
        self,
        client: Client,
        selection: Selection,
        project: Callable[[Json], _T],
        on_change: Callable[[], None],
    ) -> None:
        self._client = client
        self.selection = selection
        self._project = project
        self._on_change = on_change
        self._selector = {"fieldSelector": f"{selection.field}={selection.value}"}
        self._stream: Stream | None = None
        self._must_list = True
        self._stopped = False
        self._hurry = threading.Event()
        self.view: View[_T] = View()

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"watch {self.selection.path}", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self.relist()

    def relist(self) -> None:
        """For a watch that has missed something, as a half-open one does."""
        self._must_list = True
        self._hurry.set()
        if stream := self._stream:
            stream.interrupt()

    def retry_now(self) -> None:
        if self.view.error and not self.view.forbidden:
            self._hurry.set()

    def read_once(self) -> None:
        try:
            self._list()
        except ApiError as error:
            self._fail(error)

    def _run(self) -> None:
        outage, refusal = Backoff(0.25, 10), Backoff(0.5, 60)
        while not self._stopped:
            self._hurry.clear()
            began, error = time.monotonic(), None
            try:
                if self._must_list:
                    self._list()
                self._follow()
            except ApiError as caught:
                error = caught
            if time.monotonic() - began > 10:
                outage.reset()
                refusal.reset()
                if not error:
                    continue
            # An answer such as 410 or 504 is about our version. No answer, or "not now", is not.
            self._must_list |= error is not None and error.status not in (0, 401, 429)
            if error and error.status != 410 and not self._stopped:
                self._fail(error)
            backoff = refusal if self.view.forbidden else outage
            self._hurry.wait(backoff.next_delay(error.retry_after if error else 0))

    def _list(self) -> None:
        began, path = time.monotonic(), self.selection.path
        # With a version, the server answers from its cache. Without, it may scan every pod in etcd.
        query = {**self._selector, "resourceVersion": self.view.version or "0"}
        try:
            reply = self._client.call("GET", path, query)
            objects, version = reply.get("items") or [], _version(reply)
        except ApiError as error:
            if error.status in (410, 504):  # the server is behind our version, as after a restore
                self.view = replace(self.view, version="")
            if error.status != 403 or self.selection.field != "metadata.name":
                raise
            objects, version = self._get(), ""
        self._must_list = False
        items = dict(self._entry(found) for found in objects)
        self._show(replace(self.view, items=items, version=version, listed_at=began))

    def _get(self) -> list[Json]:
        try:
            return [self._client.call("GET", f"{self.selection.path}/{quote(self.selection.value, safe='')}")]
        except ApiError as error:
            if error.status != 404:
                raise
            return []

    def _follow(self) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        query = {
            **self._selector,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.view.version,
            "timeoutSeconds": str(seconds),
        }
        self._stream = stream = self._client.open(
            "GET", self.selection.path, query, read_timeout=seconds + 15
        )
        try:
            if self._must_list:  # asked for while we were connecting
                stream.interrupt()
            self._show(replace(self.view, error=None))
            for event in stream.objects(time.monotonic() + seconds + 15):
                self._apply(event.get("type"), event.get("object") or {})
        except ApiError:
            if not self._must_list:
                raise
        finally:
            self._stream = None

    def _apply(self, kind: str | None, changed: Json) -> None:
        if kind == "ERROR":
            raise ApiError(changed.get("code") or 500, changed.get("message", "the watch failed"))
        items = dict(self.view.items or {})
        if kind != "BOOKMARK":
            key, item = self._entry(changed)
            items[key] = item
            if kind == "DELETED":
                del items[key]
        self._show(replace(self.view, items=items, version=_version(changed)))

    def _entry(self, found: Json) -> tuple[str, _T]:
        try:
            metadata = found["metadata"]
            return "/".join(filter(None, (metadata.get("namespace"), metadata["name"]))), self._project(found)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise ApiError(500, f"an object has an unknown shape ({error!r})") from None

    def _fail(self, error: ApiError) -> None:
        before = self.view
        self.view = replace(before, error=error.with_traceback(None), failed_at=time.monotonic())
        if before.items is None or not before.error or before.error.status != error.status:
            self._on_change()

    def _show(self, view: View[_T]) -> None:
        before, self.view = self.view, view
        if (before.items, before.error) != (view.items, view.error):
            self._on_change()


def _version(found: Json) -> str:
    with suppress(LookupError, TypeError):
        return str(found["metadata"]["resourceVersion"])
    return ""
