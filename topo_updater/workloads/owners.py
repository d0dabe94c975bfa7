"""Follows owner references from a pod up to its workload, such as through a ReplicaSet to a Deployment."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from topo_updater.cluster.client import AS_METADATA, ApiError, Client

_OWNED_KINDS = {
    "Deployment": ("/apis/apps/v1", "deployments"),
    "Job": ("/apis/batch/v1", "jobs"),
    "ReplicaSet": ("/apis/apps/v1", "replicasets"),
    "StatefulSet": ("/apis/apps/v1", "statefulsets"),
}
"""The owners of pods that often have an owner themselves."""
_MAX_DEPTH = 8
"""The API server allows references that run in a circle."""


class Owner(NamedTuple):
    """An object in the namespace of the object that it owns."""

    kind: str
    name: str
    uid: str


def owner_of(metadata: Mapping[str, Any]) -> Owner | None:
    """An object's controller, or else its first owner. A mirror pod's Node does not count."""
    references = [entry for entry in metadata.get("ownerReferences") or () if entry.get("kind") != "Node"]
    if not references:
        return None
    reference = next((entry for entry in references if entry.get("controller")), references[0])
    return Owner(*(sys.intern(reference.get(key, "")) for key in Owner._fields))


class Owners:
    """Lists each kind of owner once, and only when it meets that kind."""

    def __init__(self, client: Client, namespace: str = "") -> None:
        """Without a namespace, it serves the whole cluster."""
        self._client = client
        self._scope = f"/namespaces/{namespace}" if namespace else ""
        self._owner_by_uid: dict[str, Owner] = {}
        self._listed_kinds: set[str] = set()
        self.unlisted: set[str] = set()
        """The resources that could not be listed. A chain of owners ends at such an object."""

    def remember(self, uid: str, owner: Owner | None) -> None:
        """Notes the owner of an object that the caller has read, such as a pod that owns a StatefulSet."""
        if owner:
            self._owner_by_uid[uid] = owner

    def chain(self, owner: Owner | None) -> Iterator[Owner]:
        """This owner, then its owner, and so on up to the workload."""
        for _ in range(_MAX_DEPTH):
            if owner is None:
                return
            yield owner
            self._read_kind(owner.kind)
            owner = self._owner_by_uid.get(owner.uid)

    def uids_under(self, uid: str) -> set[str]:
        """The object itself, and all that it owns directly or through others, as far as they are known."""
        for kind in _OWNED_KINDS:
            self._read_kind(kind)
        owned = {
            child
            for child, owner in self._owner_by_uid.items()
            if any(ancestor.uid == uid for ancestor in self.chain(owner))
        }
        return {uid, *owned}

    def _read_kind(self, kind: str) -> None:
        """Learns the owners of all objects of a kind, unless it has done that."""
        if kind in self._listed_kinds or kind not in _OWNED_KINDS:
            return
        self._listed_kinds.add(kind)
        version_path, resource = _OWNED_KINDS[kind]
        try:
            for page in self._client.pages(f"{version_path}{self._scope}/{resource}", accept=AS_METADATA):
                for item in page.get("items") or ():
                    self.remember(item["metadata"]["uid"], owner_of(item["metadata"]))
        except ApiError:
            self.unlisted.add(resource)
