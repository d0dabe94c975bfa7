"""kubelet's plugins_registry directory, in which DRA and CSI drivers have their sockets."""

import os
from contextlib import suppress
from pathlib import Path

import grpc
from google.protobuf.message import DecodeError

from topo_updater.kubelet import rpc
from topo_updater.kubelet.plugin_sockets import identity
from topo_updater.kubelet.wire import plugin_registration_pb2 as wire
from topo_updater.runtime import Clock, timings

_GET_INFO = "/pluginregistration.Registration/GetInfo"


class PluginRegistry:
    """Tells whether a DRA driver has a socket there. A socket is asked until it has answered once."""

    def __init__(self, directory: Path | None, clock: Clock) -> None:
        self._directory, self._clock = directory, clock
        self._is_dra: dict[tuple[Path, tuple[int, int]], bool] = {}
        self.awaits_answer = False
        """Whether the last look found a new socket that has not answered."""

    def has_dra_driver(self) -> bool | None:
        """None where the directory cannot be read."""
        if not (self._directory and os.access(self._directory, os.R_OK | os.X_OK)):
            return None
        sockets = {
            (path, made)
            for path in self._directory.rglob("*")
            if path.is_socket() and (made := identity(path))
        }
        answers = {key: self._is_dra[key] if key in self._is_dra else self._ask(*key) for key in sockets}
        self._is_dra = {key: is_dra for key, is_dra in answers.items() if is_dra is not None}
        self.awaits_answer = None in answers.values()
        return any(self._is_dra.values())

    def _ask(self, socket: Path, made: tuple[int, int]) -> bool | None:
        """None while a new socket does not answer yet."""
        with suppress(grpc.RpcError, DecodeError):
            reply = rpc.call(socket, _GET_INFO, b"", timings.SOCKET_PROBE_TIMEOUT)
            return wire.PluginInfo.FromString(reply).type == "DRAPlugin"
        return None if self._clock.wall() - made[1] / 1e9 < timings.DRIVER_START_WINDOW else False
