"""Keeps kubelet's configuration current, from its /configz endpoint or else from its config file."""

import os

import structlog

from topo_updater.cluster.node_informers import NodeInformers
from topo_updater.config.settings import Settings
from topo_updater.findings import Finding, FindingError, Kind
from topo_updater.kubelet.configuration import configz_uri, read_kubelet_config
from topo_updater.runtime import RetryError, Value, timings
from topo_updater.topology.snapshot import KubeletConfig

log = structlog.get_logger()
_NO_SOURCE = Finding(
    Kind.KUBELET_CONFIG_UNREADABLE,
    "kubelet",
    "cannot read kubelet's configuration: its address is not known, and its root holds no config.yaml",
    "Set NODE_ADDRESS or --kubelet-config-uri",
)


class KubeletConfigReader:
    """The reconciler that publishes kubelet's configuration. The last good value stays through a fault."""

    def __init__(self, settings: Settings, informers: NodeInformers) -> None:
        self._settings, self._informers = settings, informers
        self._served_by = ""
        self.sources = Value.derived(informers.node.changed, self._uris)
        """Fires when the Node tells kubelet's address."""
        self.config: Value[KubeletConfig | None] = Value(None)

    def reconcile(self) -> float | None:
        """Reads the first source that answers."""
        settings, uris = self._settings, self._uris()
        failures: list[Finding] = []
        # The file misses kubelet's flags and drop-ins, so it never replaces what /configz has told.
        for uri in uris[:1] if self._served_by in uris[:1] else uris:
            try:
                self.config.set(
                    read_kubelet_config(uri, settings.api_auth_token_file, settings.kubelet_ca_file)
                )
                break
            except FindingError as error:
                failures.append(error.finding)
        else:
            raise RetryError(timings.KUBELET_CONFIG_BACKOFF, next(iter(failures), _NO_SOURCE))
        cause = failures[0].message if failures else ""
        if cause and uri != self._served_by:
            log.info("using kubelet's config file, which misses its flags", source=uri, cause=cause)
        self._served_by = uri
        if cause and "403" not in cause:
            raise RetryError(timings.CONFIGZ_FALLBACK_BACKOFF)
        at_least = timings.CONFIGZ_INTERVAL if uri.startswith("https") else 0
        return max(settings.sleep_interval, at_least) if settings.sleep_interval > 0 else None

    def _uris(self) -> list[str]:
        settings, node = self._settings, self._informers.node.cache.only
        if settings.kubelet_config_uri:
            return [settings.kubelet_config_uri]
        address = settings.node_address or (node.address if node else "")
        uris = [configz_uri(address, node.kubelet_port if node else 10250)] if address else []
        if settings.kubelet_state_dir and os.path.isfile(file := settings.kubelet_state_dir / "config.yaml"):  # noqa: PTH113
            uris.append(file.as_uri())
        return uris
