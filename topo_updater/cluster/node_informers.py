"""The three informers of a node, and the rule for a watch that has gone silent."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from topo_updater.cluster.client import Client
from topo_updater.cluster.informer import Informer, Selection
from topo_updater.cluster.objects import ApiNode, ApiNrt, ApiPod
from topo_updater.cluster.problems import explain_error
from topo_updater.findings import Finding, Kind
from topo_updater.formats.nrt import NRT_PATH, NRT_PLURAL
from topo_updater.parsing.text import quoted
from topo_updater.runtime import Manager, Signal, Stopwatch, Value, soonest, timings


class NodeInformers:
    """The Node, its pods and its NodeResourceTopology. Without an API server, the caches stay empty."""

    def __init__(self, client: Client, node_name: str, *, with_nrt: bool = True) -> None:
        self.client, self.node_name = client, node_name
        self.node = Informer(client, Selection("/api/v1/nodes", "metadata.name", node_name), ApiNode.of)
        self.pods = Informer(client, Selection("/api/v1/pods", "spec.nodeName", node_name), ApiPod.of)
        self.nrt = Informer(client, Selection(NRT_PATH, "metadata.name", node_name), ApiNrt.of)
        wanted: list[Informer[Any]] = [self.node, self.pods, *([self.nrt] if with_nrt else [])]
        self.all = wanted if client.is_configured else []
        self.changed = Signal(*(informer.changed for informer in self.all))
        self.node_resources = Value.derived(self.node.changed, self._node_resources)
        """Fires when the Node's capacity or allocatable changes, and not for labels or annotations."""
        self.synced = Value(False)
        """True once each informer has had an answer since the API server was first reached."""
        self._reached_at: float | None = None
        self.changed.subscribe(self._check_synced)

    def start(self, manager: Manager) -> None:
        """Runs the informers on loops of the manager."""
        for informer in self.all:
            informer.start(manager)

    def retry_now(self) -> None:
        """Cuts the informers' back-off short, because the API server is back."""
        for informer in self.all:
            informer.retry_now()

    def findings(self) -> Iterator[Finding]:
        """What keeps each informer from its objects, and what that costs."""
        for cache, resource, cost in (
            (self.node.cache, "nodes", "the object has no owner"),
            (self.pods.cache, "pods", "what only an init container holds is counted as free"),
            (self.nrt.cache, NRT_PLURAL, "the object is written again at each resync"),
        ):
            if cache.error:
                consequence = cost if cache.items is None else "they are read once a minute"
                yield explain_error(cache.error, "watch", resource, consequence if cache.forbidden else "")
        if self.node.cache.items == {}:
            message = f"the cluster has no Node {quoted(self.node_name)}"
            yield Finding(Kind.NODE_MISSING, "node", message, "Check --node-name or NODE_NAME")

    def _node_resources(self) -> object:
        node = self.node.cache.only
        return node and (node.uid, node.capacity, node.allocatable)

    def _check_synced(self) -> None:
        node = self.node.cache
        if self._reached_at is None and (node.items is not None or node.forbidden):
            self._reached_at = node.listed_at or node.failed_at
            self.retry_now()
        caches, since = [informer.cache for informer in self.all], self._reached_at
        if since is not None and all(
            c.items is not None or c.forbidden or c.failed_at >= since for c in caches
        ):
            self.synced.set(True)


class Expectations:
    """The rule for a half-open watch: if a change that we know of does not arrive in time, list again.

    The three watches share their path to the API server, so all are made anew. Each reconciler has its own
    Expectations.
    """

    def __init__(self, informers: NodeInformers, informer: Informer[Any]) -> None:
        self._informers, self._informer = informers, informer
        self._stopwatch = Stopwatch(informers.client.clock)
        self._overdue: set[Hashable] = set()

    def check(self, missing: Iterable[Hashable]) -> float | None:
        """Takes the changes that the cache still lacks. Returns the seconds after which to check again."""
        is_watching = self._informer.cache.items is not None and not self._informer.cache.error
        ages = self._stopwatch.ages(missing if is_watching else ())
        before, self._overdue = self._overdue, {key for key, age in ages.items() if age >= timings.WATCH_LAG}
        if self._overdue - before:  # once for each, since a static pod may never get a mirror pod
            for informer in self._informers.all:
                informer.relist()
        return soonest(*(timings.WATCH_LAG - age for key, age in ages.items() if key not in self._overdue))
