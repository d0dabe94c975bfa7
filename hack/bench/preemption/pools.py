"""One cluster whose nodes are dealt out into pools, so that several scenes can play in it at once."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from hack.bench.preemption.workloads import POOL_LABEL, PRIORITIES, class_name
from tests.testbed.cluster import Cluster
from tests.testbed.control_plane import NAMESPACE
from tests.testbed.daemon_pods import add_daemon_pod
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers

_NODES_IN_A_POOL = 2
_one_rollout = threading.Lock()


class Pool(NamedTuple):
    bed: Cluster
    name: str
    workers: dict[str, Worker]
    webhooks: Webhooks | None = None

    def replace_replicas(self) -> None:
        """One after the other, as a Deployment does."""
        if self.webhooks:
            with _one_rollout:
                for replica in self.webhooks.replicas:
                    self.webhooks.replace(replica)
                self.webhooks.give_time()

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(self.workers)


def add_priority_classes(bed: Cluster) -> None:
    for value in PRIORITIES.values():
        for may_preempt, policy in ((True, "PreemptLowerPriority"), (False, "Never")):
            manifest = {"metadata": {"name": class_name(value, may_preempt)}, "value": value}
            manifest["preemptionPolicy"] = policy
            bed.api.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", manifest)


@contextmanager
def cluster_of_pools(count: int, has_webhook: bool, logs: Path) -> Iterator[list[Pool]]:
    """At the end, the logs of the scheduler and of the replicas are in that folder."""
    with cluster_for_workers() as bed, ExitStack() as stack:
        bed.commands["scheduler"].append("-v=2")  # it then logs each attempt and each victim
        # A scene reports a pod that sleeps until the sweep, and need not wait five minutes for that.
        bed.commands["scheduler"].append("--pod-max-in-unschedulable-pods-duration=60s")
        bed.restart("scheduler")
        stack.callback(shutil.copy, bed.folder / "scheduler.log", logs)
        bed.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        add_priority_classes(bed)
        workers = start_workers(stack, [Worker(bed, number) for number in range(count * _NODES_IN_A_POOL)])
        pools = [_as_pool(bed, f"pool-{number}", workers[number::count]) for number in range(count)]
        if has_webhook:
            webhooks = stack.enter_context(Webhooks(bed))
            stack.callback(_keep_logs, webhooks, logs)
            webhooks.give_time()
            pools = [pool._replace(webhooks=webhooks) for pool in pools]
        yield pools


def _as_pool(bed: Cluster, name: str, workers: list[Worker]) -> Pool:
    for worker in workers:
        worker.load_busybox()
        bed.api.call("PATCH", f"/api/v1/nodes/{worker.name}", {"metadata": {"labels": {POOL_LABEL: name}}})
        add_daemon_pod(bed, worker)
    return Pool(bed, name, {worker.name: worker for worker in workers})


def _keep_logs(webhooks: Webhooks, logs: Path) -> None:
    for number, replica in enumerate(webhooks.replicas):
        (logs / f"replica-{number}.log").write_text(replica.log_text())
