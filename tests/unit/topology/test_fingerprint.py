"""The vectors are those of the Go libraries that schedulers use."""

import pytest

from tests.support.snapshots import group, holder
from topo_updater.topology.container_zones import encode_container_zones
from topo_updater.topology.fingerprint import fingerprint
from topo_updater.topology.snapshot import Container, MemoryBlock, Pod, Resources


@pytest.mark.parametrize(
    ("keys", "digest"),
    [
        ([], "ef46db3751d8e999"),
        (["default/nginx"], "6a5a78cfbc52d821"),
        (["ml/trainer-0", "default/nginx", "kube-system/kube-proxy-x7k2p"], "4e1d106d00da074f"),
        (["default/nginx"] * 2, "daed8983c5a77a67"),
        (["n" * 63 + "/" + "p" * 253], "4df5c39158ce01fe"),
        ([f"ns-{i % 7}/pod-{i}" for i in range(110)], "37f9aebd6344c436"),
    ],
)
def test_fingerprint(keys, digest):
    assert fingerprint([Pod(*key.split("/")) for key in keys], "all") == f"pfp0v001{digest}"


def test_the_exclusive_method_counts_only_pods_bound_to_a_zone():
    bound = [
        holder("a", [1]),
        holder("b", memory=[MemoryBlock("memory", 1, (0,))]),
        holder("c", gpus=[group("g", 0)]),
    ]
    others = [holder("d"), holder("e", gpus=[group("x")]), holder("f", gpus=[group("y", -1)])]
    assert fingerprint(bound + others, "with-exclusive-resources") == fingerprint(bound, "all")


@pytest.mark.parametrize(
    ("zones", "tail", "vectors"),
    [
        ({}, "cc=0::nn=2::bn=0", {}),
        ({"default/nginx/app": 1}, "cc=1::nn=2::bn=1", {}),
        ({"default/a/c": 0, "default/b/c": 1}, "cc=2::nn=2::bn=0", {1: "#"}),
        (
            {"default/a/c": 0, "default/b/c": 1, "ml/t/main": 1, "ml/t/side": 0, "ml/u/main": 1},
            "cc=5::nn=2::bn=1",
            {0: "!%"},
        ),
        ({f"ns/pod-{i}/c": int(i % 100 == 0) for i in range(300)}, "cc=300::nn=2::bn=0", {1: "(f.gH"}),
    ],
)
def test_container_placement(zones, tail, vectors):
    pods = [
        Pod(*key.split("/")[:2], (Container(key.split("/")[2], Resources(frozenset([zone]))),))
        for key, zone in zones.items()
    ]
    assert encode_container_zones(pods, {0: 0, 1: 1}, 2) == (f"npv0v001::ve=leb89::{tail}", vectors)


def test_a_container_on_two_zones_means_no_placement_at_all():
    assert encode_container_zones([holder("a", [0]), holder("b", gpus=[group("g", 0, 1)])], {0: 0}, 2) is None
