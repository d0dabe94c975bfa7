"""The informer: it lists, then watches, and keeps a small projection of each object."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import quote

from topo_updater.cluster.client import ApiError, Client, Json, Stream, resource_version
from topo_updater.runtime import Manager, RetryError, Signal, timings
from topo_updater.runtime.backoff import jitter

_T = TypeVar("_T")


class Selection(NamedTuple):
    """The objects of the collection at `path` whose `field` has `value`, or without a field all of them."""

    path: str
    field: str = ""
    value: str = ""
    labels: str = ""
    """A label selector, which narrows them further."""


@dataclass(frozen=True)
class Cache(Generic[_T]):
    """What an informer knows at one moment."""

    items: Mapping[str, _T] | None = None
    """By `name` or `namespace/name`. None until a first answer; after a fault, the last good ones."""
    version: str = ""
    listed_at: float = 0
    error: ApiError | None = None
    failed_at: float = 0

    @property
    def only(self) -> _T | None:
        """The object, for a selection by name."""
        return next(iter((self.items or {}).values()), None)

    @property
    def forbidden(self) -> bool:
        """Whether the role forbids the list or the watch."""
        return self.error is not None and self.error.status == 403


class Informer(Generic[_T]):
    """Keeps `cache` current for any kind of object. Where a role forbids the watch, it polls."""

    def __init__(self, client: Client, selection: Selection, project: Callable[[Json], _T]) -> None:
        self._client, self._selection, self._project = client, selection, project
        self._selector = {"fieldSelector": f"{selection.field}={selection.value}"} if selection.field else {}
        self._selector |= {"labelSelector": selection.labels} if selection.labels else {}
        self._stream: Stream | None = None
        self._must_list, self._opened_at = True, -math.inf
        self._retry = Signal()
        self.cache: Cache[_T] = Cache()
        self.changed = Signal()
        """Fires after each list, and when the cache's items or its error change."""

    def start(self, manager: Manager, reset_on: Signal | None = None) -> Callable[[], None]:
        """Runs it on a loop of the manager. Returns the function that stops it."""
        name = f"informer of {self._selection.path} ({self._selection.value or 'all'})"
        loop = manager.add(name, self, self._retry, reset_on=reset_on, stuck_after=timings.INFORMER_STUCK)

        def stop() -> None:
            manager.remove(loop)
            self.relist()

        return stop

    def relist(self) -> None:
        """Drops the watch, and starts again with a list. Any thread may call it."""
        self._must_list = True
        self._retry.fire()
        if stream := self._stream:
            stream.interrupt()

    def list_once(self) -> None:
        """Fills the cache without watching, for a command."""
        try:
            self._list()
        except ApiError as error:
            self._fail(error)

    def reconcile(self) -> float:
        """Lists if need be, and then follows one watch until it ends."""
        began, retry_after, must_list_next = self._client.clock.now(), 0.0, True
        try:
            if self._must_list:
                self._must_list = False  # before the call, so that a request during it is not lost
                self._list()
            # A watch that is cut short may be the sign of a restore from a backup. A new one from our
            # version would then stay silent, since the server's versions have gone back.
            must_list_next = not self._watch()
        except ApiError as error:
            retry_after = error.retry_after
            if error.status != 410:
                self._fail(error)
        finally:
            self._must_list |= must_list_next
        if not must_list_next:
            return 0
        was_healthy = self._opened_at >= began and self._client.clock.now() - began > timings.WATCH_HEALTHY
        raise RetryError(timings.WATCH_BACKOFF, retry_after=retry_after, reset=was_healthy)

    def _list(self) -> None:
        began, entries = self._client.clock.now(), []
        # With a version, the server answers from its cache. Without, it may scan every pod in etcd.
        query = {**self._selector, "resourceVersion": self.cache.version or "0"}
        try:
            version = self._client.list_each(
                self._selection.path, query, lambda one: entries.append(self._entry(one))
            )
        except ApiError as error:
            if error.status in (410, 504):  # the server is behind our version, as after a restore
                self.cache = replace(self.cache, version="")
            if error.status != 403 or self._selection.field != "metadata.name":
                raise
            version, entries = "", [*map(self._entry, self._get())]
        self.cache = replace(self.cache, items=dict(entries), version=version, listed_at=began)
        self.changed.fire()

    def _get(self) -> list[Json]:
        try:
            return [self._client.call("GET", f"{self._selection.path}/{quote(self._selection.value, '')}")]
        except ApiError as error:
            if error.status != 404:
                raise
            return []

    def _watch(self) -> bool:
        """Returns whether the watch lasted until its timeout."""
        seconds = round(jitter(timings.WATCH_TIMEOUT, 0.5))
        query = {**self._selector, "watch": "true", "allowWatchBookmarks": "true"}
        query |= {"resourceVersion": self.cache.version, "timeoutSeconds": str(seconds)}
        timeout = seconds + timings.WATCH_TIMEOUT_MARGIN
        self._stream = stream = self._client.open("GET", self._selection.path, query, timeout=timeout)
        self._opened_at = self._client.clock.now()
        try:
            if self._must_list:  # asked for while we were connecting
                stream.interrupt()
            self._update(replace(self.cache, error=None))
            for event in stream.objects():
                self._apply(event.get("type"), event.get("object") or {})
        except ApiError:
            if not self._must_list:
                raise
        finally:
            self._stream = None
        return self._client.clock.now() - self._opened_at > seconds - timings.API_TIMEOUT

    def _apply(self, kind: str | None, changed: Json) -> None:
        if kind == "ERROR":
            raise ApiError(changed.get("code") or 500, changed.get("message", "the watch failed"))
        items = self.cache.items or {}
        if kind != "BOOKMARK":
            key, item = self._entry(changed)
            if kind == "DELETED":
                items = {other: one for other, one in items.items() if other != key}
            # Most events change nothing that we keep, and a cache of 5,000 Nodes is not copied for those.
            elif key not in items or items[key] != item or len(items) == 1:  # a lone Node's version counts
                items = {**items, key: item}
        self._update(replace(self.cache, items=items, version=resource_version(changed)))

    def _entry(self, found: Json) -> tuple[str, _T]:
        try:
            metadata = found["metadata"]
            return "/".join(filter(None, (metadata.get("namespace"), metadata["name"]))), self._project(found)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise ApiError(500, f"an object has an unknown shape ({error!r})") from None

    def _fail(self, error: ApiError) -> None:
        before = self.cache
        self.cache = replace(before, error=error.with_traceback(None), failed_at=self._client.clock.now())
        if before.items is None or not before.error or before.error.status != error.status:
            self.changed.fire()

    def _update(self, cache: Cache[_T]) -> None:
        before, self.cache = self.cache, cache
        if (before.items, before.error) != (cache.items, cache.error):
            self.changed.fire()
