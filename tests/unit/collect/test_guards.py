"""A kubelet that has just started, or is about to admit a pod."""

from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.support.snapshots import holder, scene
from tests.support.virtual import api_pod
from topo_updater.collect.guards import AdmissionGuard, IncompleteReplyError, RestartGuard
from topo_updater.findings import FindingError
from topo_updater.kubelet.pod_resources import KubeletInstance

RUNNING = {"default/p": api_pod("p")}


@pytest.mark.parametrize(
    ("age", "api_pods", "is_stale"),
    [(1, RUNNING, True), (600, RUNNING, True), (1, {}, False), (30, None, True), (600, None, False)],
)
def test_an_empty_list_is_believed_only_where_the_node_is_empty(world, age, api_pods, is_stale):
    instance = KubeletInstance(Path("socket"), 1, world.clock.wall() - age)
    before = scene(holder("p", [1], uid="p" if api_pods is not None else ""))
    with pytest.raises(FindingError, match="does not yet list default/p") if is_stale else nullcontext():
        RestartGuard(world.clock).check(instance, scene(), before, api_pods)


def test_a_pod_that_kubelet_never_admits_holds_back_one_scan_for_a_tenth_of_a_second(world):
    guard, pods = AdmissionGuard(world.clock), {"default/p": api_pod("p", "Pending")}
    for is_held in (True, True, False, False):
        with pytest.raises(IncompleteReplyError) if is_held else nullcontext():
            guard.check_bound_pods(pods, lambda uid: False)
        world.clock.sleep(0.06)
