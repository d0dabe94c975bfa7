"""Above a size, GetAllocatableResources costs kubelet too much to be called on every pod event."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from topo_updater.topology.snapshot import KubeletState, Resources

_MANY_DEVICES = 2000
_SOCKET_LEAD = 1.0
"""A plugin's socket may come or go this long before kubelet acts. The other signs follow its act."""
_AMBIGUOUS_WRITE = 5.0
"""After a checkpoint write that a pod explains, and that may hide a plugin's return."""


@dataclass(frozen=True)
class _Kept:
    offered: Resources
    sockets: object
    node_allocatable: object
    state: KubeletState
    checkpoint: object
    fetch_again_at: float


class LargeReply:
    def __init__(self) -> None:
        self._kept: _Kept | None = None

    def forget(self) -> None:
        self._kept = None

    def expires_in(self) -> float | None:
        at = self._kept.fetch_again_at if self._kept else float("inf")
        return None if at == float("inf") else max(0, at - time.monotonic())

    def get(
        self,
        fetch: Callable[[], Resources],
        sockets: object,
        node_allocatable: object,
        state: KubeletState,
        checkpoint: object,
    ) -> Resources:
        """A large reply is fetched again only on a sign of a change in devices."""
        kept, now = self._kept, time.monotonic()
        if (
            kept
            and kept.sockets == sockets
            and kept.node_allocatable == node_allocatable
            and kept.state.registered == state.registered
            and now < kept.fetch_again_at
        ):
            # A plugin that comes back with the same devices changes nothing but the checkpoint's time.
            is_away = any(ids and name not in kept.offered.devices for name, ids in state.registered.items())
            may_be_back = is_away and checkpoint != kept.checkpoint
            if not (may_be_back and state.devices == kept.state.devices):
                again_at = min(kept.fetch_again_at, now + _AMBIGUOUS_WRITE if may_be_back else float("inf"))
                self._kept = replace(kept, state=state, checkpoint=checkpoint, fetch_again_at=again_at)
                return kept.offered
        offered = fetch()
        large = sum(len(group.ids) for groups in offered.devices.values() for group in groups) > _MANY_DEVICES
        again_at = kept.fetch_again_at if kept and now < kept.fetch_again_at else float("inf")
        if kept and kept.sockets != sockets:
            again_at = now + _SOCKET_LEAD
        self._kept = _Kept(offered, sockets, node_allocatable, state, checkpoint, again_at) if large else None
        return offered
