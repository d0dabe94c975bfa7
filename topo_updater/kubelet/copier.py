"""Copies the files that the daemon reads out of kubelet's root, so that the daemon need not mount that root.

On many clouds the root also holds kubelet's credentials, and no mount can show some of its files and hide the
others. kubelet replaces a state file by a rename, so a mount of the single file would go stale.

It runs in a container of its own, as `python -m topo_updater.kubelet.copier ROOT COPIES [--once]`. It parses
nothing and opens no socket. It imports little, since each node pays for its memory.
"""

import signal
import sys
from collections.abc import Collection
from pathlib import Path

from inotify_simple import INotify, flags

from topo_updater.kubelet import file_names

_PATTERNS = (
    file_names.CPU_STATE,
    file_names.MEMORY_STATE,
    file_names.DRA_STATE,
    file_names.ALLOCATED_PODS_STATE,
    file_names.KUBEADM_FLAGS,
    file_names.CONFIG,
    f"{file_names.CONFIG}.d/**/*.conf",
)
_EMPTY_FOLDERS = (
    "pod-resources",  # the daemon's container mounts kubelet's folder here, and cannot make the mount point
    "plugins_registry",  # without it, each daemon would ask the API server whether its node has a DRA driver
)
_TEMPORARY = ".0"
"""It looks like kubelet's own temporary files, which do not wake the daemon."""


def copy_files(root: Path, copies: Path, rewritten: Collection[str] = ()) -> None:
    """Makes the copies equal to kubelet's files.

    A file in `rewritten` is copied even if it has not changed. kubelet rewrites one when a pod ends, and the
    daemon wakes on that.
    """
    wanted = _read_files(root)
    present = _read_files(copies)
    for name, content in wanted.items():
        if name in rewritten or content != present.get(name):
            (copies / name).parent.mkdir(parents=True, exist_ok=True)
            (copies / _TEMPORARY).write_bytes(content)
            (copies / _TEMPORARY).replace(copies / name)
    for name in present.keys() - wanted.keys():
        (copies / name).unlink()


def _read_files(folder: Path) -> dict[str, bytes]:
    """The content of each file that the daemon reads, by its path in the folder."""
    contents = {}
    for pattern in _PATTERNS:
        for path in folder.glob(pattern):
            try:
                contents[str(path.relative_to(folder))] = path.read_bytes()
            except OSError as error:  # the daemon reports the missing copy, and goes on without it
                sys.stderr.write(f"cannot read {path}: {error.strerror}\n")
    return contents


def _follow(root: Path, copies: Path) -> None:
    """Copies after each change in the root. A new drop-in counts from kubelet's restart, which makes one."""
    with INotify() as inotify:
        inotify.add_watch(root, flags.MOVED_TO | flags.MOVED_FROM | flags.CLOSE_WRITE | flags.DELETE)
        copy_files(root, copies)
        while True:
            copy_files(root, copies, rewritten={event.name for event in inotify.read()})


def _main(root: str, copies: str, *options: str) -> None:
    # The kernel gives a container's first process only the signals that it handles.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    for name in _EMPTY_FOLDERS:
        Path(copies, name).mkdir(exist_ok=True)
    if "--once" in options:
        copy_files(Path(root), Path(copies))
    else:
        _follow(Path(root), Path(copies))


if __name__ == "__main__":
    _main(*sys.argv[1:])
