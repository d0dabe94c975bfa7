"""Decodes the replies of the PodResources API. What was in the last reply is not decoded again."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby

from google.protobuf.unknown_fields import UnknownFieldSet

from topo_updater.kubelet.wire import pod_resources_pb2 as wire
from topo_updater.topology.idset import id_set
from topo_updater.topology.snapshot import Container, DeviceGroup, Devices, MemoryBlock, Pod, Resources

_NOTHING = Resources()
_PIECE_BYTES = 1 << 16
_DEVICES_TAG = 0x0A
_Zones = tuple[int, ...]


class ListDecoder:
    """Decodes each ListPodResourcesResponse of one kubelet."""

    def __init__(self) -> None:
        self._pods: dict[bytes, Pod] = {}
        self.has_unknown_fields = False

    def decode(self, data: bytes) -> tuple[Pod, ...]:
        """The pods, sorted. Raises DecodeError."""
        reply = wire.ListPodResourcesResponse.FromString(data)
        size = reply.ByteSize()
        reply.DiscardUnknownFields()
        self.has_unknown_fields = reply.ByteSize() != size
        listed = [(pod.SerializeToString(), pod) for pod in reply.pod_resources]
        self._pods = {encoded: self._pods.get(encoded) or _pod(pod) for encoded, pod in listed}
        return tuple(sorted((self._pods[encoded] for encoded, _ in listed), key=lambda pod: pod.key))


class AllocatableDecoder:
    """Decodes each AllocatableResourcesResponse of one kubelet."""

    def __init__(self) -> None:
        self._digest, self._devices = 0, Resources().devices
        self.has_unknown_fields = False

    def decode(self, data: bytes) -> Resources:
        """Raises DecodeError."""
        digest = 0
        for reply in _pieces(data):
            digest += sum(map(hash, reply.devices))  # kubelet sends them in any order
        if digest != self._digest:
            entries = chain.from_iterable(piece.devices for piece in _pieces(data))
            self._digest, self._devices = digest, _devices(map(wire.ContainerDevices.FromString, entries))
        self.has_unknown_fields = bool(len(UnknownFieldSet(reply)))
        return Resources(frozenset(reply.cpu_ids), _memory(reply.memory), self._devices)


def _pieces(data: bytes) -> Iterator[wire.AllocatableResourcesResponse]:
    """The reply in parts, since the whole takes thrice its size to parse. The last has the other fields."""
    start = end = 0
    # kubelet sends the devices first, each as a tag, a length and a body. A length below 128 is one byte.
    while end + 1 < len(data) and data[end] == _DEVICES_TAG and data[end + 1] < 128:
        end += 2 + data[end + 1]
        if end - start > _PIECE_BYTES:
            yield wire.AllocatableResourcesResponse.FromString(data[start:end])
            start = end
    yield wire.AllocatableResourcesResponse.FromString(data[start:])


def _pod(listed: wire.PodResources) -> Pod:
    has_own = listed.cpu_ids or listed.memory
    own = Resources(frozenset(listed.cpu_ids), _memory(listed.memory)) if has_own else _NOTHING
    return Pod(listed.namespace, listed.name, tuple(map(_container, listed.containers)), resources=own)


def _container(listed: wire.ContainerResources) -> Container:
    resources = Resources(frozenset(listed.cpu_ids), _memory(listed.memory), _devices(listed.devices))
    claims = (
        f"{claim.claim_name}: {device.driver_name}/{device.pool_name}/{device.device_name}"
        for claim in listed.dynamic_resources
        for device in claim.claim_resources
    )
    return Container(listed.name, resources, tuple(sorted(claims)))


def _memory(entries: Iterable[wire.ContainerMemory]) -> tuple[MemoryBlock, ...]:
    blocks = (
        MemoryBlock(entry.memory_type, entry.size, tuple(sorted({node.ID for node in entry.topology.nodes})))
        for entry in entries
    )
    return tuple(sorted(blocks, key=lambda block: (block.resource, block.zones)))


def _devices(entries: Iterable[wire.ContainerDevices]) -> Devices:
    """kubelet sends one resource after the other, so each is packed before the next is read."""
    runs: dict[str, list[tuple[DeviceGroup, ...]]] = {}
    for name, run in groupby(entries, lambda entry: entry.resource_name):
        placed = ((entry.device_ids, [node.ID for node in entry.topology.nodes]) for entry in run)
        runs.setdefault(name, []).append(_grouped(placed))
    return {
        name: _grouped((one.ids, one.zones) for one in chain(*groups)) if groups[1:] else groups[0]
        for name, groups in sorted(runs.items())
    }


def _grouped(placed: Iterable[tuple[Iterable[str], Iterable[int]]]) -> tuple[DeviceGroup, ...]:
    """A device on two zones comes as two entries, so gather each ID's zones before grouping by them."""
    zones_by_id: dict[str, _Zones] = {}
    shared: dict[_Zones, _Zones] = {}  # one tuple for all IDs in the same place
    for ids, zones in placed:
        for device_id in ids:
            merged = tuple(sorted({*zones_by_id.get(device_id, ()), *zones}))
            zones_by_id[device_id] = shared.setdefault(merged, merged)
    ids_by_zones: dict[_Zones, list[str]] = {}
    for device_id, place in zones_by_id.items():
        ids_by_zones.setdefault(place, []).append(device_id)
    del zones_by_id
    return tuple(DeviceGroup(id_set(ids), place) for place, ids in sorted(ids_by_zones.items()))
