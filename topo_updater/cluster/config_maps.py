"""The ConfigMaps that the config refers to."""

from collections.abc import Callable, Mapping, Set

from topo_updater.cluster.client import Client
from topo_updater.cluster.informer import Informer, Selection
from topo_updater.cluster.problems import explain_error
from topo_updater.findings import Finding
from topo_updater.runtime import Manager, Signal

Data = Mapping[str, str]


class ConfigMapInformers:
    """One informer per ConfigMap, started by the first reference to it and stopped with the last."""

    def __init__(
        self, client: Client, manager: Manager | None = None, reset_on: Signal | None = None
    ) -> None:
        """Without a manager, each ConfigMap is read once and not watched."""
        self._client, self._manager, self._reset_on = client, manager, reset_on
        self._stops: dict[str, Callable[[], None]] = {}
        self.informers: dict[str, Informer[Data]] = {}
        self.changed = Signal()

    def follow(self, references: Set[str]) -> dict[str, Data | None]:
        """Data by `namespace/name`: None for one that does not exist, and no entry for one not yet read."""
        for reference in self._stops.keys() - references:
            self._stops.pop(reference)()
        self.informers = {one: self.informers.get(one) or self._start(one) for one in references}
        caches = {reference: informer.cache for reference, informer in self.informers.items()}
        return {reference: cache.only for reference, cache in caches.items() if cache.items is not None}

    def findings(self) -> list[Finding]:
        """One for each ConfigMap that cannot be read."""
        cost = "resources that need it keep their last value"
        errors = {reference: informer.cache.error for reference, informer in sorted(self.informers.items())}
        return [explain_error(e, "watch", f"the ConfigMap {name}", cost) for name, e in errors.items() if e]

    def _start(self, reference: str) -> Informer[Data]:
        namespace, name = reference.split("/")
        selection = Selection(f"/api/v1/namespaces/{namespace}/configmaps", "metadata.name", name)
        informer: Informer[Data] = Informer(self._client, selection, lambda found: found.get("data") or {})
        informer.changed.subscribe(self.changed.fire)
        if self._manager:
            self._stops[reference] = informer.start(self._manager, self._reset_on)
        else:
            informer.list_once()
        return informer
