"""Which shapes a kind of node can refuse, and that this agrees with the model of admission."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from hack.bench.workload import AnyPods
from tests.support.snapshots import STRICT, group, holder, nrt_of, pod_manifests, predicted, server
from tests.support.webhook import shape_of
from tests.testbed.machine import GIB
from tests.testbed.pods import GPU, burstable, limits, pod, with_pod_level
from topo_updater.admission.node_kind import NodeKind
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.topology.cpus import FULL_PCPUS_ONLY
from topo_updater.topology.snapshot import MemoryBlock


@pytest.mark.parametrize(
    ("manifest", "config", "aligned", "expected"),
    [
        (pod("one-gpu", limits(gpu=1)), {}, GPU, False),
        (pod("two-gpus", limits(gpu=2)), {}, GPU, True),
        (pod("unaligned", limits(gpu=2)), {}, "cpu", False),
        (pod("one-each", limits(gpu=1), limits(gpu=1)), {}, GPU, False),
        (pod("one-each-as-a-pod", limits(gpu=1), limits(gpu=1)), {"scope": "pod"}, GPU, True),
        (pod("cpu-and-gpu", limits(1, 1)), {}, f"cpu {GPU}", True),
        (pod("shared-cpu", limits("1500m", 1)), {}, f"cpu {GPU}", False),
        (burstable("burstable", cpu=4, memory="1Gi"), {}, "cpu memory", False),
        (pod("best-effort", limits(4, 2)), {"policy": "best-effort"}, f"cpu {GPU}", False),
        (pod("memory", limits("500m")), {"policy": "none"}, "memory", True),
        (pod("cores", limits(1)), {"policy": "none", "options": frozenset([FULL_PCPUS_ONLY])}, "cpu", True),
        (with_pod_level(pod("passed-over", limits(4)), 4, "1Gi"), {}, "cpu memory", False),
        (with_pod_level(pod("whole"), 4, "1Gi"), {"pod_level_managers": True, "scope": "pod"}, "cpu", True),
    ],
    ids=lambda value: value["metadata"]["name"] if isinstance(value, dict) and "spec" in value else "",
)
def test_which_pods_kubelet_could_refuse(manifest, config, aligned, expected):
    kind = NodeKind(replace(STRICT, **config), frozenset(aligned.split()))
    assert kind.may_refuse(shape_of(manifest)) is expected


def random_node(rng):
    """Returns a node with one resident pod, and what its totals have free."""
    zones = rng.choice([1, 2, 2, 4])
    options = rng.choice([[], [], [FULL_PCPUS_ONLY], ["distribute-cpus-across-numa"]])
    policy = rng.choice(["none", "best-effort", "restricted", "single-numa-node"])
    node = server(zones, 16 // zones, *options, policy=policy, scope=rng.choice(["pod", "container"]))
    places = rng.choice([[(zone,) for zone in range(zones)], [()], [(0,), tuple(range(zones)), ()]])
    gpus = [group(f"g{number}", *rng.choice(places)) for number in range(8)]
    manages_memory = rng.random() < 0.3
    memory = [MemoryBlock("memory", 56 * GIB // zones, (zone,)) for zone in range(zones) if manages_memory]
    used = [MemoryBlock("memory", 12 * GIB, rng.choice([(0,), tuple(range(zones))]))] * manages_memory
    cpus = rng.sample(sorted(node.allocatable.cpus), rng.randrange(28))
    held_gpus = rng.sample(gpus, rng.randrange(8))
    node = replace(
        node,
        config=replace(node.config, manages_memory=manages_memory),
        allocatable=replace(node.allocatable, memory=tuple(memory), devices={GPU: tuple(gpus)}),
        pods=(holder("resident", cpus, used, held_gpus, uid="resident"),),
    )
    return node, {"cpu": 1000 * (30 - len(cpus)), "memory": 44 * GIB, GPU: 8 - len(held_gpus)}


def random_pod(rng):
    """Half of the pods are tiny, since those are the ones that a kind does not flag."""
    if rng.random() < 0.5:
        return AnyPods(rng).draw("p")

    def tiny(most):
        sizes = [limits(1), limits(gpu=1), limits("500m", 1), limits(1, 1), limits("500m", memory="6.4Gi")]
        return rng.choices(sizes, weights=[4, 4, 4, 1, 1], k=most)

    return pod("p", *tiny(rng.randint(1, 3)), init=tiny(rng.randint(0, 2)), sidecars=tiny(rng.randint(0, 1)))


def test_it_flags_whatever_the_model_refuses_while_the_totals_have_room():
    rng = random.Random(1)
    seen = Counter()
    for _ in range(400):
        node, free = random_node(rng)
        kind = PublishedObject.of(nrt_of(node)).kind
        for manifest in (random_pod(rng) for _ in range(5)):
            wanted = pod_manifests([manifest])[0].requests.total()
            if any(amount > free.get(name, 0) for name, amount in wanted.items()):
                continue
            is_refused = predicted(manifest, node).verdict == "refused"
            is_flagged = kind.may_refuse(shape_of(manifest))
            assert is_flagged or not is_refused, (kind, manifest)
            assert kind.may_refuse_any() or not is_flagged
            seen[is_refused, is_flagged] += 1
    assert min(seen[True, True], seen[False, False]) > 50, seen
