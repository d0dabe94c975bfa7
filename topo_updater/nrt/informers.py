"""The three informers of a node, and the rule for a watch that has gone silent."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any

from topo_updater.cluster.client import Client
from topo_updater.cluster.informer import Cache, Informer, Selection
from topo_updater.cluster.objects import ApiNode, ApiPod
from topo_updater.findings import Finding, Kind
from topo_updater.nrt.problems import explain_call
from topo_updater.nrt.schema import NRT_PATH, NRT_PLURAL
from topo_updater.nrt.stored import ApiNrt
from topo_updater.parsing.text import quoted
from topo_updater.runtime import Manager, Signal, Stopwatch, Value, soonest, timings


class NodeInformers:
    """The Node, its pods and its NodeResourceTopology. Without an API server, the caches stay empty."""

    def __init__(
        self,
        client: Client,
        node_name: str,
        *,
        with_nrt: bool = True,
        follows_pods: Callable[[ApiNode], Collection[str]] = lambda _: (),
    ) -> None:
        """`follows_pods` names a Node's resources whose values change with every pod, and so are no news."""
        self._follows_pods = follows_pods
        self.client = client
        self.node_name = node_name
        self.node = Informer(client, Selection("/api/v1/nodes", "metadata.name", node_name), ApiNode.of)
        self.pods = Informer(client, Selection("/api/v1/pods", "spec.nodeName", node_name), ApiPod.of)
        self.nrt = Informer(client, Selection(NRT_PATH, "metadata.name", node_name), ApiNrt.of)
        wanted: list[Informer[Any]] = [self.node, self.pods]
        if with_nrt:
            wanted.append(self.nrt)
        self.all = wanted if client.is_configured else []
        self.changed = Signal(*(informer.changed for informer in self.all))
        self.node_resources = Value.derived(self.node.changed, self._node_resources)
        """Fires when the Node's capacity or allocatable changes, and not for slots, labels or annotations."""
        self.admitted_pods = Value.derived(self.pods.changed, self._admitted_pods)
        """Does not fire for a pod that has only been bound. A scan then would slow its admission down."""
        self.synced = Value(False)
        """True once each informer has had an answer since the API server was first reached."""
        self.recovered = Signal()
        """Fires when the API server is back, so that nobody sits out a long back-off."""
        self._reached_at: float | None = None
        self._recovered_at = -math.inf
        self._outage_ended_at = -math.inf
        self.node.changed.subscribe(self._track_outage)
        for informer in self.all:
            self._watch_for_recovery(informer)
        self.changed.subscribe(self._check_synced)

    def start(self, manager: Manager) -> None:
        """Runs the informers on loops of the manager."""
        for informer in self.all:
            informer.start(manager, reset_on=self.recovered)

    def note_recovery(self) -> None:
        """Says that a call has succeeded after a failure. Any thread may call it."""
        now = self.client.clock.now()
        if now - self._recovered_at >= timings.RECOVERY_INTERVAL:
            self._recovered_at = now
            self.recovered.fire()

    def since_outage(self) -> float:
        """The seconds since the API server came back from its last outage. It is negative during one."""
        return self.client.clock.now() - self._outage_ended_at

    def lasting(self, node: ApiNode, amounts: Mapping[str, int]) -> dict[str, int]:
        """A Node's capacity or allocatable, without the values that change with every pod."""
        changing = self._follows_pods(node)
        return {name: amount for name, amount in amounts.items() if name not in changing}

    def findings(self) -> Iterator[Finding]:
        """What keeps each informer from its objects, and what that costs."""
        for cache, resource, cost in (
            (self.node.cache, "nodes", "the object has no owner"),
            (self.pods.cache, "pods", "what only an init container holds is counted as free"),
            (self.nrt.cache, NRT_PLURAL, "the object is written again at each resync"),
        ):
            if not cache.error:
                continue
            consequence = ""
            if cache.forbidden:
                consequence = cost if cache.items is None else "they are read once a minute"
            yield explain_call(cache.error, "watch", resource, consequence)
        if self.node.cache.items == {}:
            message = f"the cluster has no Node {quoted(self.node_name)}"
            fix = "Check --node-name or NODE_NAME"
            yield Finding(kind=Kind.NODE_MISSING, subject="node", message=message, fix=fix)

    def _watch_for_recovery(self, informer: Informer[Any]) -> None:
        is_failing = Value.derived(informer.changed, lambda: bool(informer.cache.error))

        def on_change() -> None:
            if not is_failing.value:
                self.note_recovery()

        is_failing.subscribe(on_change)

    def _track_outage(self) -> None:
        if _is_unreachable(self.node.cache):
            self._outage_ended_at = math.inf
        else:
            self._outage_ended_at = min(self._outage_ended_at, self.client.clock.now())

    def _admitted_pods(self) -> object:
        pods = self.pods.cache.items
        if pods is None:
            return None
        return {key: pod for key, pod in pods.items() if pod.admitted or pod.finished}

    def _node_resources(self) -> object:
        node = self.node.cache.only
        if node is None:
            return None
        return (
            node.uid,
            self.lasting(node, node.capacity),
            self.lasting(node, node.allocatable),
            node.kubelet_minor,
        )

    def _check_synced(self) -> None:
        """Sets `synced` once every informer has had its answer.

        The Node's informer tells when the API server was first reached. A failure from before that moment is
        no answer, so such an informer is woken to try again. A later failure is an answer, or else a missing
        CRD would keep us waiting for ever.
        """
        node_cache = self.node.cache
        if self._reached_at is None and _has_answer(node_cache):
            self._reached_at = node_cache.listed_at or node_cache.failed_at
            if any(_is_unreachable(informer.cache) for informer in self.all):
                self.note_recovery()
        caches = [informer.cache for informer in self.all]
        reached_at = self._reached_at
        if reached_at is None:
            return
        if all(_has_answer(cache) or cache.failed_at >= reached_at for cache in caches):
            self.synced.set(True)


def _has_answer(cache: Cache[Any]) -> bool:
    """Whether the API server has given the objects, or has said that the role forbids them."""
    return cache.items is not None or cache.forbidden


def _is_unreachable(cache: Cache[Any]) -> bool:
    """Whether the last call has failed, and not because of the role."""
    return cache.error is not None and not cache.forbidden


class Expectations:
    """The rule for a half-open watch: if a change that we know of does not arrive in time, list again.

    The three watches share their path to the API server, so all are made anew. Each reconciler has its own
    Expectations.
    """

    def __init__(
        self, informers: NodeInformers, informer: Informer[Any], *, hurries_polls: bool = False
    ) -> None:
        """With `hurries_polls`, the rule also holds where the role forbids the watch."""
        self._informers = informers
        self._informer = informer
        self._hurries_polls = hurries_polls
        self._stopwatch = Stopwatch(informers.client.clock)
        self._overdue: set[Hashable] = set()

    def check(self, missing: Iterable[Hashable]) -> float | None:
        """Takes the changes that the cache still lacks. Returns the seconds after which to check again."""
        cache = self._informer.cache
        is_hurried_poll = cache.forbidden and self._hurries_polls
        rule_applies = cache.items is not None and (not cache.error or is_hurried_poll)
        ages = self._stopwatch.ages(missing if rule_applies else ())
        overdue = {key for key, age in ages.items() if age >= timings.WATCH_LAG}
        newly_overdue = overdue - self._overdue
        self._overdue = overdue
        if newly_overdue:  # once for each change, since a static pod may never get a mirror pod
            for informer in self._informers.all:
                informer.relist()
        return soonest(*(timings.WATCH_LAG - age for key, age in ages.items() if key not in self._overdue))
