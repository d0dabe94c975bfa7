"""One watch per referenced ConfigMap, started by the first reference and stopped with the last."""

from collections.abc import Callable, Mapping, Set

from topo_updater.cluster.client import Client, Json
from topo_updater.cluster.problems import explain_error
from topo_updater.cluster.watch import Selection, Watch
from topo_updater.findings import Finding

Data = Mapping[str, str]


def _data(config_map: Json) -> Data:
    return dict(config_map.get("data") or {})


class ConfigMaps:
    def __init__(self, client: Client, on_change: Callable[[], None] | None) -> None:
        """Without `on_change`, each is read once and not watched."""
        self._client = client
        self._on_change = on_change
        self._watches: dict[str, Watch[Data]] = {}

    def __len__(self) -> int:
        return len(self._watches)

    def follow(self, references: Set[str]) -> dict[str, Data | None]:
        """By `namespace/name`: None for one that does not exist, and no entry for one not yet read."""
        for reference in self._watches.keys() - references:
            self._watches.pop(reference).stop()
        for reference in references - self._watches.keys():
            namespace, name = reference.split("/")
            selection = Selection(f"/api/v1/namespaces/{namespace}/configmaps", "metadata.name", name)
            self._watches[reference] = watch = Watch(
                self._client, selection, _data, self._on_change or _nothing
            )
            watch.start() if self._on_change else watch.read_once()
        views = {reference: watch.view for reference, watch in self._watches.items()}
        return {reference: view.only for reference, view in views.items() if view.items is not None}

    def findings(self) -> list[Finding]:
        return [
            explain_error(
                error, "watch", f"the ConfigMap {reference}", "resources that need it keep their last value"
            )
            for reference, watch in self._watches.items()
            if (error := watch.view.error)
        ]


def _nothing() -> None:
    pass
