"""One guest for all tests, with the chart's DaemonSet under its default values. `make test-vm` runs them."""

import pytest

from tests.support.daemon_pod import IMAGE, rolled_out, run_helm
from tests.testbed.api import attributes
from tests.testbed.cluster import why_no_kubelet
from tests.testbed.control_plane import MANIFESTS
from tests.testbed.image import build_image
from tests.testbed.vm.cluster import VmCluster
from tests.testbed.waiting import until, until_equal
from tests.vm.daemon import Daemon


@pytest.fixture(scope="session")
def guest():
    if reason := why_no_kubelet():
        pytest.fail(reason)
    with VmCluster(build_image(f"docker.io/library/{IMAGE}")) as cluster:
        run_helm(cluster, "install", "topo-updater", MANIFESTS / "chart", "--create-namespace")
        rolled_out(cluster)
        until(cluster.api.nrt, cluster.patience)
        # The first watch on a new CRD can get a 429, which is a finding until the next try.
        until_equal(Daemon(cluster).findings, set(), cluster.patience, pause=1)
        yield cluster


@pytest.fixture
def vm(guest):
    yield guest
    print(guest.on_node("sh", "-c", "tail -n 40 /var/log/*.log /var/log/pods/topo-updater_*/*/*").stdout)
    guest.remove_pods()
    until(
        lambda: attributes(guest.api.nrt())["requested"].endswith("pods=1"),
        guest.patience,
        what="an idle node",
    )


@pytest.fixture
def daemon(vm):
    return Daemon(vm)
