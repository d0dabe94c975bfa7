"""Our few writes about the Node. Each names the version that it was decided on, so none undoes another's."""

from collections.abc import Mapping
from datetime import UTC, datetime

from topo_updater.cluster.client import MERGE_PATCH, Client, Json
from topo_updater.cluster.objects import FIELD_MANAGER, ApiNode
from topo_updater.findings import Finding


class NodeWriter:
    def __init__(self, client: Client, node_name: str) -> None:
        self._client = client
        self._name = node_name

    def set_resources(
        self, node: ApiNode, amounts: Mapping[str, int | None], annotations: Mapping[str, str | None]
    ) -> None:
        """None deletes a key. Amounts and annotations land together or not at all."""
        quantities = {name: None if amount is None else str(amount) for name, amount in amounts.items()}
        status = {"capacity": quantities, "allocatable": quantities}
        metadata = {"resourceVersion": node.version, "annotations": dict(annotations)}
        self._patch("/status", {"metadata": metadata, "status": status})

    def remove_taint(self, node: ApiNode, key: str) -> None:
        others = [taint for taint in node.taints if taint.get("key") != key]
        self._patch("", {"metadata": {"resourceVersion": node.version}, "spec": {"taints": others or None}})

    def post_event(self, finding: Finding) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"generateName": f"{self._name[:50].rstrip('.-')}-"},
            # kubelet too gives the name as the UID, and `kubectl describe node` looks for that.
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": self._name, "uid": self._name},
            "type": "Warning",
            "reason": finding.kind.title().replace("-", ""),
            "message": str(finding)[:1024],
            "source": {"component": FIELD_MANAGER, "host": self._name},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._client.call("POST", "/api/v1/namespaces/default/events", body=event)

    def _patch(self, subresource: str, body: Json) -> None:
        path = f"/api/v1/nodes/{self._name}{subresource}"
        self._client.call("PATCH", path, {"fieldManager": FIELD_MANAGER}, body, MERGE_PATCH)
