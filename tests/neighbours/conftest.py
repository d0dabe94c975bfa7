"""The webhook beside other projects' real programs. `make test-neighbours` runs them."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.testbed.control_plane import MANIFESTS, NAMESPACE
from tests.testbed.pods import deployment, on_host_network, pod
from tests.testbed.waiting import until_equal
from tests.testbed.webhook import Webhooks
from tests.testbed.worker import Worker, cluster_for_workers, start_workers


@pytest.fixture
def peer():
    """Gives the program and the source tree of a peer, from the folder PEERS."""

    def find(name):
        folder = Path(os.environ.get("PEERS", "")).absolute()
        if not (folder / "bin" / name).exists():
            pytest.skip(f"PEERS has no bin/{name}")
        return folder / "bin" / name, folder / name

    return find


@pytest.fixture
def kubelet():
    """The settings in which a module's nodes differ from the test bed's strict ones."""
    return {}


@pytest.fixture
def bed(root, kubelet):
    """It has one node that no autoscaler owns, with two zones of four GPUs."""
    with cluster_for_workers() as cluster, ExitStack() as stack:
        cluster.stack = stack
        (worker,) = start_workers(stack, [Worker(cluster, 0, **kubelet)])
        worker.load_busybox()
        cluster.webhooks = stack.enter_context(Webhooks(cluster))
        cluster.apply(*stand_ins_for_our_pods())
        until_equal(lambda: cluster.kubectl("get", "pods", "-n", NAMESPACE).count("Running"), 2)
        yield cluster
        print(*(replica.log_text()[-6000:] for replica in cluster.webhooks.replicas))
        print(
            cluster.kubectl("get", "nodes,pods", "-A", "-owide", "--show-labels"), cluster.kubectl("events")
        )


def stand_ins_for_our_pods():
    """The daemons and the replicas run outside pods here. These idle pods have their labels and affinity."""
    for variant, kind in (("default", "DaemonSet"), ("webhook", "Deployment")):
        shipped = list(yaml.safe_load_all((MANIFESTS / variant / "topo-updater.yaml").read_text()))
        yield from (manifest for manifest in shipped if manifest["kind"] == "PriorityClass")
        workload = next(manifest for manifest in shipped if manifest["kind"] == kind)
        template = workload["spec"]["template"]
        placement = {
            key: template["spec"].get(key) for key in ("affinity", "tolerations", "priorityClassName")
        }
        template["spec"] = deployment(on_host_network(pod("idle")))["spec"]["template"]["spec"] | placement
        if kind == "Deployment":
            workload["spec"]["replicas"] = 1
        yield workload
