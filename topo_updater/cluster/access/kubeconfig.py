"""One context of a kubeconfig, or the pod's service account in the same form. See client-go's clientcmd."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from topo_updater.parsing.errors import BadInputError, prefixed
from topo_updater.parsing.text import quoted, some

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SECTIONS = ("cluster", "user", "context")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Context:
    """A cluster and a user, with the keys of a kubeconfig. Paths are absolute, and no value is empty."""

    cluster: Fields
    user: Fields
    namespace: str
    name: str = ""
    user_name: str = ""
    user_file: Path | None = None
    """The file that has the user's entry, and so gets its refreshed tokens."""


def kubeconfig_files(named: Path | None, *, prefers_pod: bool) -> list[Path]:
    """The files to read, in order. There are none where the pod's service account serves, or nothing does."""
    if named:
        return [named]
    if listed := os.environ.get("KUBECONFIG"):
        paths = [Path(path) for path in listed.split(os.pathsep) if path]
    elif prefers_pod and is_in_pod():
        paths = []
    else:
        paths = [Path("~/.kube/config").expanduser()]
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]  # noqa: PTH110


def is_in_pod() -> bool:
    """Whether kubelet has told this process the API server's address."""
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def pod_context() -> Context:
    """The pod's service account."""
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = "default"
    with suppress(OSError):
        namespace = (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    return Context(
        {"server": server, "certificate-authority": str(_SERVICE_ACCOUNT / "ca.crt")},
        {"tokenFile": str(_SERVICE_ACCOUNT / "token")},
        os.environ.get("POD_NAMESPACE") or namespace,
    )


def read_context(files: Sequence[Path], name: str | None) -> Context:
    """The named or else the current context. Of each entry, the first file's wins. Raises BadInputError."""
    merged: dict[str, dict[str, Fields]] = {section: {} for section in _SECTIONS}
    user_files: dict[str, Path] = {}
    for path in files:
        with prefixed(path, "name a file that can be read"):
            current, entries = _read_file(path)
        name = name or current
        user_files = dict.fromkeys(entries["user"], path) | user_files
        for section in _SECTIONS:
            merged[section] = entries[section] | merged[section]
    if not name:
        raise BadInputError("it has no current-context")
    if name not in merged["context"]:
        raise BadInputError(f"it has no context {quoted(name)}, only {some(merged['context']) or 'none'}")
    context = merged["context"][name]
    cluster = merged["cluster"].get(str(context.get("cluster")), {})
    if "server" not in cluster:
        raise BadInputError(f"the context {quoted(name)} has no cluster with a server")
    user_name = str(context.get("user"))
    user = merged["user"].get(user_name, {})
    namespace = str(context.get("namespace", "default"))
    return Context(cluster, user, namespace, name, user_name, user_files.get(user_name))


def without_json_tabs(data: bytes) -> bytes:
    """A file's content for PyYAML, which refuses JSON that is indented with tabs. The length stays."""
    return data.replace(b"\t", b" ") if data.lstrip().startswith(b"{") else data


def _read_file(path: Path) -> tuple[str, dict[str, dict[str, Fields]]]:
    """Its current context, and its entries by section and name. No error quotes it, since it has secrets."""
    try:
        document = next(yaml.safe_load_all(without_json_tabs(path.read_bytes())), None) or {}
        entries = {
            section: {
                str(entry["name"]): _resolved(entry.get(section) or {}, path.absolute().parent)
                for entry in document.get(f"{section}s") or ()
            }
            for section in _SECTIONS
        }
    except yaml.MarkedYAMLError as error:
        where = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInputError(f"is not valid YAML{where}") from None
    except (yaml.YAMLError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise BadInputError("is not a kubeconfig with lists of clusters, users and contexts") from None
    return str(document.get("current-context") or ""), entries


def _resolved(given: Fields, folder: Path) -> Fields:
    """A relative path starts at the folder of the file that has it."""
    fields = {key: value for key, value in given.items() if value}
    for key in fields.keys() & _FILE_KEYS:
        fields[key] = str(folder / fields[key])
    if "exec" in fields and os.sep in (command := fields["exec"].get("command") or ""):
        fields["exec"] = {**fields["exec"], "command": str(folder / command)}
    return fields
