"""Advice keeps the GPUs. The node has two zones of 16 CPUs and four GPUs."""

import json
from dataclasses import replace

import pytest

from tests.support.fleet import words_of
from tests.support.snapshots import scene
from tests.support.webhook import EIGHT_GPUS, gpu_holder
from tests.testbed.pods import GPU, limits, pod

WITH_MEMORY = scene(gpus=EIGHT_GPUS)
EMPTY = replace(WITH_MEMORY, allocatable=replace(WITH_MEMORY.allocatable, memory=()))
UNALIGNED = ("", "alignment")


def advice(explain, manifest, snapshot=EMPTY, **config):
    config = {"policy": "restricted", "manages_memory": bool(snapshot.allocatable.memory)} | config
    (said,) = json.loads(explain(manifest, "-ojson", snapshot=snapshot, **config)[1])["pods"]
    return [(choice["change"].replace(" in app-0", ""), choice["givesUp"]) for choice in said["advice"]]


@pytest.mark.parametrize(
    ("amounts", "snapshot", "choices"),
    [
        (limits(8, 8), EMPTY, [("cpu: 17", ""), ("cpu: 7.9", "exclusive CPUs"), UNALIGNED]),
        (limits(20, 2), EMPTY, [("cpu: 16", ""), ("cpu: 19.9", "exclusive CPUs"), UNALIGNED]),
        (
            limits(8, 8),
            WITH_MEMORY,
            [("cpu: 17 and memory: 30Gi", ""), ("cpu: 7.9 and memory: 30Gi", "exclusive CPUs"), UNALIGNED],
        ),
    ],
    ids=["more-cpus", "fewer-cpus", "more-memory"],
)
def test_resources_of_unequal_widths(explain, amounts, snapshot, choices):
    assert advice(explain, pod("p", amounts), snapshot) == choices


def test_the_cause_names_the_widths_and_no_lack(explain):
    text = words_of(
        explain(pod("p", limits(8, 8)), snapshot=EMPTY, policy="restricted", manages_memory=False)[1]
    )
    assert f"the same number of zones, but it needs 2 for its {GPU} and 1 for its cpu" in text
    assert "has 4 free" not in text and f"{GPU}: 4" not in text


def test_fewer_devices_come_after_another_policy(explain):
    choices = advice(explain, pod("p", limits(gpu=8)), policy="single-numa-node")
    assert choices == [UNALIGNED, (f"{GPU}: 4", "devices")]


def test_fewer_devices_are_the_last_resort_on_a_busy_node(explain):
    busy = scene(gpu_holder("left", 0, 1, 2), gpu_holder("right", 4, 5, 6), gpus=EIGHT_GPUS)
    assert advice(explain, pod("p", limits(gpu=2)), busy) == [(f"{GPU}: 1", "devices")]
