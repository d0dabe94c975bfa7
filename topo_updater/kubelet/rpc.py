"""gRPC over kubelet's Unix sockets."""

from pathlib import Path
from urllib.parse import quote

import grpc


def address(socket: Path) -> str:
    return f"unix:{quote(str(socket))}"


def call(socket: Path, method: str, request: bytes, timeout: float, max_reply_bytes: int = 1 << 20) -> bytes:
    """A channel per call costs a millisecond, idles for free and has no back-off to outlive a restart."""
    options = [
        ("grpc.max_receive_message_length", max_reply_bytes),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_retries", 0),
        ("grpc.default_authority", "localhost"),
    ]
    with grpc.insecure_channel(address(socket), options) as channel:
        send: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
        return send(request, timeout=timeout)
