"""The config file: a superset of NFD's, in which every key is optional."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from topo_updater.config.settings import Settings
from topo_updater.karpenter.overlay import MAX_ENTRIES, OverlayEntry
from topo_updater.mock.config import Mock
from topo_updater.parsing.documents import read_documents
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.model import Model
from topo_updater.parsing.text import printable, quoted
from topo_updater.topology.rules import Inference, PodPattern, Rules
from topo_updater.topology.snapshot import Policy, Scope


class KubeletOverride(Model):
    topology_manager_policy: Policy | None = None
    topology_manager_scope: Scope | None = None


class Config(Model):
    exclude_list: Mapping[str, tuple[str, ...] | None] = Field(default_factory=dict)
    pod_exclude: tuple[PodPattern, ...] = ()
    kubelet: KubeletOverride = Field(default_factory=KubeletOverride)
    inference: Inference = Field(default_factory=Inference)
    mock: Mock = Field(default_factory=Mock)
    overlay: tuple[OverlayEntry, ...] = Field(default=(), max_length=MAX_ENTRIES)


def read_config(path: Path | None) -> Config | None:
    """None if there is no such file."""
    if path is None:
        return None
    try:
        return Config.read(_joined(read_documents(path)))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInputError(
            f"{printable(path)}: {error.strerror}; point --config at a readable file"
        ) from None
    except BadInputError as error:
        raise BadInputError(f"{printable(path)}: {error}") from None


def _joined(documents: list[Any]) -> dict[str, Any]:
    joined: dict[str, Any] = {}
    for document in documents:
        if not isinstance(document, dict):
            raise BadInputError(f"must be a mapping with keys such as excludeList, not {quoted(document)}")
        if twice := [key for key in document if joined.get(key, document[key]) != document[key]]:
            raise BadInputError(f"the key {quoted(twice[0])} is in two documents; keep one")
        joined |= document
    return joined


def rules_of(settings: Settings, config: Config) -> Rules:
    excluded = (name for node in ("*", settings.node_name) for name in config.exclude_list.get(node) or ())
    return Rules(
        excluded_resources=frozenset(excluded),
        excluded_pods=config.pod_exclude,
        namespace=settings.watch_namespace,
        inference=config.inference,
        list_unmanaged=settings.list_unmanaged,
        fingerprint=settings.pods_fingerprint_method if settings.pods_fingerprint else None,
    )
