"""A kubelet that has just started, and lists no pod."""

import time
from contextlib import nullcontext
from pathlib import Path

import pytest

from hack.testbed.pods import pod
from tests.support.scenes import holder, scene
from topo_updater.cluster.objects import ApiPod
from topo_updater.daemon.doubt import RestartGuard
from topo_updater.findings import FindingError
from topo_updater.kubelet.pod_resources import KubeletInstance

RUNNING = {"default/p": ApiPod.of({**pod("p"), "metadata": {"uid": "u"}, "status": {"phase": "Running"}})}


@pytest.mark.parametrize(
    ("age", "api_pods", "in_doubt"),
    [(1, RUNNING, True), (600, RUNNING, True), (1, {}, False), (30, None, True), (600, None, False)],
)
def test_an_empty_list_is_believed_only_where_the_node_is_empty(age, api_pods, in_doubt):
    instance = KubeletInstance(Path("socket"), 1, time.time() - age)
    with pytest.raises(FindingError, match="does not yet list default/p") if in_doubt else nullcontext():
        RestartGuard().check(
            instance, scene(), scene(holder("p", [1], uid="u" if api_pods is not None else "")), api_pods
        )
