"""The host's /dev, as the pod sees it under --dev-root."""

import glob
import os
import re
from pathlib import Path


def match_devices(dev_root: Path, pattern: str) -> list[str]:
    """The host paths that `pattern`, a path below /dev, matches.

    As for a container runtime, a folder stands for all devices in it. A glob skips folders.
    """
    name = pattern.removeprefix("/dev/").rstrip("/")
    if _is_folder(dev_root, name):
        found = [
            os.path.relpath(f"{at}/{one}", dev_root)
            for at, _, names in os.walk(dev_root / name)
            for one in names
        ]
    else:
        found = glob.glob(name, root_dir=dev_root)  # noqa: PTH207 - it ignores errors
    return sorted(f"/dev/{name}" for name in found if _is_device(dev_root, dev_root / name))


def folders_to_watch(dev_root: Path, pattern: str) -> set[Path]:
    """The deepest folder that the pattern spells out, and one that it names. The timer covers the rest."""
    name = pattern.removeprefix("/dev/").rstrip("/")
    above = dev_root / re.split(r"[*?[]", name)[0].rpartition("/")[0]
    return {above, dev_root / name} if _is_folder(dev_root, name) else {above}


def _is_folder(dev_root: Path, name: str) -> bool:
    """A link, such as /dev/fd, would lead out of the host's /dev. All of /dev is never meant."""
    if dev_root / name == dev_root:
        return False
    return os.path.isdir(dev_root / name) and not os.path.islink(dev_root / name)  # noqa: PTH112, PTH114


def _is_device(dev_root: Path, path: Path) -> bool:
    try:
        if path.is_symlink() and (target := path.readlink()).is_relative_to("/dev"):
            path = dev_root / target.relative_to("/dev")  # the host's /dev, not the pod's
    except OSError:
        return False
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112 - they never raise
