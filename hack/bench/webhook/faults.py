"""The faults of the webhook's soak. Each returns once it has been mended."""

import random
import re
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from subprocess import Popen

from tests.testbed.api import ApiError
from tests.testbed.cluster import Cluster
from tests.testbed.exporter import Exporter
from tests.testbed.pods import limits, pod, unbound
from tests.testbed.waiting import until
from tests.testbed.webhook import SECRET, Webhooks, updates_are_refused
from tests.testbed.worker import Worker
from topo_updater.runtime import timings
from topo_updater.webhook.tls.certificate import Certificate

_OUTAGE = 20


@contextmanager
def _paused(*processes: Popen[bytes]) -> Iterator[None]:
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


class Faults:
    """It also adds up the counters that a process loses when it is killed."""

    def __init__(self, bed: Cluster, workers: Sequence[Worker], webhooks: Webhooks, seed: int) -> None:
        self._bed = bed
        self._workers = workers
        self._webhooks = webhooks
        self._rng = random.Random(seed)
        self._lost_unknown = 0
        self._lost_unanswered = 0
        self.kubelet_outages: list[tuple[str, float, float]] = []
        """Each as the node, and the wall times of its start and end."""
        self.once = [self.kill_both_replicas, self.let_the_certificate_expire]
        """These restart the second replica, whose memory is watched from then on."""
        self.repeated = [
            *(self.kill_one_replica, self.hang_both_replicas, self.kill_the_daemons, self.kill_a_kubelet),
            *(self.kill_the_api_server, self.slow_the_api_server, self.delete_the_secret),
        ]

    def unknown_bindings(self) -> int:
        """By the replicas' count."""
        return self._lost_unknown + int(self._webhooks.bindings("unknown"))

    def unanswered_bindings(self) -> int:
        """By the API server's count."""
        sample = (
            r'(?m)^apiserver_admission_webhook_fail_open_count\{name="binding\.topo-updater\.io".* (\d+)$'
        )
        return self._lost_unanswered + sum(
            map(int, re.findall(sample, self._bed.api.get("/metrics")["text"]))
        )

    def kill_one_replica(self) -> None:
        self._kill_replicas(self._webhooks.replicas[:1], _OUTAGE)

    def kill_both_replicas(self) -> None:
        self._kill_replicas(self._webhooks.replicas, 3 * _OUTAGE)

    def hang_both_replicas(self) -> None:
        with _paused(*(replica.process for replica in self._webhooks.replicas)):
            time.sleep(2 * _OUTAGE)

    def kill_the_daemons(self) -> None:
        daemons = [worker.daemon for worker in self._workers]
        for daemon in daemons:
            daemon.kill()
        time.sleep(_OUTAGE)
        _start(daemons)

    def kill_a_kubelet(self) -> None:
        worker = self._rng.choice(self._workers)
        began = time.time()
        worker.kill_kubelet()
        time.sleep(_OUTAGE)
        worker.revive_kubelet()
        self.kubelet_outages.append((worker.name, began, time.time()))

    def kill_the_api_server(self) -> None:
        self._lost_unanswered = self.unanswered_bindings()
        self._bed.stop("apiserver")
        time.sleep(_OUTAGE / 2)
        self._bed.start("apiserver")

    def slow_the_api_server(self) -> None:
        """etcd runs for a tenth of the time, so each write takes up to three seconds."""
        for _ in range(12):
            with _paused(self._bed.processes["etcd"]):
                time.sleep(self._rng.uniform(1, 3))
            time.sleep(0.2)

    def delete_the_secret(self) -> None:
        self._bed.api.delete(SECRET)
        until(lambda: self._bed.api.get(SECRET))

    def let_the_certificate_expire(self) -> None:
        """The replicas start with one that has half a minute left, and may not store another."""
        dying = Certificate.issue(["127.0.0.1"], time.time() - timings.CERTIFICATE_LIFE + 30, None)
        replicas = self._webhooks.replicas
        self._kill(replicas)
        self._bed.api.call("PATCH", SECRET, {"data": dying.as_secret_data()})
        with updates_are_refused(self._bed, "secrets", SECRET):
            _start(replicas)
            until(self._gives_terms)
            time.sleep(dying.expires_at - time.time())
            # The API server looks at a certificate only when it connects.
            self._kill_replicas(replicas, 0)
            until(lambda: not self._gives_terms())
            time.sleep(_OUTAGE)
        until(self._gives_terms)

    def _gives_terms(self) -> bool:
        path = "/api/v1/namespaces/default/pods?dryRun=All"
        with suppress(ApiError):
            return (
                "affinity" in self._bed.api.call("POST", path, unbound(pod("probe", limits(gpu=2))))["spec"]
            )
        return False

    def _kill_replicas(self, replicas: Sequence[Exporter], seconds: float) -> None:
        self._kill(replicas)
        time.sleep(seconds)
        _start(replicas)

    def _kill(self, replicas: Sequence[Exporter]) -> None:
        for replica in replicas:
            self._lost_unknown += int(replica.metric('topo_updater_webhook_bindings_total{result="unknown"}'))
            replica.kill()


def _start(programs: Sequence[Exporter]) -> None:
    for program in programs:
        program.start()
    for program in programs:
        until(program.is_ready)
