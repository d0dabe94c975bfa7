"""Gather what the mock resources depend on: ConfigMaps, HAMi's device config and host devices."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from topo_updater.cluster.client import Client
from topo_updater.cluster.objects import ApiNode
from topo_updater.cluster.references import ConfigMaps, Data
from topo_updater.config.settings import Settings
from topo_updater.findings import Finding
from topo_updater.host.dev import folder_to_watch, match_devices
from topo_updater.mock.config import Hami, Mock
from topo_updater.mock.desired import DesiredResource, Inputs, bad_input, desired_resources
from topo_updater.mock.vendors import Vendor, configured_vendors
from topo_updater.parsing.documents import parse_documents, read_documents
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable

_DEVICE_CONFIG_KEYS = ("device-config.yaml", "ascend-config.yaml")  # HAMi 2.4.0 has only the second


@dataclass(frozen=True)
class Wanted:
    wishes: Mapping[str, DesiredResource]
    hami_is_unknown: bool
    """Its names cannot be told now, so those on record keep their values."""
    findings: list[Finding]
    device_folders: list[Path]


class MockInputs:
    def __init__(self, settings: Settings, client: Client, on_change: Callable[[], None] | None) -> None:
        self._settings = settings
        self._has_existed = ""
        self.config_maps = ConfigMaps(client, on_change)

    def wanted(self, config: Mock, node: ApiNode, zones: Set[int]) -> Wanted:
        file, dev_root = self._settings.device_config_file, self._settings.dev_root
        if file and not config.hami:
            config = config.model_copy(update={"hami": Hami()})
        resources = config.resources_on(node.labels).values()
        entries = (one.count_from.config_map_key for one in resources if one.count_from)
        references = {entry.reference for entry in entries if entry}
        config_maps = self.config_maps.follow(
            references | ({config.hami.config_map} if config.hami and not file else set())
        )
        findings = self.config_maps.findings()
        vendors = self._vendors(config.hami, config_maps, findings) if config.hami else ()
        patterns = {device.path for one in resources for device in one.devices}
        devices = {pattern: match_devices(dev_root, pattern) for pattern in patterns}
        inputs = Inputs(node.labels, node.annotations, node.capacity, config_maps, vendors, devices, zones)
        wishes, about_wishes = desired_resources(config, inputs)
        folders = sorted({folder_to_watch(dev_root, pattern) for pattern in patterns})
        return Wanted(wishes, vendors is None, findings + about_wishes, folders)

    def _vendors(
        self, hami: Hami, config_maps: Mapping[str, Data | None], findings: list[Finding]
    ) -> tuple[Vendor, ...] | None:
        file = self._settings.device_config_file
        try:
            if file:
                return read_device_config(file)
            if hami.config_map not in config_maps:
                return None
            data = config_maps[hami.config_map]
            if data is None and self._has_existed == hami.config_map:
                raise BadInputError("has gone, and the built-in names and factor may differ")
            if data is None:
                return configured_vendors()
            self._has_existed = hami.config_map
            if (key := next((key for key in _DEVICE_CONFIG_KEYS if key in data), None)) is None:
                raise BadInputError(f"has no key {_DEVICE_CONFIG_KEYS[0]}")
            return _vendors_in(data[key])
        except BadInputError as error:
            findings.append(
                bad_input("HAMi's device config" if file else f"the ConfigMap {hami.config_map}", error)
            )
            return None


def read_device_config(file: Path) -> tuple[Vendor, ...]:
    try:
        status = file.stat()
        return _vendors_of_file(file, status.st_ino, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise BadInputError(f"{printable(file)}: {error.strerror}; check --device-config-file") from None
    except BadInputError as error:
        raise BadInputError(f"{printable(file)}: {error}") from None


@lru_cache(maxsize=1)
def _vendors_of_file(file: Path, *_identity: int) -> tuple[Vendor, ...]:
    return configured_vendors(read_documents(file))


@lru_cache(maxsize=1)
def _vendors_in(text: str) -> tuple[Vendor, ...]:
    return configured_vendors(parse_documents(text.removeprefix("\ufeff")))
