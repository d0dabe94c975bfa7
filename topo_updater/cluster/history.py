"""Tells whether etcd still has the history that an informer has followed.

After a restore from a backup, etcd hands out the revisions since that backup again, for other writes. The API
server accepts a watch from such a revision, and from one that does not exist yet. That watch passes over what
the restore has changed, and gives no error.
"""

from typing import NamedTuple
from urllib.parse import quote

from topo_updater.cluster.client import Client, Json, resource_version
from topo_updater.parsing.text import whole_number


class Write(NamedTuple):
    """One version of one object. A later write compares as greater."""

    revision: int = 0
    """It is 0 if no write is known."""
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @classmethod
    def of(cls, api_object: Json) -> "Write":
        """The write that gave an object this content."""
        metadata = api_object["metadata"]
        revision = _revision(resource_version(api_object))
        return cls(revision, metadata.get("namespace", ""), metadata["name"], metadata.get("uid", ""))


def has_history(client: Client, path: str, write: Write, version: str) -> bool:
    """Whether etcd has reached `version`, and has had this write to the collection at `path`.

    Raises ApiError, with 410 if etcd has compacted the revision that would tell.
    """
    if write.namespace:  # with the namespace in the path, the server reads a single key
        group, _, resource = path.rpartition("/")
        path = f"{group}/namespaces/{quote(write.namespace, '')}/{resource}"
    # A list also gives etcd's revision, and needs no other permission than the informer has.
    by_name = {"fieldSelector": f"metadata.name={write.name}"}
    now = client.call("GET", path, by_name)
    if _revision(resource_version(now)) < _revision(version):
        return False
    at_the_write = {**by_name, "resourceVersion": str(write.revision), "resourceVersionMatch": "Exact"}
    return _shows(now, write) or _shows(client.call("GET", path, at_the_write), write)


def _shows(listed: Json, write: Write) -> bool:
    return write in map(Write.of, listed.get("items") or ())


def _revision(version: str) -> int:
    return whole_number(version) or 0
