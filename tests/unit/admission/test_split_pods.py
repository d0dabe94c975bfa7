"""The daemon's count of split pods, and its finding, on two zones with four GPUs and 16 CPUs each."""

from dataclasses import replace
from functools import partial

import pytest

from tests.support.snapshots import group, holder, kinds, nrt_of, pod_manifests, scene
from tests.testbed.machine import GIB
from tests.testbed.pods import GPU, limits, pod
from topo_updater.admission.split_pods import split_pods
from topo_updater.nrt.published import PublishedTopology
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import KubeletConfig, MemoryBlock

BEST_EFFORT = KubeletConfig("best-effort", manages_cpu=True, manages_memory=True)
ALL_GPUS = range(8)


def holding(name="p", cpus=(), gpus=(), memory=()):
    return holder(name, cpus, memory, [group(str(gpu), gpu // 4) for gpu in gpus])


def node(*pods, **config):
    return scene(
        *pods, gpus=[group("0 1 2 3", 0), group("4 5 6 7", 1)], config=replace(BEST_EFFORT, **config)
    )


def split(snapshot, requests=None, machines=None, **rules):
    machines = machines or partial(PublishedTopology.of(nrt_of(snapshot, **rules)).machines, {}, 34)
    return {
        one.key: one.devices for one in split_pods(snapshot, Rules(**rules), machines, lambda _: requests)
    }


@pytest.mark.parametrize("policy", ["none", "best-effort"])
@pytest.mark.parametrize(
    ("held", "is_split"),
    [
        ({"gpus": [3, 7]}, True),
        ({"gpus": [3, 7], "cpus": [1, 8]}, True),
        ({"gpus": [7], "cpus": [1]}, True),
        ({"gpus": [2, 3], "cpus": [1]}, False),
        ({"gpus": range(6)}, False),
        ({"gpus": ALL_GPUS, "cpus": [*range(1, 16), *range(17, 20)]}, False),
        ({"gpus": ALL_GPUS, "cpus": [*range(1, 8), *range(17, 22)]}, False),
        ({"gpus": [3, 7], "cpus": [*range(1, 16), *range(17, 20)]}, False),
    ],
    ids=lambda value: str(value)[:50],
)
def test_the_count_and_the_finding_go_by_what_the_empty_node_would_do(policy, held, is_split):
    snapshot = node(holding(**held), policy=policy)
    assert split(snapshot) == ({"default/p": {GPU: len(held["gpus"])}} if is_split else {})
    assert kinds(snapshot) == ["container-misaligned"] * is_split


def test_cpus_or_memory_alone_can_split_a_pod():
    far_memory = [MemoryBlock("memory", GIB, (1,))]
    snapshot = node(holding("cpus", cpus=[1, 8]), holding("memory", cpus=[2], gpus=[0], memory=far_memory))
    assert split(snapshot) == {"default/cpus": {}, "default/memory": {GPU: 1}}


def test_containers_in_different_zones_are_split_only_under_the_scope_pod():
    (first,), (second,) = holding(gpus=[0]).containers, holding(gpus=[4]).containers
    pair = replace(holding(), containers=(first, replace(second, name="other")))
    assert split(node(pair)) == {}
    assert split(node(pair, scope="pod")) == {"default/p": {GPU: 2}}


def test_an_init_container_that_is_never_aligned_keeps_its_pod_from_counting():
    manifest = pod("p", limits(2, 2), init=[limits(2, 8)])
    manifest["spec"]["containers"][0]["name"] = "app"
    snapshot = node(holding(cpus=[1, 2], gpus=[3, 7]))
    assert split(snapshot) and not split(snapshot, pod_manifests([manifest])[0].requests)


def test_an_excluded_resource_splits_no_pod():
    assert not split(node(holding(cpus=[1], gpus=[3, 7])), excluded_resources=frozenset([GPU]))


def test_the_model_is_not_asked_about_pods_that_have_one_zone():
    pods = [holding(f"p{gpu}", [8 * (gpu // 4) + 1 + gpu % 4], [gpu]) for gpu in ALL_GPUS]
    assert not split(node(*pods), machines=lambda _: pytest.fail("the model was asked"))
