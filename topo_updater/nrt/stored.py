"""The node's object as its publisher sees it in the API server: the content, and who else writes that."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from topo_updater.cluster.objects import FIELD_MANAGER
from topo_updater.nrt.schema import content_of


@dataclass(frozen=True)
class ApiNrt:
    """A NodeResourceTopology as the API server has it."""

    content: Mapping[str, Any]
    owner_uids: tuple[str, ...]
    other_writers: tuple[str, ...]
    """The field managers, we aside, that last wrote part of the content."""

    @classmethod
    def of(cls, nrt: Mapping[str, Any]) -> "ApiNrt":
        """Reads a NodeResourceTopology object."""
        metadata = nrt["metadata"]
        content = content_of(nrt)
        other_writers = _other_writers(metadata.get("managedFields") or (), content.keys())
        owner_uids = tuple(owner["uid"] for owner in metadata.get("ownerReferences") or ())
        return cls(content, owner_uids, other_writers)


def _other_writers(managed_fields: Sequence[Mapping[str, Any]], content_keys: Set[str]) -> tuple[str, ...]:
    """The field managers that have written part of the content since our own last write.

    An earlier exporter keeps its entry for each field whose value we never had to change. So an entry that
    is older than ours shows no rival.
    """
    our_times = [entry.get("time", "") for entry in managed_fields if entry.get("manager") == FIELD_MANAGER]
    our_last_write = max(our_times, default="")
    writers = set()
    for entry in managed_fields:
        if entry.get("time", "") < our_last_write:
            continue
        if any(f"f:{key}" in entry.get("fieldsV1", ()) for key in content_keys):
            writers.add(entry.get("manager", ""))
    return tuple(sorted(writers - {FIELD_MANAGER}))
