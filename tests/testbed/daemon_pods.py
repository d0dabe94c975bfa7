"""A Worker's daemon runs outside a pod. An idle pod with the shipped label and priority stands in for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tests.testbed.cluster import Cluster
from tests.testbed.control_plane import NAMESPACE
from tests.testbed.pods import parked, pod
from tests.testbed.waiting import until
from tests.testbed.worker import Worker

_OUR_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def add_daemon_pod(bed: Cluster, worker: Worker) -> None:
    """Our namespace must exist."""
    manifest = parked(pod(""))
    labels = {"app.kubernetes.io/name": "topo-updater"}
    manifest["metadata"] = {"name": f"daemon-{worker.name}", "labels": labels}
    manifest["spec"] |= {"nodeName": worker.name, "priorityClassName": "system-node-critical"}
    until(lambda: bed.api.call("POST", _OUR_PODS, manifest))  # its service account may still be due


@contextmanager
def daemons_replaced(bed: Cluster, workers: Sequence[Worker]) -> Iterator[None]:
    """As in an upgrade of the DaemonSet. Meanwhile these nodes have neither a daemon nor its pod."""
    paths = [f"{_OUR_PODS}/daemon-{worker.name}" for worker in workers]
    for worker, path in zip(workers, paths, strict=True):
        bed.api.delete(path)
        worker.daemon.terminate()
    until(lambda: not any(map(bed.api.find, paths)), what="the end of the daemons' pods")
    try:
        yield
    finally:
        for worker in workers:
            add_daemon_pod(bed, worker)
            worker.daemon.start()
        for worker in workers:
            until(worker.daemon.is_ready)
