"""The Event of a waiting pod, in virtual time."""

import pytest

from tests.support.webhook import Rig, gpu_holder, waiting_pod
from topo_updater.cluster.events import NEVER, NOT_NOW


@pytest.fixture
def rig():
    rig = Rig()
    rig.run_pods([gpu_holder("left", 0, 1, 2), gpu_holder("right", 4, 5, 6)])
    return rig


def wait(rig, gpus):
    manifest = waiting_pod("next", gpus)
    manifest["metadata"]["creationTimestamp"] = rig.clock.timestamp()
    rig.deny(manifest)
    rig.set_status(
        "next", conditions=[{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
    )
    rig.world.run(2)
    return rig.events.pop("WaitingForZone", "")


def test_a_pod_always_has_an_event_that_is_less_than_an_hour_old(rig):
    assert NOT_NOW in wait(rig, 2)
    names = set(rig.event_names)
    for _ in range(3):
        rig.world.run(3000)
        assert names < set(rig.event_names)
        names = set(rig.event_names)
    assert len(rig.event_names) <= 6


def test_never_is_said_only_if_every_node_is_known(rig):
    rig.add_node("empty")
    rig.add_daemon("empty")
    message = wait(rig, 6)
    assert f"{NEVER} Fix: use a node with the policy best-effort, or ask for example.com/gpu: 4" in message

    rig.add_node("unknown")
    rig.index.put_object("unknown", None)
    rig.world.run(1900)
    assert NEVER not in rig.events["WaitingForZone"] and NOT_NOW not in rig.events["WaitingForZone"]


def test_a_pod_without_the_term_is_told_too_once_it_has_stayed_denied(rig):
    manifest = waiting_pod("next", 2, affinity={})
    manifest["metadata"]["creationTimestamp"] = rig.clock.timestamp()
    rig.put_pod(manifest)
    rig.fail_binding("next")
    assert not rig.events
    rig.world.run(20)
    rig.fail_binding("next")
    assert rig.events["WaitingForZone"].endswith(NOT_NOW)
