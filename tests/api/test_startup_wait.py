"""In a file of its own, so that its two minutes pass beside the other tests."""

from hack.testbed.api import NODE_PATH
from hack.testbed.waiting import until, until_equal
from tests.support.cluster import events, set_status, taint_keys


def test_after_two_minutes_an_event_names_what_the_taint_waits_for(rig):
    rig.api.call("PATCH", NODE_PATH, {"spec": {"taints": [{"key": "a/wait", "effect": "NoSchedule"}]}})
    rig.configure({"mock": {"startupTaint": {"key": "a/wait", "alsoExpect": [{"name": "nvidia.com/gpu"}]}}})
    rig.start("--no-publish")
    (message,) = until(lambda: events(rig.bed, "StartupTaintWaiting"), 200, 1)
    assert "a/wait waits for nvidia.com/gpu." in message
    set_status(rig.bed, {"nvidia.com/gpu": "8"})
    until_equal(lambda: taint_keys(rig.bed), [])
    assert not rig.api.nrt()
