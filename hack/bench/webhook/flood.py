"""A replica under the chart's memory limit, while strangers and huge pods load it. It needs root."""

import argparse
import json
import resource
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.client import HTTPException

from hack.bench.limits import memory_cgroup
from hack.bench.probes import report
from hack.bench.webhook.plain_pods import answer_times
from tests.support.webhook import object_with, raw_node
from tests.testbed.api import NRTS, PODS
from tests.testbed.control_plane import ControlPlane
from tests.testbed.pods import limits, pod, unbound
from tests.testbed.webhook import Webhooks

_LIMIT_MIB = 1024
_BODY_BYTES = 4 << 20
_TLS = ssl._create_unverified_context()


def _connections(webhooks: Webhooks, count: int, sent: bytes, seconds: float = 4) -> None:
    """Each connection sends those bytes, as far as they are taken, and then stays open."""

    def connect(_: int) -> None:
        with suppress(OSError):
            plain = socket.create_connection(("127.0.0.1", webhooks.port), 5)
            connection = stack.enter_context(_TLS.wrap_socket(plain))
            connection.settimeout(0.2)
            connection.sendall(sent)

    with ExitStack() as stack:
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(connect, range(count)))
        time.sleep(seconds)


def _unfinished(path: str, size: int = _BODY_BYTES) -> bytes:
    return f"POST {path} HTTP/1.1\r\nHost: webhook\r\nContent-Length: {size}\r\n\r\n".encode() + b" " * (
        size - 1
    )


def _huge_reviews(webhooks: Webhooks, count: int) -> None:
    """They go straight to the replica, since the API server would spend longer on them than it does."""
    manifest = unbound(pod("huge", limits(1, gpu=1)))
    resources = manifest["spec"]["containers"][0]["resources"]
    manifest["spec"]["containers"] = [{"name": f"c{at}", "resources": resources} for at in range(20_000)]
    body = json.dumps({"request": {"uid": "1", "namespace": "default", "object": manifest}}).encode()
    request = _unfinished(webhooks.path("/pods"), len(body))[: 1 - len(body)] + body

    def ask(_: int) -> None:
        with (
            suppress(OSError),
            _TLS.wrap_socket(socket.create_connection(("127.0.0.1", webhooks.port), 60)) as connection,
        ):
            connection.sendall(request)
            connection.recv(1)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(ask, range(count)))


@contextmanager
def _api_servers_calls(bed: ControlPlane, title: str) -> Iterator[None]:
    """A pod that comes back without the term is one for which the API server got no answer in time."""
    manifest = unbound(pod("probe", limits(gpu=2)))
    ends = threading.Event()
    answered = []

    def create_again_and_again() -> None:
        while not ends.wait(0.1):
            answered.append("affinity" in bed.api.call("POST", f"{PODS}?dryRun=All", manifest)["spec"])

    with ThreadPoolExecutor(1) as thread:
        creating = thread.submit(create_again_and_again)
        try:
            yield
        finally:
            ends.set()
    creating.result()
    report("", f"the API server's reviews that were answered, {title}", f"{sum(answered)} of {len(answered)}")
    assert all(answered)


def _outlives(bed: ControlPlane, title: str, load: Callable[[Webhooks], object]) -> bool:
    """Each load meets a new replica, so that its peak is its own."""
    with memory_cgroup(_LIMIT_MIB) as cgroup, Webhooks(bed, replicas=1, has_balancer=False) as webhooks:
        (replica,) = webhooks.replicas
        # The cgroup counts only the pages that come after the move, so the limit shrinks by the others.
        (cgroup / "cgroup.procs").write_text(str(replica.process.pid))
        limit = next(
            filter(lambda path: path.exists(), (cgroup / "memory.limit_in_bytes", cgroup / "memory.max"))
        )
        limit.write_text(str((_LIMIT_MIB << 20) - (replica.status("VmRSS") << 10)))
        has_answered = False
        with suppress(OSError, HTTPException, AssertionError):
            with _api_servers_calls(bed, title), answer_times(webhooks, title):
                load(webhooks)
            has_answered = True
        is_alive = replica.process.poll() is None
        fate = f"{replica.status('VmHWM') / 1024:.0f} MiB" if is_alive else "it was killed"
        report("", f"the replica's peak memory, {title}", fate)
        return is_alive and has_answered


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    loads: dict[str, Callable[[Webhooks], object]] = {
        "at rest": lambda _: time.sleep(10),
        "5,000 idle connections": partial(_connections, count=5000, sent=b""),
        "600 unfinished bodies": partial(_connections, count=600, sent=_unfinished("/pods")),
        "900 unfinished bodies with the secret": lambda webhooks: _connections(
            webhooks, 900, _unfinished(webhooks.path("/pods"))
        ),
        "a pod of 20,000 containers": partial(_huge_reviews, count=1),
        "50 such pods at once": partial(_huge_reviews, count=50),
    }
    with ControlPlane() as bed:
        bed.install_crd()
        bed.api.call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": raw_node()["status"]})
        bed.api.call("POST", NRTS, object_with())
        failed = [title for title, load in loads.items() if not _outlives(bed, title, load)]
    if failed:
        raise SystemExit(f"The replica died, or left a review unanswered: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
