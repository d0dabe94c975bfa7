"""What a pod's end frees, and which pods are in a shape's way."""

import random
from itertools import combinations

import pytest

from tests.support.snapshots import group, holder, predicted, scene
from tests.support.webhook import EIGHT_GPUS, Rig, avoiding, gpu_holder, object_with, shape_of, waiting_pod
from tests.testbed.api import attributes
from tests.testbed.machine import GIB
from tests.testbed.pods import limits, pod
from topo_updater.nrt.attributes import HOLDINGS, format_holdings, parse_holdings
from topo_updater.parsing.errors import BadInputError
from topo_updater.topology.snapshot import MemoryBlock
from topo_updater.webhook.steering.blockers import blocking_pods, lead_preemptor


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


def node_with(priorities=None, **holdings):
    rig = Rig()
    rig.run_pods([gpu_holder(name, *numbers) for name, numbers in holdings.items()], priorities)
    return rig


def blockers(rig, manifest):
    rig.put_pod(manifest)
    waiting = rig.index.pod("default/p")
    preemptor = lead_preemptor(rig.state(), [waiting], waiting.shape)
    return blocking_pods(rig.state(), waiting.shape, preemptor, rig.informers.protection())


def test_a_lower_priority_counts_before_a_smaller_number():
    holdings = {"big": [0, 1, 2], "a": [4], "b": [5], "c": [6], "d": [7]}
    assert blockers(node_with(**holdings), waiting_pod("p", 3)) == {"big"}
    assert blockers(node_with({"big": 5, "d": 1}, **holdings), waiting_pod("p", 3)) == {"a", "b", "c"}


@pytest.mark.parametrize(("big", "small"), [("a", "b"), ("b", "a")])
def test_among_equals_the_pod_that_holds_least_goes(big, small):
    rig = node_with({"top": 9}, top=[5, 6], **{big: [0, 1, 2], small: [4]})
    assert blockers(rig, waiting_pod("p", 2, priority=5)) == {small}


def test_a_budget_counts_before_the_number_and_the_priority():
    rig = node_with({"a": 1, "b": 1}, serve=[0, 1, 2, 3], a=[4, 5], b=[6, 7])
    rig.edit_pod("serve", labels={"app": "serve"})
    rig.set_budget({"app": "serve"}, allowed=0)
    assert blockers(rig, waiting_pod("p", 4, priority=5)) == {"a", "b"}


def test_a_budget_that_allows_one_eviction_does_not_get_two():
    rig = node_with({"other": 1}, a=[0, 1], b=[2, 3], other=[4, 5, 6, 7])
    for name in "ab":
        rig.edit_pod(name, labels={"app": "serve"})
    rig.set_budget({"app": "serve"}, allowed=1)
    assert blockers(rig, waiting_pod("p", 4, priority=5)) == {"other"}
    rig.set_budget({"app": "serve"}, allowed=2)
    assert blockers(rig, waiting_pod("p", 4, priority=5)) == {"a", "b"}


def test_a_terminating_pod_that_outranks_the_preemptor_is_not_chosen():
    rig = node_with({"high": 9}, low=[0, 1, 2], high=[4, 5, 6])
    rig.edit_pod("high", deletionTimestamp="2026-01-01T00:00:00Z")
    assert blockers(rig, waiting_pod("p", 2, priority=5)) == {"low"}


def test_a_victim_that_the_totals_need_anyway_spares_another():
    rig = node_with({"hungry": 1}, small=[0, 1, 2], hungry=[4, 5, 6])
    rig.pods["hungry"]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "25"}
    rig.edit_pod("hungry")
    preemptor = waiting_pod("p", 2, priority=5)
    assert blockers(rig, preemptor) == {"small"}
    preemptor["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "10"}
    assert blockers(rig, preemptor) == {"hungry"}


def node_short_of_cpus(service_priority=0, **service_spec):
    """`service` holds nothing in a zone. A pod of 10 CPUs needs its end, or that of `hungry`."""
    rig = node_with({"hungry": 1}, small=[0, 1, 2], hungry=[4, 5, 6])
    rig.pods["hungry"]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "12"}
    rig.edit_pod("hungry")
    service = pod("service")
    service["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "12"}}
    service["metadata"]["labels"] = {"app": "serve"}
    service["spec"] |= {"nodeName": "node", "priority": service_priority, **service_spec}
    rig.put_pod(service, "Running")
    return rig


def preemptor_of_ten_cpus():
    preemptor = waiting_pod("p", 2, priority=5)
    preemptor["metadata"]["labels"] = {"app": "train"}
    preemptor["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "10"}
    return preemptor


def test_the_budget_of_a_pod_that_holds_nothing_counts_where_the_totals_need_a_victim():
    rig = node_short_of_cpus()
    assert blockers(rig, preemptor_of_ten_cpus()) == {"small"}
    rig.set_budget({"app": "serve"}, allowed=0)
    assert blockers(rig, preemptor_of_ten_cpus()) == {"hungry"}


def test_a_pod_that_holds_nothing_frees_the_totals_at_no_cost_if_it_must_go_for_an_anti_affinity():
    rig = node_short_of_cpus(service_priority=2)
    assert blockers(rig, preemptor_of_ten_cpus()) == {"hungry"}
    assert blockers(rig, avoiding(preemptor_of_ten_cpus(), app="serve")) == {"small"}

    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "train"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    rig = node_short_of_cpus(service_priority=2, affinity=affinity)
    assert blockers(rig, preemptor_of_ten_cpus()) == {"small"}


def test_a_victim_that_an_anti_affinity_needs_anyway_spares_another():
    rig = node_with({"rival": 1}, small=[0, 1, 2], rival=[4, 5, 6])
    rig.edit_pod("rival", labels={"app": "rival"})
    assert blockers(rig, avoiding(waiting_pod("p", 2, priority=5), app="other")) == {"small"}
    assert blockers(rig, avoiding(waiting_pod("p", 2, priority=5), app="rival")) == {"rival"}


def test_a_daemon_sets_pod_is_never_in_the_way():
    rig = node_with({"job": 5}, agent=[0, 1, 2], job=[4, 5, 6])
    rig.edit_pod("agent", ownerReferences=[{"kind": "DaemonSet"}])
    assert blockers(rig, waiting_pod("p", 2)) == {"job"}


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

        with_gpus = [held.name for held in holders if held.containers[0].resources.devices]
        protected = {name for name in with_gpus if rng.random() < 0.3}

        def cost(names, priorities=priorities, protected=protected):
            ranks = sorted(((name in protected, priorities[name]) for name in names), reverse=True)
            return len(protected.intersection(names)), ranks

        rig = Rig()
        rig.run_pods(holders, priorities)
        rig.set_budget({"app": "serve"}, allowed=0)
        for name in protected:
            rig.edit_pod(name, labels={"app": "serve"})
        if not rig.state().refuses(shape_of(manifest)):
            continue
        found = blocking_pods(rig.state(), shape_of(manifest), None, rig.informers.protection())
        all_sets = [names for size in range(len(holders)) for names in combinations(priorities, size + 1)]
        best = next(filter(lets_in, sorted(all_sets, key=cost)))
        assert lets_in(found) and cost(found) == cost(best)
        compared += 1
    assert compared > 25
