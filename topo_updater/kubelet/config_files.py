"""kubelet's configuration from its files, put together as kubelet does: the file, drop-ins, then flags."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from topo_updater.kubelet.file_names import KUBEADM_FLAGS
from topo_updater.parsing.documents import read_documents
from topo_updater.parsing.errors import BadInputError, prefixed

_FIX = "point --kubelet-config-uri and --kubelet-config-dir at kubelet's own files"
_VALUE = r"[= ]+[\\\"']*([\w.,=-]+)"
_MANAGER_FLAG = re.compile(rf"--(cpu|memory|topology)-manager-(policy-options|policy|scope){_VALUE}")
_COMMENT_LINE = re.compile(r"(?m)^\s*#.*")


class ConfigFiles(NamedTuple):
    """Where kubelet's settings are."""

    file: Path | None
    drop_ins: Path | None
    """Without it, the folder beside the file is read whose name ends in `.d`, as on EKS."""
    kubelet_root: Path | None
    """kubeadm keeps kubelet's flags there."""


def read_config_files(files: ConfigFiles) -> dict[str, Any]:
    """Merges all that the files say into a single KubeletConfiguration. Raises BadInputError."""
    paths = [files.file] if files.file else []
    paths += _drop_in_paths(files)
    merged: dict[str, Any] = {}
    for path in paths:
        with prefixed(path, _FIX):
            documents = read_documents(path, last_key_wins=True)
            merged = _merge_patch(merged, only_configuration(documents))
    if files.kubelet_root:
        with suppress(OSError):  # only kubeadm writes it
            flags = (files.kubelet_root / KUBEADM_FLAGS).read_bytes().decode("latin-1")
            merged = _with_flags(merged, _COMMENT_LINE.sub("", flags))
    return merged


def only_configuration(documents: list[Any]) -> dict[str, Any]:
    """The KubeletConfiguration among the documents of a file or of /configz. Raises BadInputError."""
    configurations = []
    for document in documents:
        if not isinstance(document, dict):
            continue
        if document.get("kind", "KubeletConfiguration") != "KubeletConfiguration":
            continue
        configuration = document.get("kubeletconfig", document)  # /configz wraps it in this key
        if isinstance(configuration, dict):
            configurations.append(configuration)
    if len(configurations) != 1:
        raise BadInputError(f"expected one KubeletConfiguration, found {len(configurations)}")
    return configurations[0]


def _drop_in_paths(files: ConfigFiles) -> list[Path]:
    folder = files.drop_ins or Path(f"{files.file}.d")
    with prefixed(folder, _FIX):
        if files.drop_ins:
            next(folder.iterdir(), None)  # rglob would pass over a folder that is missing or unreadable
        return sorted(path for path in folder.rglob("*.conf") if path.is_file())


def _merge_patch(base: Any, patch: Any) -> Any:
    """Applies a JSON merge patch: maps are merged, a null removes its key, and any other value replaces."""
    if not isinstance(patch, dict):
        return patch
    base = base if isinstance(base, dict) else {}
    merged = base | {key: _merge_patch(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _with_flags(settings: dict[str, Any], flags: str) -> dict[str, Any]:
    """Applies kubelet's flags. A flag for a map replaces the whole map, except that of the feature gates."""
    for value in re.findall(f"--feature-gates{_VALUE}", flags):
        settings = _merge_patch(settings, {"featureGates": _parse_pairs(value)})
    for manager, setting, value in _MANAGER_FLAG.findall(flags):
        key = f"{manager}Manager{setting.title().replace('-', '')}"  # as in cpuManagerPolicyOptions
        settings[key] = _parse_pairs(value) if setting == "policy-options" else value
    return settings


def _parse_pairs(text: str) -> dict[str, str]:
    """Reads a flag's value of the form `key=value,key=value`."""
    pairs = {}
    for pair in text.split(","):
        key, _, value = pair.partition("=")
        pairs[key] = value
    return pairs
