"""The answer for other policies is that of a node which has them, or it is unknown."""

import json
import random
from collections import Counter
from dataclasses import replace

import pytest

from hack.bench.workload import NIC, AnyPods
from tests.support.snapshots import MACHINE, group, holder, nrt_of, pod_manifests, predicted, scene
from tests.testbed.machine import GIB
from tests.testbed.pods import GPU, limits, pod
from topo_updater.admission.prediction import predict
from topo_updater.cluster.objects import ApiNode
from topo_updater.explain.candidate import candidate
from topo_updater.explain.what_if import WhatIf
from topo_updater.fleet.node import FleetNode
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.topology.snapshot import KubeletConfig, MemoryBlock, Resources

TOTALS = {"pods": 110, "memory": 57 * GIB, "hugepages-1Gi": 4 * GIB, "hugepages-2Mi": 2 * GIB, GPU: 8, NIC: 2}
DEVICES = {GPU: (group("a b c d", 0), group("e f g h", 1)), NIC: (group("x", 0), group("y", 1))}
NO_MANAGERS = {"manages_cpu": False, "manages_memory": False}


def node_with(config, reserved_cpus=(0, 16), reserved_zone=0):
    """The test bed's machine, with two CPUs and 1 GiB reserved."""
    memory = []
    for zone in (0, 1):
        memory.append(MemoryBlock("memory", (28 if zone == reserved_zone else 29) * GIB, (zone,)))
        memory += [MemoryBlock("hugepages-1Gi", 2 * GIB, (zone,)), MemoryBlock("hugepages-2Mi", GIB, (zone,))]
    cpus = frozenset(range(32)) - set(reserved_cpus)
    offered = Resources(
        cpus if config.manages_cpu else frozenset(), tuple(memory) if config.manages_memory else (), DEVICES
    )
    amounts = {"node_allocatable": TOTALS, "node_capacity": TOTALS, "node_millicpus": 30_000}
    return scene(machine=MACHINE, config=config, allocatable=offered, kubelet_minor=34, **amounts)


def from_object(nrt, manifest, what_if):
    amounts = {**TOTALS, "cpu": 30}
    status = {"capacity": amounts, "allocatable": amounts, "nodeInfo": {"kubeletVersion": "v1.34.0"}}
    node = FleetNode(
        "node", ApiNode.of({"metadata": {"uid": "1"}, "status": status}), {}, PublishedObject.of(nrt)
    )
    return predict(*pod_manifests([manifest]), candidate(node, what_if).view)


def test_a_verdict_holds_wherever_the_reserved_amounts_lie():
    rng = random.Random(1)
    draws = AnyPods(rng)
    verdicts = Counter()
    for _ in range(200):
        before = KubeletConfig("none", "container", rng.random() < 0.4, rng.random() < 0.4)
        after = KubeletConfig(
            rng.choice(["best-effort", "restricted", "single-numa-node"]),
            rng.choice(["container", "pod"]),
            rng.random() < 0.7,
            rng.random() < 0.7,
        )
        reserved = rng.choice([(0, 16), (0, 8), (8, 24)]), rng.choice([0, 1])
        manifest = draws.draw("p")
        what_if = WhatIf(after.policy, after.scope, after.manages_cpu, after.manages_memory)
        said = from_object(nrt_of(node_with(before, *reserved)), manifest, what_if)
        verdicts[said.verdict] += 1
        if said.verdict != "unknown":
            real = predicted(manifest, node_with(after, *reserved))
            assert (said.verdict, said.reason) == (real.verdict, real.reason), (before, after, manifest)
    assert verdicts["refused"] > 10 and verdicts["unknown"] < 15


@pytest.mark.parametrize(
    ("manifest", "flags", "expected"),
    [
        (pod("p", limits(gpu=6)), "", "admitted"),
        (pod("p", limits(gpu=6)), "--topology-manager-policy=single-numa-node", "refused"),
        (pod("p", limits(gpu=6)), "--topology-manager-policy=restricted", "admitted"),
        (pod("p", limits(gpu=3), limits(gpu=3)), "--topology-manager-policy=single-numa-node", "admitted"),
        (
            pod("p", limits(gpu=3), limits(gpu=3)),
            "--topology-manager-policy=single-numa-node --topology-manager-scope=pod",
            "refused",
        ),
        (pod("p", limits(17)), "--topology-manager-policy=single-numa-node", "admitted"),
        (
            pod("p", limits(17)),
            "--topology-manager-policy=single-numa-node --cpu-manager-policy=static",
            "refused",
        ),
        (
            pod("p", limits(16)),
            "--topology-manager-policy=single-numa-node --cpu-manager-policy=static",
            "unknown",
        ),
        (
            pod("p", limits(15)),
            "--topology-manager-policy=single-numa-node --cpu-manager-policy=static",
            "admitted",
        ),
        (
            pod("p", limits(1, memory="30Gi")),
            "--topology-manager-policy=single-numa-node --memory-manager-policy=Static",
            "refused",
        ),
    ],
    ids=range(10),
)
def test_the_flags_on_a_snapshot(explain, manifest, flags, expected):
    snapshot = node_with(KubeletConfig())
    status, output, _ = explain(
        manifest, "-ojson", *flags.split(), snapshot=snapshot, policy="none", **NO_MANAGERS
    )
    assert (json.loads(output)["pods"][0]["verdict"], status) == (expected, expected != "admitted")


def test_pods_that_would_be_pinned_leave_the_verdict_open(explain):
    busy = replace(node_with(KubeletConfig()), pods=(holder("other", uid="other", requests={"cpu": 10_000}),))
    for cpus, headline in ((5, "fits"), (12, "cannot tell")):
        output = explain(pod("p", limits(cpus)), "--cpu-manager-policy=static", snapshot=busy, **NO_MANAGERS)[
            1
        ]
        assert (
            f"Pod default/p: {headline}" in output and "As if kubelet had cpuManagerPolicy: static" in output
        )


def test_an_object_without_the_zones_sizes_gives_no_verdict_for_a_manager():
    nrt = nrt_of(node_with(KubeletConfig()))
    for zone in nrt["zones"]:
        del zone["attributes"]
    what_if = WhatIf("single-numa-node", manages_cpu=True)
    assert "how many CPUs" in from_object(nrt, pod("p", limits(2)), what_if).cause
    assert from_object(nrt, pod("p", limits(gpu=2)), what_if).verdict == "admitted"
