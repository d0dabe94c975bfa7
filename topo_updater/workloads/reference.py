"""Reads one pod or workload by kubectl's `kind/name`."""

import re
from typing import NamedTuple

from topo_updater.cluster.client import Client, Json
from topo_updater.cluster.discovery import GroupKind, collection_path

_SHORT_NAMES = {
    "/api/v1/pods": "po",
    "/api/v1/replicationcontrollers": "rc",
    "/apis/apps/v1/deployments": "deploy",
    "/apis/apps/v1/statefulsets": "sts",
    "/apis/apps/v1/daemonsets": "ds",
    "/apis/apps/v1/replicasets": "rs",
    "/apis/batch/v1/jobs": "job",
    "/apis/batch/v1/cronjobs": "cj",
}
_REFERENCE = re.compile(
    r"(?P<kind>[A-Za-z0-9]+)(?:\.(?P<group>[a-z0-9][a-z0-9.-]*))?/(?P<name>[a-z0-9][a-z0-9.-]{0,252})"
)


def _built_in_paths() -> dict[str, str]:
    """The path of each built-in kind, by its short name, its plural and its singular."""
    paths = {}
    for path, short_name in _SHORT_NAMES.items():
        plural = path.rpartition("/")[2]
        for spelling in (short_name, plural, plural.removesuffix("s")):
            paths[spelling] = path
    return paths


_BUILT_IN_PATHS = _built_in_paths()


class Reference(NamedTuple):
    """An object as kubectl names it: `pod/a`, or `pytorchjob.kubeflow.org/a`."""

    kind: str
    group: str
    name: str

    @property
    def is_pod(self) -> bool:
        """Whether it names a Pod, in any spelling."""
        return not self.group and _BUILT_IN_PATHS[self.kind] == "/api/v1/pods"

    @classmethod
    def of(cls, text: str) -> "Reference | None":
        """Parses `kind/name`. Returns None for text that is more likely the name of a file."""
        match = _REFERENCE.fullmatch(text)
        if not match or text.endswith((".yaml", ".yml", ".json")):
            return None
        kind = match["kind"].lower()
        group = match["group"] or ""
        if not group and kind not in _BUILT_IN_PATHS:
            return None
        return cls(kind, group, match["name"])


def read_object(client: Client, reference: Reference, namespace: str) -> Json:
    """Gets the object from the API server. Raises ApiError."""
    if reference.group:
        path = collection_path(client, GroupKind(reference.group, reference.kind))
    else:
        path = _BUILT_IN_PATHS[reference.kind]
    version_path, _, plural = path.rpartition("/")
    return client.call("GET", f"{version_path}/namespaces/{namespace}/{plural}/{reference.name}")
