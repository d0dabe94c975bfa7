"""The settings of one user's auth-provider, in the kubeconfig file that we share with kubectl.

Like client-go's ModifyConfig, we write the file in place while we hold FILE.lock. That keeps its links, its
owner and its mode, and works where the file is mounted into a container. Only the tokens' text changes.
"""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from topo_updater.cluster.access.kubeconfig import without_json_tabs
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable, quoted
from topo_updater.runtime import Clock, timings

_ROOM_FOR_TOKENS = 32 * 1024
"""The bytes by which new tokens may make the file grow."""
_WRONG_FORM = (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError)


class LoginError(BadInputError):
    """The user has no valid token, and we cannot get one. The text has the whole fix."""


class SavedTokens:
    """The tokens of one user in one file. Each method raises LoginError or OSError."""

    def __init__(self, path: Path, user: str, clock: Clock) -> None:
        self._path = path
        self._lock_path = Path(f"{path}.lock")
        self._user = user
        self._clock = clock

    @contextmanager
    def our_turn(self) -> Iterator[None]:
        """Lets only one of our commands at a time refresh the tokens.

        kubectl's lock cannot serve for that. A kubectl that finds it taken drops the tokens that it has just
        got, so we must not hold it while we wait for the provider.
        """
        if not self._path.is_file():
            raise LoginError(
                f"its id-token needs a refresh, and {printable(self._path)} is no regular file that could "
                "keep the new one; put the kubeconfig into a file"
            )
        with self._path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def read(self) -> dict[str, str]:
        """The auth-provider's settings, as the file has them now."""
        try:
            return _settings(self._path.read_bytes(), self._user)
        except _WRONG_FORM:
            raise LoginError(f"its user {quoted(self._user)} has just been changed; try again") from None

    def rehearse(self) -> None:
        """Raises unless `save` would work, and leaves the file as it is."""
        with self._kubectls_lock() as lock:
            data = self._edited({"id-token": "new", "refresh-token": "new"})
            lock.write(bytes(len(data) + _ROOM_FOR_TOKENS))  # this fails on a full disk
            lock.flush()

    def save(self, tokens: Mapping[str, str], spent: str) -> None:
        """Writes the tokens that the refresh token `spent` has bought, unless a newer login is there."""
        with ExitStack() as stack:
            # kubectl holds its lock for milliseconds, so one that stays was left behind. It must not cost the
            # user the only copy of the new tokens.
            with suppress(LoginError):
                stack.enter_context(self._kubectls_lock())
            if self.read().get("refresh-token") != spent:
                return
            data = self._edited(tokens)
            with self._path.open("r+b") as file:  # "wb" would show other readers an empty file
                file.write(data)
                file.truncate()
                os.fsync(file)

    @contextmanager
    def _kubectls_lock(self) -> Iterator[BinaryIO]:
        deadline = self._clock.now() + timings.KUBECONFIG_LOCK_WAIT
        while True:
            with suppress(FileExistsError):
                lock = self._lock_path.open("xb")
                break
            if self._clock.now() > deadline:
                raise LoginError(
                    "its id-token needs a refresh, and the file is locked; "
                    f"if no kubectl is running, delete {printable(self._lock_path)}"
                )
            self._clock.sleep(timings.KUBECONFIG_LOCK_POLL)
        try:
            with lock:
                yield lock
        finally:
            self._lock_path.unlink(missing_ok=True)

    def _edited(self, tokens: Mapping[str, str]) -> bytes:
        """The file's content with these tokens, once it has been read back."""
        data = self._path.read_bytes()
        with suppress(*_WRONG_FORM):
            encoding = str(yaml.reader.Reader(data).encoding)
            text = data.decode(encoding)
            for key, token in tokens.items():
                text = _with_setting(text, self._user, key, token)
            edited = text.encode(encoding)
            if _settings(edited, self._user) == {**_settings(data, self._user), **tokens}:
                return edited
        raise LoginError(
            f"its id-token needs a refresh, and a YAML anchor or merge key in {printable(self._path)} keeps "
            "us from saving it; run `kubectl version`, which refreshes it"
        )


def provider_settings(provider: Mapping[str, Any]) -> dict[str, str]:
    """The settings of an auth-provider that are not empty."""
    return {key: str(value) for key, value in (provider.get("config") or {}).items() if value}


def _settings(data: bytes, user: str) -> dict[str, str]:
    document: Any = next(yaml.safe_load_all(without_json_tabs(data)), None)
    by_name = {str(entry["name"]): entry for entry in document["users"]}
    return provider_settings(by_name[user]["user"]["auth-provider"])


def _with_setting(text: str, user: str, key: str, value: str) -> str:
    """The kubeconfig's text with one setting replaced, or else added before the refresh token."""
    document = next(yaml.compose_all(without_json_tabs(text.encode()), yaml.SafeLoader), None)
    by_name = {_child(entry, "name").value: entry for entry in _child(document, "users").value}
    config = _child(_child(_child(by_name[user], "user"), "auth-provider"), "config")
    pairs = {name.value: (name, setting) for name, setting in config.value}
    if key in pairs:
        name, setting = pairs[key]
        start = name.end_mark.index
        end = len(text[: setting.end_mark.index].rstrip())  # a block scalar includes its last line break
        return f"{text[:start]}: {json.dumps(value)}{text[end:]}"
    mark = pairs["refresh-token"][0].start_mark
    if config.flow_style:
        added = f"{json.dumps(key)}: {json.dumps(value)}, "
    else:
        line_break = "\r\n" if "\r\n" in text else "\n"
        added = f"{key}: {json.dumps(value)}{line_break}{' ' * mark.column}"
    return text[: mark.index] + added + text[mark.index :]


def _child(mapping: Any, key: str) -> Any:
    """The node under a key of a YAML mapping's node. Raises KeyError."""
    return {name.value: child for name, child in mapping.value}[key]
