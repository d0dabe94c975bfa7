"""The three things that the API server tells us about our node."""

from collections.abc import Callable
from typing import Any

from topo_updater.cluster.client import Client
from topo_updater.cluster.nrt_writer import NRT_PATH
from topo_updater.cluster.objects import ApiNode, ApiNrt, ApiPod
from topo_updater.cluster.problems import NRT_PLURAL, explain_error
from topo_updater.cluster.watch import Selection, Watch
from topo_updater.findings import Finding, Kind
from topo_updater.parsing.text import quoted


class NodeWatches:
    def __init__(
        self,
        client: Client,
        node_name: str,
        on_change: Callable[[], None],
        on_nrt: Callable[[], None] | None,
        on_node: Callable[[], None] = lambda: None,
    ) -> None:
        """Without `on_nrt` the published object is not read. `on_change` is spared labels and annotations."""
        self._on_any_node_change = on_node
        self._node_facts: object = None
        self._node_name = node_name
        self._on_change = on_change
        self._node_answered_at = 0.0
        self.node = Watch(
            client, Selection("/api/v1/nodes", "metadata.name", node_name), ApiNode.of, self._on_node
        )
        self.pods = Watch(client, Selection("/api/v1/pods", "spec.nodeName", node_name), ApiPod.of, on_change)
        self.nrt = Watch(
            client, Selection(NRT_PATH, "metadata.name", node_name), ApiNrt.of, on_nrt or on_change
        )
        self.all: list[Watch[Any]] = [self.node, self.pods, *([self.nrt] if on_nrt else [])]

    def _on_node(self) -> None:
        view = self.node.view
        if not self._node_answered_at and (view.items is not None or view.forbidden):
            self._node_answered_at = view.listed_at or view.failed_at
            self.retry_now()
        node = view.only
        facts = node and (
            node.uid,
            node.capacity,
            node.allocatable,
            node.address,
            node.kubelet_port,
            view.error,
        )
        if not facts or facts != self._node_facts:
            self._node_facts = facts
            self._on_change()
        self._on_any_node_change()

    def retry_now(self) -> None:
        """The server is back: no need to sit out a back-off."""
        for watch in self.all:
            watch.retry_now()

    def have_answered(self) -> bool:
        """Whether each has had its say since the server was first reached, so that a write is complete."""
        views = [watch.view for watch in self.all]
        return bool(self._node_answered_at) and all(
            view.items is not None or view.forbidden or view.failed_at >= self._node_answered_at
            for view in views
        )

    def findings(self) -> list[Finding]:
        findings = []
        for watch, resource, blind in (
            (self.node, "nodes", "the object has no owner"),
            (self.pods, "pods", "what only an init container holds is counted as free"),
            (self.nrt, NRT_PLURAL, "the object is written again on each timer cycle"),
        ):
            view = watch.view
            if view.error:
                consequence = blind if view.items is None else "they are read once a minute"
                findings.append(
                    explain_error(view.error, "watch", resource, consequence if view.forbidden else "")
                )
        if self.node.view.items == {}:
            message = f"the cluster has no Node {quoted(self._node_name)}"
            findings.append(Finding(Kind.NODE_MISSING, "node", message, "Check --node-name or NODE_NAME"))
        return findings
