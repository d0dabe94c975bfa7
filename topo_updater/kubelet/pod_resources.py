"""kubelet's PodResources API."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
from google.protobuf.message import DecodeError

from topo_updater.findings import Finding, FindingError, Kind
from topo_updater.kubelet import rpc
from topo_updater.kubelet.checkpoints import unknown_content
from topo_updater.kubelet.replies import AllocatableDecoder, ListDecoder
from topo_updater.parsing.text import printable
from topo_updater.runtime import Clock, timings
from topo_updater.topology.snapshot import Pod, Resources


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
        self._channels: dict[KubeletInstance, grpc.Channel] = {}
        self._list, self._allocatable = ListDecoder(), AllocatableDecoder()

    def findings(self) -> list[Finding]:
        """One for each call whose last reply had a field that we do not know."""
        has_unknown = {
            "List": self._list.has_unknown_fields,
            "GetAllocatableResources": self._allocatable.has_unknown_fields,
        }
        return [
            unknown_content(f"reply to {method}", "a field") for method, has in has_unknown.items() if has
        ]

    def close(self) -> None:
        """Calls share one channel until then. It takes 2 ms to open, and wakes gRPC's threads while it is."""
        while self._channels:
            self._channels.popitem()[1].close()

    def list_pods(self) -> tuple[KubeletInstance, tuple[Pod, ...]]:
        """Calls List, and says which run of kubelet answered. Raises FindingError."""
        errors = []
        for socket in self._sockets:
            try:
                with self._explained(socket):
                    instance = KubeletInstance.behind(socket)
                    return instance, self._list.decode(self._call(instance, "List", timings.LIST_TIMEOUT))
            except FindingError as error:
                if error.finding.kind is not Kind.KUBELET_UNREACHABLE:
                    raise
                errors.append(error)
        raise errors[0]

    def allocatable(self, instance: KubeletInstance) -> Resources:
        """Calls GetAllocatableResources. Raises FindingError."""
        with self._explained(instance.socket):
            reply = self._call(instance, "GetAllocatableResources", timings.ALLOCATABLE_TIMEOUT)
            return self._allocatable.decode(reply)

    def _call(self, instance: KubeletInstance, method: str, timeout: float) -> bytes:
        pauses = iter(timings.RATE_LIMIT_PAUSES)
        if instance not in self._channels:
            self.close()
            self._channels[instance] = rpc.connect(instance.socket, self._max_reply_bytes)
        while True:
            try:
                return rpc.send(self._channels[instance], f"/v1.PodResourcesLister/{method}", b"", timeout)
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
