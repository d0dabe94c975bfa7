"""Short runs of the benchmarks that compare us with kubelet's verdicts."""

import pytest

from hack.bench import advice_agreement
from hack.bench import object_agreement as agreement
from tests.testbed.cluster import Cluster
from tests.testbed.exporter import TOPO_UPDATER, Exporter
from tests.testbed.pods import limits, pod
from tests.testbed.waiting import until_equal


@pytest.mark.long
def test_the_object_predicts_kubelets_verdict(node):
    node.start()
    outcomes = agreement.run(node.bed, steps=20, seed=1)
    assert outcomes["admitted"] + outcomes["refused"] == 20 and outcomes["admitted"] and outcomes["refused"]


@pytest.mark.long
def test_kubelet_admits_each_piece_of_advice(root):
    outcomes = advice_agreement.run(advice_agreement.SET_UPS[0], pods=10, seed=1)
    assert outcomes["admitted, giving up nothing"] and not outcomes["wrong"]


@pytest.mark.long
def test_on_kubelet_1_31_a_finished_pod_holds_nothing(root):
    with Cluster("1.31") as bed:
        bed.install_crd()
        bed.install_rbac()
        with Exporter(bed.launcher, [TOPO_UPDATER, "run"], bed.as_in_a_pod()):
            job = pod("job", limits(4), script="until [ -e /flags/done ]; do sleep 0.1; done")
            job["spec"]["volumes"] = [{"name": "flags", "hostPath": {"path": str(bed.folder)}}]
            job["spec"]["containers"][0]["volumeMounts"] = [{"name": "flags", "mountPath": "/flags"}]
            bed.run_pod(job)
            until_equal(lambda: bed.api.amounts("cpu"), [10, 16])
            (bed.folder / "done").touch()
            until_equal(lambda: (bed.phase("job"), bed.api.amounts("cpu")), ("Succeeded", [14, 16]), 30)
