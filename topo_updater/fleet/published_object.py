"""The one reader of a node's NodeResourceTopology for all who are not that node's daemon."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from topo_updater.admission.node_kind import NodeKind
from topo_updater.fleet.in_flight import InFlight
from topo_updater.nrt.attributes import HOLDINGS, parse_holdings
from topo_updater.nrt.published import PublishedTopology, attributes_of
from topo_updater.parsing.errors import BadInputError
from topo_updater.topology.snapshot import is_memory
from topo_updater.topology.usage import Holding


@dataclass(frozen=True)
class PublishedObject:
    """One NodeResourceTopology, whoever has written it."""

    name: str
    version: str
    node_uids: tuple[str, ...]
    """The Nodes among its owners. Another exporter may have made a Namespace or a DaemonSet its owner."""
    in_flight: InFlight
    _content: "_Content"

    @classmethod
    def of(cls, nrt: Mapping[str, Any], earlier: "PublishedObject | None" = None) -> "PublishedObject":
        """Reads an object. If that is of no use, its topology says why.

        Each binding changes only an annotation, so the content of an `earlier` version mostly serves again.
        """
        metadata = nrt["metadata"]
        owners = metadata.get("ownerReferences") or ()
        return cls(
            name=metadata["name"],
            version=metadata.get("resourceVersion", ""),
            node_uids=tuple(owner["uid"] for owner in owners if owner["kind"] == "Node"),
            in_flight=InFlight.of(metadata.get("annotations") or {}),
            _content=earlier._content if earlier and earlier._content.is_that_of(nrt) else _Content.of(nrt),
        )

    def with_topology(self, topology: PublishedTopology) -> "PublishedObject":
        """The object as it would be with other zones or attributes."""
        return replace(self, _content=_Content(topology, generation=None))

    @property
    def topology(self) -> PublishedTopology:
        """The zones and the attributes."""
        return self._content.topology

    @property
    def has_holdings(self) -> bool:
        """Whether the object says what each pod holds. Another exporter's does not."""
        return self._content.holdings is not None

    @property
    def holdings(self) -> Mapping[str, Holding]:
        """What each pod holds, by its short UID. The mapping is empty if the object does not say."""
        return self._content.holdings or {}

    @property
    def kind(self) -> NodeKind | None:
        """What the node aligns. The kind is None if the object does not give kubelet's policy."""
        return self._content.kind


@dataclass(frozen=True)
class _Content:
    """All of an object but its metadata."""

    topology: PublishedTopology
    generation: int | None

    @classmethod
    def of(cls, nrt: Mapping[str, Any]) -> "_Content":
        metadata = nrt["metadata"]
        topology = PublishedTopology.of(nrt)
        if cause := _why_useless(topology, metadata.get("labels") or {}):
            topology = PublishedTopology(config=None, attributes={}, zones=(), unreadable=cause)
        return cls(topology, metadata.get("generation"))

    def is_that_of(self, nrt: Mapping[str, Any]) -> bool:
        """A new object or a restored etcd repeats a generation, so the attributes are compared too."""
        if self.generation is None or self.generation != nrt["metadata"].get("generation"):
            return False
        return self.topology.is_ours and self.topology.attributes == attributes_of(nrt)

    @cached_property
    def kind(self) -> NodeKind | None:
        topology = self.topology
        config = topology.config
        if config is None:
            return None
        unevenly_placed = frozenset(name for name, pools in topology.devices.items() if any(pools))
        aligned = {*topology.aligned_devices(), *unevenly_placed}
        if config.manages_cpu:
            aligned.add("cpu")
        if config.manages_memory:
            aligned.update(name for zone in topology.zones for name in zone.resources if is_memory(name))
        return _shared(NodeKind(config, frozenset(aligned), len(topology.zones) > 1, unevenly_placed))

    @cached_property
    def holdings(self) -> Mapping[str, Holding] | None:
        with suppress(BadInputError, ValueError, KeyError):
            return parse_holdings(self.topology.attributes[HOLDINGS])
        return None


@lru_cache(maxsize=256)
def _shared(kind: NodeKind) -> NodeKind:
    """Thousands of nodes are of one kind, and so keep one copy of it."""
    return kind


def _why_useless(topology: PublishedTopology, labels: Mapping[str, str]) -> str:
    """Why an object that is well-formed still says nothing about what is free."""
    if topology.unreadable:
        return ""
    if topology.is_ours and topology.zones:  # they list nothing where kubelet manages nothing
        return ""
    if labels.get("app.kubernetes.io/managed-by") == "Koordinator":
        return "Koordinator wrote the object, and does not subtract what pods hold"
    if not any(zone.resources for zone in topology.zones):
        return "no zone could be read from the object, which lists no NUMA node with any resource"
    return ""
