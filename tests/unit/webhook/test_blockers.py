"""What a pod's end frees, and which pods are in a shape's way."""

import random
from itertools import combinations

import pytest

from tests.support.snapshots import group, holder, predicted, scene
from tests.support.webhook import EIGHT_GPUS, Index, gpu_holder, object_with, shape_of
from tests.testbed.api import attributes
from tests.testbed.machine import GIB
from tests.testbed.pods import limits, pod
from topo_updater.nrt.attributes import HOLDINGS, format_holdings, parse_holdings
from topo_updater.parsing.errors import BadInputError
from topo_updater.topology.snapshot import MemoryBlock
from topo_updater.webhook.steering.blockers import blocking_pods


def test_the_object_says_what_each_pod_holds():
    uid = "0a1b2c3d-0000-1111-2222-1f0c55ab3d72"
    trainer = holder(
        "trainer", [2, 3, 18, 19], [MemoryBlock("memory", GIB, (0, 1))], [group("g4 g5", 1)], uid=uid
    )
    text = attributes(object_with(trainer, holder("plain", uid="plain")))[HOLDINGS]
    assert text == "1f0c55ab3d72;cpu@0=2-3,18-19;example.com/gpu@1=2;memory@0+1=1073741824"
    assert format_holdings(parse_holdings(text)) == text
    assert attributes(object_with())[HOLDINGS] == "none" and parse_holdings("none") == {}


@pytest.mark.parametrize("text", ["a;cpu@0=0-8000 b;cpu@0=0-8000", "a" + ";x/y@0=1" * 9000])
def test_holdings_past_the_limits_are_refused(text):
    with pytest.raises(BadInputError, match="limit"):
        parse_holdings(text)


def blockers(gpus, priorities, **holdings):
    index = Index()
    index.run_pods([gpu_holder(name, *numbers) for name, numbers in holdings.items()], priorities)
    return {found.name for found in blocking_pods(index.state(), shape_of(pod("p", limits(gpu=gpus))))}


def test_a_lower_priority_counts_before_a_smaller_number():
    holdings = {"big": [0, 1, 2], "a": [4], "b": [5], "c": [6], "d": [7]}
    assert blockers(3, {}, **holdings) == {"big"}
    assert blockers(3, {"big": 5, "d": 1}, **holdings) == {"a", "b", "c"}


def test_a_pod_that_is_terminating_anyway_comes_first():
    index = Index()
    index.run_pods([gpu_holder("low", 0, 1, 2), gpu_holder("high", 4, 5, 6)], {"high": 5})
    index.edit_pod("high", deletionTimestamp="2026-01-01T00:00:00Z")
    assert [found.name for found in blocking_pods(index.state(), shape_of(pod("p", limits(gpu=2))))] == [
        "high"
    ]


def test_a_daemon_sets_pod_is_never_in_the_way():
    index = Index()
    index.run_pods([gpu_holder("agent", 0, 1, 2), gpu_holder("job", 4, 5, 6)], {"job": 5})
    index.edit_pod("agent", ownerReferences=[{"kind": "DaemonSet"}])
    assert [found.name for found in blocking_pods(index.state(), shape_of(pod("p", limits(gpu=2))))] == [
        "job"
    ]


def random_holders(rng):
    holders = []
    for zone in (0, 1):
        cpus = [cpu for core in range(8 * zone + 1, 8 * zone + 8) for cpu in (core, core + 16)]
        gpus = [f"g{4 * zone + number}" for number in range(4)]
        for number in range(rng.randint(1, 3)):
            mine = [cpus.pop() for _ in range(rng.randint(0, 4))]
            devices = [group(gpus.pop(), zone) for _ in range(min(len(gpus), rng.randint(0, 2)))]
            memory = [MemoryBlock("memory", rng.randint(1, 9) * GIB, (zone,))]
            name = f"pod-{zone}-{number}"
            holders.append(holder(name, mine, memory, devices, uid=name))
    return holders


def test_the_result_is_the_best_of_all_sets_on_a_node_that_really_lacks_those_pods():
    rng = random.Random(1)
    compared = 0
    for _ in range(80):
        holders = random_holders(rng)
        priorities = {held.name: rng.choice([0, 0, 1, 2]) for held in holders}
        app = limits(rng.randint(2, 12), rng.randint(1, 4), f"{rng.randint(1, 24)}Gi")
        manifest = pod("p", app, init=[limits(1)] * rng.randint(0, 1))

        def lets_in(names, holders=holders, manifest=manifest):
            staying = [held for held in holders if held.name not in names]
            return (
                predicted(manifest, scene(*staying, gpus=EIGHT_GPUS, kubelet_minor=34)).verdict == "admitted"
            )

        def cost(names, priorities=priorities):
            return max(priorities[name] for name in names), len(names)

        index = Index()
        index.run_pods(holders, priorities)
        if not index.state().refuses(shape_of(manifest)):
            continue
        found = [blocking.name for blocking in blocking_pods(index.state(), shape_of(manifest))]
        all_sets = [names for size in range(len(holders)) for names in combinations(priorities, size + 1)]
        best = next(filter(lets_in, sorted(all_sets, key=cost)))
        assert lets_in(found) and cost(found) == cost(best)
        compared += 1
    assert compared > 25
