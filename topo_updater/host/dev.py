"""The host's /dev, as the pod sees it under --dev-root."""

import glob
import os
import re
from pathlib import Path


def match_devices(dev_root: Path, pattern: str) -> list[str]:
    """The host paths that `pattern`, a path below /dev, matches."""
    found = glob.glob(pattern.removeprefix("/dev/"), root_dir=dev_root)  # noqa: PTH207 - it ignores errors
    return sorted(f"/dev/{name}" for name in found if _is_device(dev_root, dev_root / name))


def folder_to_watch(dev_root: Path, pattern: str) -> Path:
    """The deepest folder that the pattern spells out. Below a glob, the timer covers."""
    return dev_root / re.split(r"[*?[]", pattern.removeprefix("/dev/"))[0].rpartition("/")[0]


def _is_device(dev_root: Path, path: Path) -> bool:
    try:
        if path.is_symlink() and (target := path.readlink()).is_relative_to("/dev"):
            path = dev_root / target.relative_to("/dev")  # the host's /dev, not the pod's
    except OSError:
        return False
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112 - they never raise
