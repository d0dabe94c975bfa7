"""The informer: it lists, then watches, and keeps a small projection of each object."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import quote

from topo_updater.cluster.client import ApiError, Client, Json, Stream, resource_version
from topo_updater.cluster.history import Write, has_history
from topo_updater.cluster.long_list import long_pages
from topo_updater.runtime import Manager, RetryError, Signal, timings
from topo_updater.runtime.backoff import jitter
from topo_updater.runtime.garbage import rare_collections

_T = TypeVar("_T")
_SERVER_IS_AWAY = (0, 429, 502, 503, 504)
"""The statuses that say nothing against our version. After any other, the informer lists again."""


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
        """`project` turns an object into the item that the cache keeps of it."""
        self._client = client
        self._selection = selection
        self._project = project
        self._selectors: dict[str, str] = {}
        if selection.field:
            self._selectors["fieldSelector"] = f"{selection.field}={selection.value}"
        if selection.labels:
            self._selectors["labelSelector"] = selection.labels
        self._stream: Stream | None = None
        self._must_list = True
        self._was_cut_short = False
        self._last_write = Write()
        """The newest that the cache has. None is known until a list has ended."""
        self._watch_opened_at = -math.inf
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
        """Lists or catches up if need be, and then follows one watch until it ends."""
        began = self._client.clock.now()
        retry_after = 0.0
        watch_lasted = False
        may_resume = False
        try:
            if self._must_list:
                self._must_list = False  # before the call, so that a request during it is not lost
                self._list()
            elif self._was_cut_short and not self._catch_up():
                self._list()
            watch_lasted = self._watch()
            may_resume = True
        except ApiError as error:
            may_resume = error.status in _SERVER_IS_AWAY
            retry_after = error.retry_after
            if error.status != 410:  # an expired version is no fault, and the next list mends it
                self._fail(error)
        finally:
            self._was_cut_short = not watch_lasted
            if not may_resume:
                self._must_list = True
        if watch_lasted:
            return 0
        opened_a_watch = self._watch_opened_at >= began
        was_healthy = opened_a_watch and self._client.clock.now() - began > timings.WATCH_HEALTHY
        raise RetryError(timings.WATCH_BACKOFF, retry_after=retry_after, reset=was_healthy)

    def _catch_up(self) -> bool:
        """Applies the events since our version, as client-go's Reflector does. False if a list is needed.

        The watch may have ended because etcd was restored from a backup, so that is ruled out first. A
        selection by a field is so small that a list costs no more than that check, and misses no restore.
        """
        if self._selection.field or not self._last_write.revision:
            return False
        try:
            if not has_history(self._client, self._selection.path, self._last_write, self.cache.version):
                return False
            # The server accepts a watch before it says that the version has expired. So the cache keeps its
            # error through this short watch, and nobody takes old items for current ones.
            self._follow(timings.WATCH_CATCH_UP, clears_error=False)
        except ApiError as error:
            if error.status != 410:
                raise
            return False
        return True

    def _list(self) -> None:
        """Replaces all items. For a selection by name, a get stands in for a forbidden list."""
        began = self._client.clock.now()
        items: dict[str, _T] = {}
        self._last_write = last_write = Write()

        def keep(api_object: Json) -> None:
            nonlocal last_write
            key, item = self._key_and_item(api_object)
            items[key] = item
            last_write = max(last_write, Write.of(api_object))

        # With a version, the server answers from its cache. Without, it may scan every pod in etcd.
        query = {**self._selectors, "resourceVersion": self.cache.version or "0"}
        try:
            version = self._client.list_each(self._selection.path, query, keep)
        except ApiError as error:
            if error.status in (410, 504):  # the server is behind our version, as after a restore
                self.cache = replace(self.cache, version="")
            can_get_instead = error.status == 403 and self._selection.field == "metadata.name"
            if not can_get_instead:
                raise
            version = ""
            items = dict(self._key_and_item(api_object) for api_object in self._get())
        self._last_write = last_write
        self.cache = replace(self.cache, items=items, version=version, listed_at=began)
        self.changed.fire()

    def _get(self) -> list[Json]:
        """Gets the object that is selected by name. The list is empty if it does not exist."""
        try:
            return [self._client.call("GET", f"{self._selection.path}/{quote(self._selection.value, '')}")]
        except ApiError as error:
            if error.status != 404:
                raise
            return []

    def _watch(self) -> bool:
        """Applies the events of one watch. Returns whether the watch lasted until its timeout."""
        seconds = round(jitter(timings.WATCH_TIMEOUT, 0.5))
        self._follow(seconds, clears_error=True)
        duration = self._client.clock.now() - self._watch_opened_at
        return duration > seconds - timings.API_TIMEOUT

    def _follow(self, seconds: int, *, clears_error: bool) -> None:
        """Opens a watch from our version, and applies its events until it ends."""
        query = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.cache.version,
            "timeoutSeconds": str(seconds),
        }
        timeout = seconds + timings.WATCH_TIMEOUT_MARGIN
        stream = self._client.open("GET", self._selection.path, query, timeout=timeout)
        self._stream = stream
        self._watch_opened_at = self._client.clock.now()
        try:
            if self._must_list:  # asked for while we were connecting
                stream.interrupt()
            if clears_error:
                self._update(replace(self.cache, error=None))
            for event in stream.objects():
                self._apply_event(event.get("type"), event.get("object") or {})
        except ApiError:
            if not self._must_list:  # otherwise `relist` has interrupted the stream, which is no fault
                raise
        finally:
            self._stream = None

    def _apply_event(self, event_type: str | None, api_object: Json) -> None:
        if event_type == "ERROR":
            raise ApiError(api_object.get("code") or 500, api_object.get("message", "the watch failed"))
        items = self.cache.items or {}
        if event_type != "BOOKMARK":
            key, item = self._key_and_item(api_object)
            items = self._after_event(items, key, None if event_type == "DELETED" else item)
            if event_type != "DELETED":  # a restored etcd may lack the object too, so that proves nothing
                self._last_write = Write.of(api_object)
        self._update(replace(self.cache, items=items, version=resource_version(api_object)))

    def _after_event(self, items: Mapping[str, _T], key: str, item: _T | None) -> Mapping[str, _T]:
        return _without_item(items, key) if item is None else _with_item(items, key, item)

    def _key_and_item(self, api_object: Json) -> tuple[str, _T]:
        try:
            metadata = api_object["metadata"]
            key = "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
            return key, self._project(api_object)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise ApiError(500, f"an object has an unknown shape ({error!r})") from None

    def _fail(self, error: ApiError) -> None:
        """Records an error, and keeps the last good items."""
        before = self.cache
        self.cache = replace(before, error=error.with_traceback(None), failed_at=self._client.clock.now())
        is_new_error = not before.error or before.error.status != error.status
        if is_new_error or before.items is None:
            self.changed.fire()

    def _update(self, cache: Cache[_T]) -> None:
        before = self.cache
        self.cache = cache
        # A tuple compares its members by identity first, so items that were not copied cost nothing here.
        if (before.items, before.error) != (cache.items, cache.error):
            self.changed.fire()


class FeedingInformer(Informer[_T]):
    """Hands each item to `put`, and None for a deletion. It suits a collection that is too large to copy.

    Its cache has no items, and `changed` fires only after a list and for a change of the error.
    """

    def __init__(
        self,
        client: Client,
        selection: Selection,
        project: Callable[[Json], _T],
        put: Callable[[str, _T | None], object],
        put_listed: Callable[[str, _T], object] | None = None,
    ) -> None:
        """`put_listed` takes the place of `put` for the items of a list."""
        super().__init__(client, selection, project)
        self._put = put
        self._put_listed = put_listed or put
        self._keys: set[str] = set()

    @property
    def is_watching(self) -> bool:
        """Whether a watch is open."""
        return self._stream is not None

    @rare_collections()
    def _list(self) -> None:
        """It reads in pages, since the API server gives one request a minute, however much there is."""
        began = self._client.clock.now()
        listed = set()
        version = ""
        self._last_write = last_write = Write()
        for page in long_pages(self._client, self._selection.path, self._selectors):
            version = resource_version(page)
            for api_object in page.get("items") or ():
                key, item = self._key_and_item(api_object)
                listed.add(key)
                self._keys.add(key)
                self._put_listed(key, item)
                last_write = max(last_write, Write.of(api_object))
        for key in self._keys - listed:
            self._put(key, None)
        self._keys = listed
        self._last_write = last_write
        self.cache = replace(self.cache, items={}, version=version, listed_at=began)
        self.changed.fire()

    def _after_event(self, items: Mapping[str, _T], key: str, item: _T | None) -> Mapping[str, _T]:
        if item is None:
            self._keys.discard(key)
        else:
            self._keys.add(key)
        self._put(key, item)
        return items


def _with_item(items: Mapping[str, _T], key: str, item: _T) -> Mapping[str, _T]:
    """The items with one added or replaced. Other threads read the old mapping, so it is never changed."""
    # Most events change nothing that we keep, and a cache of 5,000 Nodes is not copied for those.
    is_unchanged = key in items and items[key] == item
    # A lone Node is replaced all the same. Its version counts, and a comparison leaves that out.
    if is_unchanged and len(items) > 1:
        return items
    return {**items, key: item}


def _without_item(items: Mapping[str, _T], deleted_key: str) -> Mapping[str, _T]:
    return {key: item for key, item in items.items() if key != deleted_key}
