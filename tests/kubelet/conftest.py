"""The real kubelet. Each file has a cluster of its own, and may set KUBELET to change its config."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.cluster import swap_config
from tests.testbed.api import NODE_PATH
from tests.testbed.cluster import Cluster
from tests.testbed.exporter import TOPO_UPDATER, Exporter
from tests.testbed.plugin import Plugin
from tests.testbed.pods import pod
from tests.testbed.waiting import until


@pytest.fixture(scope="module")
def bed(root, request):
    with Cluster(**getattr(request.module, "KUBELET", {})) as cluster:
        cluster.install_crd()
        cluster.install_rbac("mock")
        yield cluster


class Node:
    def __init__(self, bed, stack):
        self.bed, self.api, self._stack = bed, bed.api, stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=bed.folder)))
        self.config = self.configure({})

    def configure(self, config):
        return swap_config(self.folder / "config", config)

    def mock(self, *resources, **more):
        self.configure({"mock": {"resources": resources, **more}})

    def start(self, *flags, port=8080, token=""):
        command = [TOPO_UPDATER, "run", f"--config={self.config}", f"--port={port}", *flags]
        daemon = self._stack.enter_context(
            Exporter(self.bed.launcher, command, self.bed.as_in_a_pod(token), port)
        )
        self._stack.callback(lambda: print(daemon.log_text()))
        until(daemon.is_ready)
        return daemon

    def plugin(self, resource, devices):
        return self._stack.enter_context(Plugin(self.bed.kubelet_dir, resource, devices))

    def capacity(self, resource):
        return self.api.get(NODE_PATH)["status"]["capacity"].get(resource)


@pytest.fixture
def node(bed):
    with ExitStack() as stack:
        kubelet = bed.processes["kubelet"]
        yield Node(bed, stack)
        if bed.processes["kubelet"] is not kubelet:
            # Until it has judged its first pods, a new kubelet counts what ended pods held.
            bed.verdict(pod("after-the-restart"))
        bed.remove_pods()
