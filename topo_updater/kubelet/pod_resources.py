"""kubelet's PodResources API."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from topo_updater.findings import Finding, FindingError, Kind
from topo_updater.kubelet import rpc
from topo_updater.kubelet.checkpoints import unknown_content
from topo_updater.kubelet.wire import pod_resources_pb2 as wire
from topo_updater.parsing.text import printable
from topo_updater.runtime import Clock, timings
from topo_updater.topology.idset import id_set
from topo_updater.topology.snapshot import Container, DeviceGroup, Devices, MemoryBlock, Pod, Resources

_NOTHING = Resources()


@dataclass(frozen=True)
class KubeletInstance:
    """One run of kubelet, which makes its socket anew at each start."""

    socket: Path
    inode: int
    started_at: float

    @classmethod
    def behind(cls, socket: Path) -> "KubeletInstance":
        """The run that made this socket. Raises OSError."""
        status = socket.stat()
        return cls(socket, status.st_ino, status.st_mtime)

    def is_current(self) -> bool:
        """Whether kubelet has not restarted since."""
        try:
            return self == self.behind(self.socket)
        except OSError:
            return False


class PodResourcesClient:
    """Calls the first live one of `sockets`, since a socket that is mounted as a file dies with kubelet."""

    def __init__(self, sockets: Sequence[Path], max_reply_bytes: int, clock: Clock) -> None:
        self._sockets, self._max_reply_bytes, self._clock = sockets, max_reply_bytes, clock
        self._devices: tuple[int, Devices] = (0, {})
        self._channels: dict[Path, grpc.Channel] = {}
        self._unknown: dict[str, bool] = {}

    def findings(self) -> list[Finding]:
        """One for each call whose last reply had a field that we do not know."""
        return [
            unknown_content(f"reply to {method}", "a field") for method, has in self._unknown.items() if has
        ]

    def close(self) -> None:
        """Ends a scan. Its calls share one channel, since gRPC starts its threads anew for each."""
        while self._channels:
            self._channels.popitem()[1].close()

    def list_pods(self) -> tuple[KubeletInstance, tuple[Pod, ...]]:
        """Calls List, and says which run of kubelet answered. Raises FindingError."""
        errors = []
        for socket in self._sockets:
            try:
                with self._explained(socket):
                    instance = KubeletInstance.behind(socket)
                    reply = wire.ListPodResourcesResponse.FromString(
                        self._call(socket, "List", timings.LIST_TIMEOUT)
                    )
                    self._unknown["List"] = _drop_unknown_fields(reply)
                    return instance, _pods(reply)
            except FindingError as error:
                if error.finding.kind is not Kind.KUBELET_UNREACHABLE:
                    raise
                errors.append(error)
        raise errors[0]

    def allocatable(self, instance: KubeletInstance) -> Resources:
        """Calls GetAllocatableResources. Raises FindingError."""
        with self._explained(instance.socket):
            reply = wire.AllocatableResourcesResponse.FromString(
                self._call(instance.socket, "GetAllocatableResources", timings.ALLOCATABLE_TIMEOUT)
            )
            self._unknown["GetAllocatableResources"] = bool(len(UnknownFieldSet(reply)))
            digest = sum(map(hash, reply.devices))  # kubelet sends them in any order
            if digest != self._devices[0]:
                self._devices = digest, _offered_devices(reply)
            return _offer(reply, self._devices[1])

    def _call(self, socket: Path, method: str, timeout: float) -> bytes:
        pauses = iter(timings.RATE_LIMIT_PAUSES)
        if socket not in self._channels:
            self._channels[socket] = rpc.connect(socket, self._max_reply_bytes)
        while True:
            try:
                return rpc.send(self._channels[socket], f"/v1.PodResourcesLister/{method}", b"", timeout)
            except grpc.RpcError as error:
                if "rate limit" not in (error.details() or "") or (pause := next(pauses, None)) is None:
                    raise
            self._clock.sleep(pause)

    @contextmanager
    def _explained(self, socket: Path) -> Iterator[None]:
        fix = (
            "Check that kubelet runs, that we run as root, and that --kubelet-state-dir is its root directory"
        )
        try:
            yield
            return
        except OSError as error:
            cause = str(error.strerror)
        except DecodeError:
            cause = "the reply is not PodResources"
        except grpc.RpcError as error:
            details = error.details() or ""
            cause = printable(details.rpartition("last error: ")[2], 200)
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                cause = "it took the call and did not answer in time"
            elif "rate limit" in details:
                fix = "Another client is using up kubelet's 100 calls a second"
            elif error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise FindingError(
                    Kind.KUBELET_REPLY_TOO_LARGE,
                    "PodResources",
                    f"kubelet's reply is larger than the limit of {self._max_reply_bytes} bytes ({cause})",
                    "Raise --max-reply-size and the pod's memory limit, or advertise fewer devices",
                ) from None
        message = f"kubelet was not reached at {printable(socket)}: {cause}"
        raise FindingError(Kind.KUBELET_UNREACHABLE, "PodResources", message, fix)


def parse_list(data: bytes) -> tuple[Pod, ...]:
    """Decodes a ListPodResourcesResponse."""
    return _pods(wire.ListPodResourcesResponse.FromString(data))


def parse_allocatable(data: bytes) -> Resources:
    """Decodes an AllocatableResourcesResponse."""
    reply = wire.AllocatableResourcesResponse.FromString(data)
    return _offer(reply, _offered_devices(reply))


def _drop_unknown_fields(reply: Message) -> bool:
    """Returns whether there were any, at any depth."""
    size = reply.ByteSize()
    reply.DiscardUnknownFields()
    return reply.ByteSize() != size


def _pods(reply: wire.ListPodResourcesResponse) -> tuple[Pod, ...]:
    pods = (
        Pod(pod.namespace, pod.name, tuple(map(_container, pod.containers)), resources=_pod_level(pod))
        for pod in reply.pod_resources
    )
    return tuple(sorted(pods, key=lambda pod: pod.key))


def _pod_level(pod: wire.PodResources) -> Resources:
    return Resources(frozenset(pod.cpu_ids), _memory(pod.memory)) if pod.cpu_ids or pod.memory else _NOTHING


def _offered_devices(reply: wire.AllocatableResourcesResponse) -> Devices:
    return _devices(map(wire.ContainerDevices.FromString, reply.devices))


def _offer(reply: wire.AllocatableResourcesResponse, devices: Devices) -> Resources:
    return Resources(frozenset(reply.cpu_ids), _memory(reply.memory), devices)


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
    """A device on two zones comes as two entries, so gather each ID's zones before grouping by them."""
    zones_by_id: dict[str, dict[str, tuple[int, ...]]] = {}
    shared: dict[tuple[int, ...], tuple[int, ...]] = {}  # one tuple for all IDs in the same place
    for entry in entries:
        known = zones_by_id.setdefault(entry.resource_name, {})
        zones = [node.ID for node in entry.topology.nodes]
        for device_id in entry.device_ids:
            merged = tuple(sorted({*known.get(device_id, ()), *zones}))
            known[device_id] = shared.setdefault(merged, merged)
    devices = {}
    for resource in sorted(zones_by_id):
        ids_by_zones: dict[tuple[int, ...], list[str]] = {}
        for device_id, place in zones_by_id.pop(resource).items():
            ids_by_zones.setdefault(place, []).append(device_id)
        devices[resource] = tuple(
            DeviceGroup(id_set(ids), place) for place, ids in sorted(ids_by_zones.items())
        )
    return devices
