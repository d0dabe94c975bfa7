"""inotify on directories that may not exist yet, or may be made anew."""

import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from inotify_simple import INotify, flags

from topo_updater.findings import Finding, FindingError, Kind
from topo_updater.parsing.text import printable
from topo_updater.runtime import Value

_NAMES = flags.CREATE | flags.DELETE | flags.MOVED_TO | flags.MOVED_FROM | flags.MOVE_SELF
_KUBELET_TEMPORARY = re.compile(r"\.[0-9]+")
_FIX = "The timer covers for it. Check the directory's permissions and the fs.inotify limits"

Callback = Callable[[], None]


class FileEvents:
    """Calls a callback when one of its directories changes. Raises FindingError without inotify."""

    def __init__(self) -> None:
        try:
            self._inotify = INotify(nonblocking=True)
        except OSError as error:
            raise FindingError(
                Kind.WAKEUPS_UNAVAILABLE, "inotify", f"no inotify: {error.strerror}", _FIX
            ) from None
        self._lock = threading.Lock()
        self._wanted: dict[Callback, tuple[Path, ...]] = {}
        self._masks: dict[Callback, int] = {}
        self._watches: dict[int, set[tuple[str | None, Callback]]] = {}
        self.findings: Value[list[Finding]] = Value([])

    def fileno(self) -> int:
        """The descriptor that becomes readable when there are events."""
        return int(self._inotify.fileno())

    def watch(self, directories: Iterable[Path], callback: Callback, *, writes: bool = True) -> None:
        """Replaces the directories that `callback` had. In /dev, `writes` would be every use of /dev/null."""
        wanted = tuple(directory.absolute() for directory in directories)
        if self._wanted.get(callback) != wanted:
            with self._lock:
                self._wanted[callback] = wanted
                self._masks[callback] = _NAMES | (flags.CLOSE_WRITE if writes else 0)
            self.renew()

    def dispatch(self) -> None:
        """Reads the pending events, and calls each callback at most once."""
        due: set[Callback] = set()
        directories_changed = False
        with self._lock:
            for event in self._inotify.read(timeout=0):
                listeners = self._watches.get(event.wd, ())
                if event.mask & flags.Q_OVERFLOW or (listeners and not event.name):
                    due.update(self._wanted)
                    directories_changed = True
                elif not _KUBELET_TEMPORARY.fullmatch(event.name):
                    due.update(callback for name, callback in listeners if name in (None, event.name))
                    directories_changed |= any(name == event.name for name, _ in listeners)
        if directories_changed:
            self.renew()
        for callback in due:
            callback()

    def renew(self) -> None:
        """Watch each directory, or else its nearest ancestor for the name that leads to it."""
        with self._lock:
            watches: dict[int, set[tuple[str | None, Callback]]] = {}
            findings = []
            for callback, directories in self._wanted.items():
                for directory in directories:
                    try:
                        descriptor, awaited = self._add(directory, self._masks[callback])
                        watches.setdefault(descriptor, set()).add((awaited, callback))
                    except OSError as error:
                        message = f"cannot watch {printable(directory)}: {error.strerror}"
                        findings.append(
                            Finding(Kind.WAKEUPS_UNAVAILABLE, printable(directory), message, _FIX)
                        )
            for descriptor in self._watches.keys() - watches.keys():
                with suppress(OSError):
                    self._inotify.rm_watch(descriptor)
            self._watches = watches
            self.findings.set(findings)

    def _add(self, directory: Path, mask: int) -> tuple[int, str | None]:
        path, awaited = directory, None
        while True:
            try:
                descriptor = self._inotify.add_watch(path, mask | flags.ONLYDIR | flags.MASK_ADD)
            except (FileNotFoundError, NotADirectoryError):
                path, awaited = path.parent, path.name
                continue
            if awaited is None or not (path / awaited).is_dir():
                return descriptor, awaited
            path, awaited = directory, None  # it appeared just now
