"""Our config file and kubelet's configuration. Both keep their last good value through a fault."""

import os
import time
from collections.abc import Callable
from dataclasses import replace

import structlog

from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.config.file import Config, read_config
from topo_updater.config.settings import Settings
from topo_updater.findings import Finding, FindingError, Kind
from topo_updater.kubelet.configuration import configz_uri, read_kubelet_config
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.pacing import Backoff
from topo_updater.parsing.text import printable
from topo_updater.topology.snapshot import KubeletConfig

log = structlog.get_logger()
_EDITOR_SECONDS = 0.2
_CONFIGZ_SECONDS = 600


class ConfigFile:
    def __init__(self, settings: Settings) -> None:
        """Raises BadInputError: at the start there is no good value to keep."""
        self._path = settings.config
        found = read_config(self._path)
        self._has_existed = found is not None
        self.value = found or Config()
        self.findings: list[Finding] = []

    def reload(self) -> None:
        try:
            found = read_config(self._path)
            if found in (None, Config()) and self.value != Config():
                time.sleep(_EDITOR_SECONDS)  # while an editor saves, the file is gone or empty
                found = read_config(self._path)
            if found is None and self._has_existed:
                raise BadInputError(
                    f"{printable(self._path)} has gone; to have no config, leave an empty file"
                )
        except Exception as error:  # this runs on the main loop, and one edit reaches every node
            self.findings = [
                Finding(Kind.CONFIG_INVALID, str(error), str(error), "The last good config stays")
            ]
            return
        self.findings = []
        self._has_existed = found is not None
        if found is not None and found != self.value:
            self.value = found
            log.info("config reloaded", path=str(self._path))


class KubeletConfigSource:
    def __init__(
        self, settings: Settings, watches: NodeWatches | None, on_change: Callable[[], None] = lambda: None
    ) -> None:
        self._settings = settings
        self._watches = watches
        self._on_change = on_change
        self._backoff = Backoff(0.1, 5)
        self._fallback = Backoff(1, 600)
        self._read: KubeletConfig | None = None
        self._served_by = ""
        self._read_at = 0.0
        self._tried: list[str] = []
        self.findings: list[Finding] = []

    def value(self, config: Config) -> KubeletConfig | None:
        policy = self._settings.topology_manager_policy or config.kubelet.topology_manager_policy
        scope = self._settings.topology_manager_scope or config.kubelet.topology_manager_scope
        known = self._read or (KubeletConfig() if policy and scope else None)
        return known and replace(known, policy=policy or known.policy, scope=scope or known.scope)

    def has_new_source(self) -> bool:
        """As when the Node, which tells kubelet's address, has just been read."""
        return self._uris() != self._tried

    def is_due(self) -> bool:
        """/configz costs more than a scan, and changes only with a restart, which is noticed at once."""
        return not self._served_by.startswith("https") or time.monotonic() - self._read_at > _CONFIGZ_SECONDS

    def refresh(self) -> float | None:
        """Returns the seconds after which to try again, if it failed."""
        before = self._read, self.findings
        errors: list[FindingError] = []
        self._tried = uris = self._uris()
        # The file misses kubelet's flags and drop-ins, so it never replaces what /configz has told.
        for uri in uris[:1] if self._served_by in uris[:1] else uris:
            try:
                self._read = read_kubelet_config(
                    uri, self._settings.api_auth_token_file, self._settings.kubelet_ca_file
                )
                if errors and uri != self._served_by:
                    cause = errors[0].finding.message
                    log.info("using kubelet's config file, which misses its flags", source=uri, cause=cause)
                self._served_by, self._read_at, self.findings = uri, time.monotonic(), []
                break
            except FindingError as error:
                errors.append(error)
        else:
            self.findings = [errors[0].finding if errors else _NO_SOURCE]
        if before != (self._read, self.findings):
            self._on_change()
        if self.findings:
            return self._backoff.next_delay()
        self._backoff.reset()
        may_pass = errors and "403" not in errors[0].finding.message
        return self._fallback.next_delay() if may_pass else None

    def _uris(self) -> list[str]:
        settings = self._settings
        if settings.kubelet_config_uri:
            return [settings.kubelet_config_uri]
        node = self._watches.node.view.only if self._watches else None
        address = settings.node_address or (node.address if node else "")
        uris = [configz_uri(address, node.kubelet_port if node else 10250)] if address else []
        if settings.kubelet_state_dir and os.path.isfile(file := settings.kubelet_state_dir / "config.yaml"):  # noqa: PTH113
            uris.append(file.as_uri())
        return uris


_NO_SOURCE = Finding(
    Kind.KUBELET_CONFIG_UNREADABLE,
    "kubelet",
    "cannot read kubelet's configuration: its address is not known, and its root holds no config.yaml",
    "Set NODE_ADDRESS or --kubelet-config-uri",
)
