"""The three watches that fill the index, and that of the quotas."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from topo_updater.cluster.client import Client
from topo_updater.cluster.informer import FeedingInformer, Informer, Selection
from topo_updater.cluster.problems import explain_error
from topo_updater.findings import Finding
from topo_updater.nrt.schema import NRT_PATH, NRT_PLURAL
from topo_updater.runtime import Manager, Signal
from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.state.pod import Scope, WatchedNode, WatchedObject, WatchedPod
from topo_updater.webhook.state.quotas import Quotas


class WebhookInformers:
    """All pods, Nodes, objects and ResourceQuotas of the cluster."""

    def __init__(self, client: Client, scope: Scope) -> None:
        self.client = client
        self.scope = scope
        self.index = index = ClusterIndex(client.clock)
        read_pod = partial(WatchedPod.of, scope=scope)
        self._feeding: dict[str, FeedingInformer[Any]] = {
            "pods": FeedingInformer(client, Selection("/api/v1/pods"), read_pod, index.put_pod),
            "nodes": FeedingInformer(client, Selection("/api/v1/nodes"), WatchedNode.of, index.put_node),
            NRT_PLURAL: FeedingInformer(
                client,
                Selection(NRT_PATH),
                WatchedObject.of,
                index.put_object,
                put_listed=partial(index.put_object, is_listed=True),
            ),
        }
        self.quotas = Quotas(client, scope.own_namespace)
        self._by_resource: dict[str, Informer[Any]] = {
            **self._feeding,
            "resourcequotas": self.quotas.informer,
        }
        self.health_changed = Signal(*(informer.changed for informer in self._by_resource.values()))

    def start(self, manager: Manager) -> None:
        """Runs the informers on loops of the manager."""
        self.health_changed.subscribe(lambda: manager.findings.report("informers", self._findings()))
        for informer in self._by_resource.values():
            informer.start(manager)

    def why_not_synced(self) -> str | None:
        """Why the index cannot be believed. Any thread may call it."""
        for resource, informer in self._by_resource.items():
            cache = informer.cache
            if cache.error:
                return f"cannot watch {resource}: {cache.error}"
            if cache.items is None:
                return f"the {resource} have not been read yet"
        return None

    def are_watching(self) -> bool:
        """False between two watches, when the index may be behind with no error."""
        return all(informer.is_watching for informer in self._feeding.values())

    def _findings(self) -> Iterator[Finding]:
        for resource, informer in self._by_resource.items():
            if error := informer.cache.error:
                yield explain_error(error, "watch", resource, "every binding is allowed")
