"""Times what the webhook costs the pods that it never acts on, and paces the calls of a benchmark."""

import json
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from itertools import count

from hack.bench.probes import report
from hack.bench.webhook.fleet import realistic
from tests.testbed.api import PODS, Json
from tests.testbed.control_plane import ControlPlane
from tests.testbed.pods import burstable, unbound
from tests.testbed.processes import cpu_seconds
from tests.testbed.waiting import until
from tests.testbed.webhook import Webhooks
from topo_updater.webhook.tls.configurations import PODS_PATH

_PLAIN = realistic(burstable("plain", cpu="10m", memory="16Mi"))
NUMBERS = count()


def named(manifest: Json) -> Json:
    metadata = manifest["metadata"] | {"name": f"{manifest['metadata']['name']}-{next(NUMBERS)}"}
    return unbound(manifest) | {"metadata": metadata}


def percentiles(seconds: Sequence[float]) -> str:
    ordered = sorted(seconds)
    median, p99 = (1000 * ordered[len(ordered) * percent // 100] for percent in (50, 99))
    return f"median {median:.1f} ms, p99 {p99:.1f} ms, worst {1000 * ordered[-1]:.0f} ms ({len(ordered)})"


def at_rate(per_second: int, calls: Sequence[Callable[[], object]]) -> list[float]:
    """The time that each call took. A slow one does not hold up the next."""

    def timed(call: Callable[[], object]) -> float:
        began = time.monotonic()
        call()
        return time.monotonic() - began

    start = time.monotonic()
    with ThreadPoolExecutor(200) as threads:
        futures = []
        for number, call in enumerate(calls):
            time.sleep(max(0, start + number / per_second - time.monotonic()))
            futures.append(threads.submit(timed, call))
    return [future.result() for future in futures]


def wait_until_calm(bed: ControlPlane) -> None:
    def is_calm() -> bool:
        before = sum(cpu_seconds(process) for process in bed.processes.values())
        time.sleep(1)
        return sum(cpu_seconds(process) for process in bed.processes.values()) - before < 0.1

    until(is_calm, 300)


@contextmanager
def running_scheduler(bed: ControlPlane) -> Iterator[None]:
    bed.commands["scheduler"] = [
        *(
            "kube-scheduler",
            f"--kubeconfig={bed.admin_kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
        ),
    ]
    bed.start("scheduler")
    first = bed.api.call("POST", PODS, named(_PLAIN))["metadata"]["name"]
    until(lambda: bed.api.get(f"{PODS}/{first}")["spec"].get("nodeName"), 300)
    wait_until_calm(bed)
    yield
    bed.stop("scheduler")


def scheduler_cost(bed: ControlPlane, title: str, pods: int = 300) -> None:
    """The least of three rounds, since the scheduler's garbage collector may run in one."""
    rounds = []
    for _ in range(3):
        before = cpu_seconds(bed.processes["scheduler"])
        at_rate(40, [lambda: bed.api.call("POST", PODS, named(_PLAIN))] * pods)
        until(lambda: not bed.api.get(f"{PODS}?fieldSelector=spec.nodeName=&limit=1")["items"], 300, 0.5)
        rounds.append(1000 * (cpu_seconds(bed.processes["scheduler"]) - before) / pods)
    report("", f"scheduler's CPU for a plain pod, {title}", f"{min(rounds):.1f} ms")


def plain_pod_times(bed: ControlPlane, title: str, calls: int = 500) -> None:
    """As dry runs, which take the same way through admission, and leave the scheduler out of it."""
    wait_until_calm(bed)
    name = bed.api.call("POST", PODS, unbound(named(_PLAIN), "nobody"))["metadata"]["name"]
    binding = {"metadata": {"name": name}, "target": {"name": "node-0"}}

    def create_and_bind() -> None:
        bed.api.call("POST", f"{PODS}?dryRun=All", named(_PLAIN))
        bed.api.call("POST", f"{PODS}/{name}/binding?dryRun=All", binding)

    report("", f"create and bind a plain pod, {title}", percentiles(at_rate(50, [create_and_bind] * calls)))
    bed.api.delete(f"{PODS}/{name}")


@contextmanager
def answer_times(webhooks: Webhooks, title: str) -> Iterator[None]:
    """Asks a replica about 50 plain pods a second, with no API server in between."""
    review = json.dumps({"request": {"uid": "1", "namespace": "default", "object": named(_PLAIN)}})
    path = webhooks.path(PODS_PATH)
    trusting = ssl._create_unverified_context()
    ends = threading.Event()
    times = []

    def ask_again_and_again() -> None:
        with closing(HTTPSConnection("127.0.0.1", webhooks.port, context=trusting)) as connection:
            connection.connect()
            while not ends.wait(0.02):
                began = time.monotonic()
                connection.request("POST", path, review.encode())
                assert json.load(connection.getresponse())["response"]["allowed"]
                times.append(time.monotonic() - began)

    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(ask_again_and_again)
        try:
            yield
        finally:
            ends.set()
    asking.result()
    report("", f"a replica's answer for a plain pod, {title}", percentiles(times))
