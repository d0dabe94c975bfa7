"""Under `best-effort`, `explain` and the daemon's gauges agree with what the real kubelet gives each pod."""

import json

import pytest

from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.pods import GPU, limits, pod, unbound
from tests.testbed.waiting import until, until_equal

pytestmark = pytest.mark.long
KUBELET = {"topologyManagerPolicy": "best-effort"}


def test_the_verdict_and_the_gauges_follow_kubelet(node, bed):
    def verdict(manifest):
        path = node.folder / "pod.json"
        path.write_text(json.dumps(unbound(manifest)))
        command = [TOPO_UPDATER.with_name("kubectl-topo"), "explain", path, "-ojson"]
        done = bed.launcher.run(*command, f"--kubeconfig={bed.admin_kubeconfig}", check=False)
        return json.loads(done.stdout)["nodes"][0]["pods"][0]["alignment"]

    def zones_given(manifest, expected_verdict):
        until_equal(lambda: verdict(manifest), expected_verdict)
        bed.run_pod(manifest)
        (container,) = bed.listed_pods()[manifest["metadata"]["name"]].containers
        held = container.resources
        zones = {cpu // bed.cores % bed.zones for cpu in held.cpus}
        return zones.union(*(one.zones for one in (*held.devices[GPU], *held.memory)))

    def gauges_once_free(gpus):
        """The daemon has seen the pods once it shows so many GPUs as free."""
        names = [f'topo_updater_zone_available{{resource="{GPU}",zone="node-{zone}"}}' for zone in (0, 1)]
        until_equal(lambda: sum(map(daemon.metric, names)), gpus)
        devices = daemon.metric(f'topo_updater_split_pod_devices{{resource="{GPU}"}}')
        return daemon.metric("topo_updater_split_pods"), devices

    node.plugin(GPU, {f"gpu-{index}": [index // 4] for index in range(8)})
    until_equal(lambda: bed.api.allocatable(GPU), "8")
    daemon = node.start()

    assert zones_given(pod("first", limits(2, 3)), "aligned") == {0}
    assert zones_given(pod("second", limits(2, 3)), "aligned") == {1}
    assert gauges_once_free(2) == (0, 0)
    assert zones_given(pod("pair", limits(gpu=2)), "split") == {0, 1}
    assert gauges_once_free(0) == (1, 2)
    until(lambda: daemon.findings("container-misaligned"))

    bed.remove_pods()
    assert gauges_once_free(8) == (0, 0)
    assert zones_given(pod("whole", limits(12, 8)), "neither") == {0, 1}
    assert gauges_once_free(0) == (0, 0)
    until_equal(lambda: daemon.findings("container-misaligned"), 0)
