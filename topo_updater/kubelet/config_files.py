"""kubelet's configuration from its files, put together as kubelet does: the file, drop-ins, then flags."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from topo_updater.parsing.documents import read_documents
from topo_updater.parsing.errors import BadInputError, prefixed

_FIX = "point --kubelet-config-uri and --kubelet-config-dir at kubelet's own files"
_VALUE = r"[= ]+[\\\"']*([\w.,=-]+)"
_FLAG = re.compile(rf"--(cpu|memory|topology)-manager-(policy-options|policy|scope){_VALUE}")


class ConfigFiles(NamedTuple):
    """Where kubelet's settings are."""

    file: Path | None
    drop_ins: Path | None
    """Without it, the folder beside the file is read whose name ends in `.d`, as on EKS."""
    kubelet_root: Path | None
    """kubeadm keeps kubelet's flags there."""


def read_config_files(files: ConfigFiles) -> dict[str, Any]:
    """One KubeletConfiguration with all that the files say. Raises BadInputError."""
    folder = files.drop_ins or Path(f"{files.file}.d")
    with prefixed(folder, _FIX):
        if files.drop_ins:
            next(folder.iterdir(), None)  # rglob would pass over a folder that is missing or unreadable
        drop_ins = sorted(path for path in folder.rglob("*.conf") if path.is_file())
    merged: dict[str, Any] = {}
    for path in filter(None, [files.file, *drop_ins]):
        with prefixed(path, _FIX):
            merged = _merge_patch(merged, one_configuration(read_documents(path, last_key_wins=True)))
    with suppress(OSError):  # only kubeadm writes it
        flags = (files.kubelet_root / "kubeadm-flags.env").read_bytes() if files.kubelet_root else b""
        merged = _with_flags(merged, re.sub(r"(?m)^\s*#.*", "", flags.decode("latin-1")))
    return merged


def one_configuration(documents: list[Any]) -> dict[str, Any]:
    """The KubeletConfiguration among the documents of a file or of /configz. Raises BadInputError."""
    mappings = (document for document in documents if isinstance(document, dict))
    wanted = (one for one in mappings if one.get("kind", "KubeletConfiguration") == "KubeletConfiguration")
    found = [one for document in wanted if isinstance(one := document.get("kubeletconfig", document), dict)]
    if len(found) != 1:
        raise BadInputError(f"expected one KubeletConfiguration, found {len(found)}")
    return found[0]


def _merge_patch(base: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    base = base if isinstance(base, dict) else {}
    merged = base | {key: _merge_patch(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _with_flags(settings: dict[str, Any], flags: str) -> dict[str, Any]:
    """A flag for a map replaces the whole map, except that of the feature gates."""
    for value in re.findall(f"--feature-gates{_VALUE}", flags):
        settings = _merge_patch(settings, {"featureGates": _pairs(value)})
    for manager, name, value in _FLAG.findall(flags):
        settings[f"{manager}Manager{name.title().replace('-', '')}"] = (
            _pairs(value) if "options" in name else value
        )
    return settings


def _pairs(value: str) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in value.split(","))
