"""The model of admission gives the same answer from the object as from the Snapshot that it was made of."""

import json
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hack.bench.workload import AnyPods
from tests.support.snapshots import DATA, group, holder, nrt_of, pod_manifests, predicted, server
from tests.testbed.machine import GIB
from tests.testbed.pods import GPU, burstable, limits, pod
from topo_updater.admission.prediction import predict
from topo_updater.cluster.objects import ApiNode
from topo_updater.explain.candidate import candidate
from topo_updater.fleet.node import FleetNode
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.nrt.attributes import format_cores, parse_cores
from topo_updater.topology.rules import PodPattern
from topo_updater.topology.snapshot import Core, MemoryBlock

TOTALS = {"pods": 110, "memory": 57 * GIB, "hugepages-1Gi": 4 * GIB, GPU: 8}


def from_object(nrt, manifest, pods=None, **amounts):
    totals = {**TOTALS, "cpu": 30, **amounts}
    status = {"capacity": totals, "allocatable": totals, "nodeInfo": {"kubeletVersion": "v1.34.0"}}
    node = FleetNode(
        "node",
        ApiNode.of({"metadata": {"uid": "1"}, "status": status}),
        {},
        PublishedObject.of(nrt),
        pods=pods,
    )
    return predict(*pod_manifests([manifest]), candidate(node).view)


def random_node(rng):
    zones, options = (
        rng.choice([2, 4]),
        rng.choice([[], ["full-pcpus-only"], ["distribute-cpus-across-numa"]]),
    )
    policy, scope = (
        rng.choice(["none", "best-effort", "restricted", "single-numa-node"]),
        rng.choice(["pod", "container"]),
    )
    node = server(
        zones, 16 // zones, *options, reserved=rng.choice([(0, 16), (0, 9)]), policy=policy, scope=scope
    )
    places = rng.choice([[(zone,) for zone in range(zones)], [()], [(0,), (0, 1), ()]])
    gpus = [group(f"g{number}", *rng.choice(places)) for number in range(8)]
    memory = [MemoryBlock("memory", 56 * GIB // zones, (zone,)) for zone in range(zones)]
    used = MemoryBlock("memory", 3 * GIB, rng.choice([(0,), (0, 1)]))
    cpus = rng.sample(sorted(node.allocatable.cpus), rng.randrange(16))
    resident = holder(
        "r", cpus, [used], rng.sample(gpus, rng.randrange(5)), uid="r", requests={"cpu": 1000 * len(cpus)}
    )
    offered = replace(node.allocatable, memory=tuple(memory), devices={GPU: tuple(gpus)})
    return replace(
        node,
        allocatable=offered,
        pods=(resident,),
        node_allocatable=TOTALS,
        node_capacity=TOTALS,
        node_millicpus=30_000,
    )


def test_random_pods_on_random_nodes():
    rng, verdicts = random.Random(1), set()
    for _ in range(300):
        node, manifest = random_node(rng), AnyPods(rng).draw("p")
        here, there = predicted(manifest, node), from_object(nrt_of(node), manifest)
        assert (here.verdict, here.reason, here.placements) == (there.verdict, there.reason, there.placements)
        verdicts.add(here.reason or here.verdict)
    assert {
        "admitted",
        "TopologyAffinityError",
        "SMTAlignmentError",
        "UnexpectedAdmissionError",
        "OutOfcpu",
    } <= verdicts


@given(
    st.permutations(range(24)),
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 1), st.none() | st.just(3)), max_size=6),
)
def test_any_layout_of_cores_is_read_back(cpus, shapes):
    cores = {
        Core(frozenset(cpus[4 * at : 4 * at + threads]), *place)
        for at, (threads, *place) in enumerate(shapes)
    }
    assert set(parse_cores(format_cores(cores))) == cores


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"excluded_resources": frozenset([GPU])}, f"keeps {GPU} out"),
        ({"excluded_pods": (PodPattern.read({"namePattern": "r"}),)}, "pods-excluded"),
        ({"fingerprint": None}, "requests were not read"),
    ],
)
def test_what_the_config_keeps_out_of_the_object_is_not_guessed(rules, cause):
    prediction = from_object(nrt_of(random_node(random.Random(1)), **rules), pod("p", limits(gpu=1)))
    assert prediction.verdict == "unknown" and cause in prediction.cause


@pytest.mark.parametrize("name", ["freeCpus", "requested", "devices/a/b", "reservedCpus"])
def test_a_damaged_attribute_gives_unknown(name):
    nrt = nrt_of(random_node(random.Random(1)))
    nrt["attributes"].append({"name": name, "value": "?"})
    assert "cannot be read" in from_object(nrt, pod("p", limits(2))).cause


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (pod("p", limits(4, 4)), "admitted"),
        (pod("p", limits(4, 5)), "TopologyAffinityError"),
        (burstable("p", cpu=31), "OutOfcpu"),
        (pod("p", limits(3)), "full-pcpus-only"),
        (pod("p", {"a/late": 1}), "whether kubelet aligns a/late"),
    ],
)
def test_from_nfds_object_it_answers_what_the_amounts_decide(manifest, expected):
    nrt = json.loads((DATA / "recordings/nfd-object.json").read_text())
    del nrt["attributes"][-1]  # its fingerprint is of pods that are not here
    prediction = from_object(nrt, manifest, pods=[], **{"a/late": 2})
    assert expected in (
        prediction.cause if prediction.verdict == "unknown" else prediction.reason or prediction.verdict
    )
