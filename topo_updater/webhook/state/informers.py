"""The three watches that fill the index, and those of the quotas, the budgets and the namespaces."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from topo_updater.admission.alignment import Alignment, alignment_of
from topo_updater.cluster.client import Client, Json
from topo_updater.cluster.informer import FeedingInformer, Informer, Selection
from topo_updater.cluster.label_selector import LabelSelector
from topo_updater.cluster.objects import ApiNode
from topo_updater.cluster.problems import explain_error
from topo_updater.findings import Finding
from topo_updater.fleet.budgets import BUDGETS_PATH, DisruptionBudget, DisruptionBudgets
from topo_updater.nrt.schema import NRT_PATH, NRT_PLURAL
from topo_updater.runtime import Manager, Signal, Value
from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.state.pod import WatchedPod, interned
from topo_updater.webhook.state.protection import Protection
from topo_updater.webhook.state.quotas import Quotas
from topo_updater.webhook.state.refused_labels import RefusedLabels
from topo_updater.webhook.state.scope import Scope


class WebhookInformers:
    """All of the cluster that a replica reads, apart from its own certificate and configurations."""

    def __init__(self, client: Client, scope: Scope, namespace_selector: Value[LabelSelector]) -> None:
        self.client = client
        self.scope = scope
        self.index = index = ClusterIndex(client.clock)
        read_pod = partial(WatchedPod.of, scope=scope)
        self._feeding: dict[str, FeedingInformer[Any]] = {
            "pods": FeedingInformer(client, Selection("/api/v1/pods"), read_pod, index.put_pod),
            "nodes": FeedingInformer(client, Selection("/api/v1/nodes"), lean_node, index.put_node),
            NRT_PLURAL: FeedingInformer(
                client,
                Selection(NRT_PATH),
                index.parse_object,
                index.put_object,
                put_listed=partial(index.put_object, is_listed=True),
            ),
        }
        self.quotas = Quotas(client, scope.own_namespace)
        self.refused_labels = RefusedLabels(client.clock)
        self.budgets = Informer(client, Selection(BUDGETS_PATH), DisruptionBudget.of)
        self.namespaces = Informer(client, Selection("/api/v1/namespaces"), _labels_of)
        self._namespace_selector = namespace_selector
        self._last_protection: tuple[tuple[object, ...], Protection] | None = None
        self._by_resource: dict[str, Informer[Any]] = {
            **self._feeding,
            "resourcequotas": self.quotas.informer,
            "poddisruptionbudgets": self.budgets,
            "namespaces": self.namespaces,
        }
        self.changed = Signal(*(informer.changed for informer in self._by_resource.values()))
        """The signal fires for an error, a list, and a change of a quota, a budget or a namespace."""

    def start(self, manager: Manager) -> None:
        """Runs the informers on loops of the manager."""
        self.changed.subscribe(lambda: manager.findings.report("informers", self._findings()))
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

    def knows_the_pods(self) -> bool:
        """Whether the index has the pods, whatever else it lacks."""
        cache = self._feeding["pods"].cache
        return cache.items is not None and not cache.error

    def protection(self) -> Protection:
        """The budgets and the selected namespaces as they are now. Any thread may call it."""
        budgets = self.budgets.cache.items or {}
        namespaces = self.namespaces.cache.items or {}
        selector = self._namespace_selector.value
        # A cache replaces its items only when they change, so this comparison mostly goes by identity.
        sources = (budgets, namespaces, selector)
        last = self._last_protection
        if last is None or last[0] != sources:
            selected = frozenset(name for name, labels in namespaces.items() if selector.matches(labels))
            last = self._last_protection = (
                sources,
                Protection(DisruptionBudgets(budgets.values()), selected),
            )
        unlabellable = self.refused_labels.current.value.keys()
        return last[1]._replace(unlabellable=unlabellable) if unlabellable else last[1]

    def alignment_of(self, namespace: str, labels: Mapping[str, str]) -> tuple[Alignment, str | None]:
        """What a pod with these labels asks for, and the label's value if that is wrong."""
        of_namespace = (self.namespaces.cache.items or {}).get(namespace, {})
        return alignment_of(self.scope.alignment, labels, of_namespace)

    def as_it_asks(self, pod: WatchedPod) -> WatchedPod:
        """A waiting pod may require alignment by its labels, although it has no term that says so."""
        alignment, _ = self.alignment_of(pod.namespace, pod.labels)
        return pod.needing_alignment() if alignment is Alignment.REQUIRED else pod

    def prefers_alignment(self, pod: WatchedPod) -> bool:
        """Whether the pod waits, and wants to be aligned but may run split."""
        alignment, _ = self.alignment_of(pod.namespace, pod.labels)
        return alignment is Alignment.PREFERRED and bool(pod.waiting) and not pod.requests.must_be_aligned

    def are_watching(self) -> bool:
        """Whether each watch is open. Between two watches, the index may be behind with no error."""
        return all(informer.is_watching for informer in self._feeding.values())

    def _findings(self) -> Iterator[Finding]:
        for resource, informer in self._by_resource.items():
            if error := informer.cache.error:
                yield explain_error(error, "watch", resource, "every binding is allowed")


def lean_node(raw_node: Json) -> ApiNode:
    """A Node without its annotations, and with labels that it shares with other Nodes."""
    node = ApiNode.of(raw_node)
    return replace(node, labels=interned(node.labels), annotations={})


def _labels_of(namespace: Json) -> dict[str, str]:
    return interned(namespace["metadata"].get("labels") or {})
