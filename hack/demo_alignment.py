"""The start of the demo: under best-effort, a pod is split without the webhook, and aligned with it."""

import time
from contextlib import ExitStack

from hack.bench.alignment.records import grants_by_uid
from tests.testbed.api import PODS
from tests.testbed.cluster import Cluster
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.pods import GPU, limits, parked, pod, unbound
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers
from topo_updater.webhook.probe import PROBE_LABEL

_TRAINER = parked(unbound(pod("trainer", limits(4, 2))))
_RESIDENTS = {"worker-0": [limits(gpu=3), limits(gpu=3)], "worker-1": [limits(12, 4)]}
"""The scheduler prefers worker-0, which has more CPUs free."""


def show_alignment() -> None:
    print(
        "Starting a cluster of two real kubelets under best-effort, on made-up machines with two NUMA zones."
    )
    with cluster_for_workers() as bed, ExitStack() as stack:
        settings = {"topologyManagerPolicy": "best-effort", "memoryManagerPolicy": "None"}
        workers = start_workers(stack, [Worker(bed, number, **settings) for number in range(2)])
        for node, residents in _RESIDENTS.items():
            for number, amounts in enumerate(residents):
                manifest = parked(pod(f"{node}-{number}", amounts))
                bed.verdict(manifest | {"spec": manifest["spec"] | {"nodeName": node}})
        _wait_for_free_gpus(workers)
        nodes = bed.launcher.run(TOPO_UPDATER, "nodes", f"--kubeconfig={bed.admin_kubeconfig}").stdout
        print("\n$ kubectl topo nodes", nodes.partition("\n\n")[0], sep="\n")

        print("\nA pod asks for two GPUs and four CPUs. The scheduler sees two free GPUs on worker-0.")
        _run_trainer(bed, workers)
        print("\nThe same pod, unedited, with topo-updater's webhook.")
        with Webhooks(bed, replicas=1) as webhooks:
            probe = _TRAINER | {"metadata": {"name": "probe", "labels": {PROBE_LABEL: ""}}}
            until(lambda: "annotations" in bed.api.call("POST", f"{PODS}?dryRun=All", probe)["metadata"])
            _run_trainer(bed, workers)
            print("\nThe webhook is killed. That costs the pod its alignment, and nothing else.")
            webhooks.replicas[0].kill()
            _run_trainer(bed, workers)
    print()


def _wait_for_free_gpus(workers: list[Worker]) -> None:
    until_equal(lambda: [worker.free_gpus() for worker in workers], [[1, 1], [0, 4]])


def _run_trainer(bed: Cluster, workers: list[Worker]) -> None:
    began = time.monotonic()
    verdict = bed.verdict(_TRAINER)
    took = time.monotonic() - began
    stored = bed.api.get(f"{PODS}/trainer")
    (worker,) = (worker for worker in workers if worker.name == stored["spec"]["nodeName"])
    grants = grants_by_uid(worker)[stored["metadata"]["uid"]]
    zones = sorted({zone for grant in grants if grant.resource == GPU for zone in grant.zones})
    result = f"aligned in zone {zones[0]}" if len(zones) == 1 else "SPLIT over both zones"
    print(
        f"   It is {verdict} on {worker.name} after {took:.1f} s. kubelet's own record has its GPUs {result}."
    )
    bed.remove_pod("trainer")
    _wait_for_free_gpus(workers)
