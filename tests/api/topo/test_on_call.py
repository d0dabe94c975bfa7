"""Who holds a zone, which devices are stranded, and which nodes are nearest for a Pending pod."""

import pytest

from tests.support.fleet import waiting, words_of
from tests.testbed.api import PODS
from tests.testbed.pods import GPU, burstable, limits
from tests.testbed.waiting import until
from topo_updater.fleet import reader


def test_nodes_names_the_holders_and_what_a_stranded_device_lacks(fleet, topo, report, monkeypatch):
    fleet.add_node("gpu-1")
    fleet.run(waiting("cpu-hog", limits(14)), "gpu-1", cpus=[*range(1, 8), *range(17, 24)])
    fleet.run(waiting("trainer", limits(4, 3)), "gpu-1", cpus=range(8, 12), gpus=[4, 5, 6])
    (node,) = report("nodes", "gpu-1")["nodes"]
    assert node["strandedDevices"] == [
        {"zone": "node-0", "resource": GPU, "stranded": 4, "lacks": ["cpu"]},
        {"zone": "node-1", "resource": GPU, "stranded": 1, "lacks": [GPU]},
    ]
    text = words_of(topo("nodes", "gpu-1")[1])
    assert "held by default/cpu-hog (14)" in text and "held by default/trainer (3)" in text

    fleet.create(waiting("small", limits(4, 1)))
    only_cpu = [{"resource": GPU, "stranded": 4, "lacks": ["cpu"]}]
    assert report("nodes")["strandedDevices"] == only_cpu
    monkeypatch.setattr(reader, "MAX_PODS_READ", 0)
    assert "Only the shapes of the selected nodes' pods count" in topo("nodes", "gpu-1")[1]
    monkeypatch.setattr(reader, "MAX_NODES_ASKED", 0)
    assert report("nodes")["strandedDevices"] is None
    assert report("nodes", "--all-pods")["strandedDevices"] == only_cpu


def test_a_free_device_is_stranded_by_the_nodes_totals_too(fleet, report):
    fleet.add_node("gpu-1", "none")
    fleet.run(burstable("cache", memory="50Gi"), "gpu-1")
    fleet.create(waiting("next", {GPU: 1, "memory": "3Gi"}))
    assert report("nodes")["strandedDevices"] == [{"resource": GPU, "stranded": 6, "lacks": ["memory"]}]


@pytest.mark.parametrize("most_pods_read", [2000, 0])
def test_a_pending_pod_is_told_the_nearest_nodes(bed, fleet, topo, report, monkeypatch, most_pods_read):
    monkeypatch.setattr(reader, "MAX_PODS_READ", most_pods_read)
    monkeypatch.setattr(reader, "MAX_NODES_ASKED", 0)
    for name, value, policy in (("high", 10, None), ("polite", 10, "Never"), ("top", 20, None)):
        fleet.create(
            {"kind": "PriorityClass", "metadata": {"name": name}, "value": value, "preemptionPolicy": policy}
        )
    for name in ("far", "near"):
        fleet.add_node(name)
    fleet.run(waiting("a", limits(gpu=3)), "near", gpus=[0, 1, 2])
    fleet.run(waiting("b", limits(gpu=1)), "near", gpus=[4])
    until(lambda: bed.api.call("POST", f"{PODS}?dryRun=All", waiting("probe", priorityClassName="top")))
    fleet.run(waiting("c", limits(gpu=4), priorityClassName="top"), "far", gpus=[0, 1, 2, 3])
    fleet.run(waiting("d", limits(gpu=2), priorityClassName="top"), "far", gpus=[4, 5])
    fleet.run(waiting("e", limits(gpu=1)), "far", gpus=[6])
    for name in ("high", "polite"):
        until(lambda name=name: fleet.create(waiting(name, limits(gpu=4), priorityClassName=name)))

    nearest = report("explain", "pod/high")["nearest"]
    assert [
        (
            near["node"],
            [(short["zone"], short["needs"], short["free"]) for short in near["short"]],
            [other["pod"] for other in near["inTheWay"]],
            near["mayPreempt"],
        )
        for near in nearest
    ] == [
        ("near", [("node-1", 4, 3)], ["default/b"], True),
        ("far", [("node-1", 4, 1)], ["default/c"], False),
    ]
    text = words_of(topo("explain", "pod/polite")[1])
    assert "In its way: default/b (priority 0) It has the priority 10, and may not preempt them." in text
    assert "Its preemptionPolicy is Never" in text
