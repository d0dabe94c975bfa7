"""Keeps kubelet's configuration current, from its /configz endpoint or else from its files."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import structlog

from topo_updater.admission import versions
from topo_updater.cluster.client import ApiError
from topo_updater.cluster.queries import can_i
from topo_updater.findings import Finding, Kind
from topo_updater.kubelet import file_names
from topo_updater.kubelet.config_files import ConfigFiles
from topo_updater.kubelet.configuration import (
    ConfigUnreadableError,
    configz_uri,
    file_of,
    read_kubelet_config,
)
from topo_updater.nrt.informers import NodeInformers
from topo_updater.runtime import RetryError, Value, timings
from topo_updater.settings import Settings
from topo_updater.topology.snapshot import KubeletConfig

log = structlog.get_logger()
_NO_SOURCE = Finding(
    kind=Kind.KUBELET_CONFIG_UNREADABLE,
    subject="kubelet",
    message=(
        "cannot read kubelet's configuration: its address is not known, and its root holds no config.yaml"
    ),
    fix="Set NODE_ADDRESS or --kubelet-config-uri",
)
_Source = str | ConfigFiles
"""The URI of /configz, or kubelet's files."""


class _Reading(NamedTuple):
    """A configuration, and where it came from."""

    config: KubeletConfig
    source: _Source
    failure: ConfigUnreadableError | None
    """Why /configz did not serve, if the files had to."""


class KubeletConfigReader:
    """The reconciler that publishes kubelet's configuration. The last good value stays through a fault."""

    def __init__(self, settings: Settings, informers: NodeInformers) -> None:
        self._settings = settings
        self._informers = informers
        self._served_by: _Source | None = None
        self.sources = Value.derived(informers.node.changed, self._sources)
        """Fires when the Node tells kubelet's address."""
        self.config: Value[KubeletConfig | None] = Value(None)

    def reconcile(self) -> float | None:
        """Reads the first source that answers. If /configz has failed in a way that may pass, it retries."""
        config, source, failure = self._read()
        if failure and source != self._served_by:
            log.info("using kubelet's config files, which may miss its flags", cause=failure.finding.message)
        status = failure.http_status if failure else None
        follows_outage = self._may_be_cached_refusal(status)
        awaits_configz = follows_outage or status not in (None, 403)
        self._served_by = source
        self.config.set(replace(config, awaits_configz=awaits_configz, follows_outage=follows_outage))
        if awaits_configz:
            raise RetryError(timings.CONFIGZ_FALLBACK_BACKOFF)
        interval = self._settings.sleep_interval
        if interval <= 0:
            return None
        return interval if config.from_files else max(interval, timings.CONFIGZ_INTERVAL)

    def _read(self) -> _Reading:
        """Tries the sources in order. Raises RetryError if none answers."""
        settings = self._settings
        sources = self._sources()
        # The files may miss some of kubelet's flags, so they never replace what /configz has told.
        if sources and sources[0] == self._served_by:
            sources = sources[:1]
        first_failure: ConfigUnreadableError | None = None
        for source in sources:
            try:
                config = read_kubelet_config(source, settings.api_auth_token_file, settings.kubelet_ca_file)
            except ConfigUnreadableError as error:
                first_failure = first_failure or error
            else:
                return _Reading(config, source, first_failure)
        raise RetryError(
            timings.KUBELET_CONFIG_BACKOFF, first_failure.finding if first_failure else _NO_SOURCE
        )

    def _may_be_cached_refusal(self, http_status: int | None) -> bool:
        """Whether /configz may have refused us only because of a recent outage of the API server.

        kubelet asks the API server who we are and what we may read, and caches a refusal for a while. A 403
        is real, though, if RBAC does not allow us to read /configz.
        """
        is_outage_recent = self._informers.since_outage() < timings.CONFIGZ_WAIT_AFTER_OUTAGE
        if not (is_outage_recent and http_status):
            return False
        return http_status != 403 or self._may_read_configz()

    def _may_read_configz(self) -> bool:
        """Whether RBAC allows it, or cannot be asked. Before 1.33, kubelet checks only nodes/proxy."""
        node = self._informers.node.cache.only
        minor = (node.kubelet_minor if node else None) or versions.DEFAULT_MINOR
        needs = ["nodes/proxy"]
        if versions.AUTHORIZES_CONFIGZ_ON_ITS_OWN.holds_in(minor):
            needs.insert(0, "nodes/configz")
        with suppress(ApiError):
            return any(can_i(self._informers.client, "get", resource) for resource in needs)
        return True

    def _sources(self) -> list[_Source]:
        """The places to read, the best first. A URI from the flags is the only source."""
        settings = self._settings
        root = settings.kubelet_state_dir
        drop_ins = settings.kubelet_config_dir
        if uri := settings.kubelet_config_uri:
            file = file_of(uri)
            return [ConfigFiles(file, drop_ins, root) if file else uri]
        sources: list[_Source] = []
        node = self._informers.node.cache.only
        address = settings.node_address or (node.address if node else "")
        if address:
            sources.append(configz_uri(address, node.kubelet_port if node else 10250))
        if root and os.path.isfile(root / file_names.CONFIG):  # noqa: PTH113
            sources.append(ConfigFiles(root / file_names.CONFIG, drop_ins, root))
        elif drop_ins:
            sources.append(ConfigFiles(None, drop_ins, root))
        return sources
