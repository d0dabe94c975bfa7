"""Faults that show only under stress: slow restarts, a restore, huge inputs and a broken log."""

import os
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from hack.bench.finished_pods import add_finished_pods
from tests.support.cluster import grant, rule, set_metadata, taint_keys
from tests.testbed.api import NODE, NODE_PATH, PODS
from tests.testbed.pods import pod
from tests.testbed.waiting import stays_equal, until, until_equal

STATIC = f"static-{NODE}"


@pytest.mark.parametrize("may_watch_pods", [True, False])
def test_a_kubelet_that_lists_its_pods_late_and_one_by_one_frees_nothing(rig, may_watch_pods):
    nrts, readable = rule("topology.node.k8s.io", "noderesourcetopologies", "*"), "nodes pods"
    rig.use_token(
        grant(
            rig.bed,
            f"restart-{may_watch_pods}".lower(),
            nrts,
            rule("", readable if may_watch_pods else "nodes", "list watch"),
        )
    )
    for name, cpu in (("a", 1), ("b", 2)):
        rig.api.call("POST", PODS, pod(name))
        rig.api.call("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Running"}})
        rig.kubelet.admit(name, [cpu])
    rig.kubelet.admit(STATIC)
    daemon = rig.start()
    assert rig.cpus() == [12, 16]

    rig.kubelet.stop()
    rig.kubelet.pods = {}
    rig.kubelet.start()
    os.utime(rig.kubelet.socket, (time.time() - 20,) * 2)  # it has waited that long for the API server
    rig.kubelet.admit(STATIC)
    stays_equal(rig.cpus, [12, 16], 1)
    assert not daemon.is_ready()
    rig.kubelet.admit("a", [1])
    stays_equal(rig.cpus, [12, 16], 1)
    rig.kubelet.admit("b", [2])
    until(daemon.is_ready)


@pytest.mark.long
def test_an_object_that_a_restore_of_etcd_takes_back_is_written_again(rig):
    rig.bed.back_up_etcd()
    rig.start()
    for step in range(300):  # more revisions than the restored server makes by itself
        set_metadata(rig.bed, labels={"step": str(step)})
    rig.kubelet.admit("p", [1, 2])
    until_equal(rig.cpus, [12, 16])
    until(lambda: len(rig.proxy.watches) >= 3)
    rig.bed.restore_etcd()
    until_equal(rig.cpus, [12, 16], 120)


def test_a_reload_that_adds_the_taint_and_its_resource_together_leaves_the_taint(rig):
    keys = [f"a/wait-{index}" for index in range(10)]
    rig.api.call(
        "PATCH", NODE_PATH, {"spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in keys]}}
    )
    daemon = rig.start()
    for step, key in enumerate(keys):
        for count, mock in enumerate(
            (
                {"resources": [{"name": "a/zero", "count": 0}]},
                {"startupTaint": key, "resources": [{"name": "a/late", "countFrom": {"nodeLabel": "n"}}]},
            ),
            1,
        ):
            rig.configure({"mock": mock})
            until_equal(lambda: daemon.log_text().count("config reloaded"), 2 * step + count)
            stays_equal(lambda: taint_keys(rig.bed), keys, 0.1)


@pytest.mark.long
def test_large_finished_pods_cost_no_memory(rig):
    empty = rig.start()
    before = empty.status("VmHWM")
    empty.kill()
    add_finished_pods(rig.api, 60, 100_000)
    assert rig.start().status("VmHWM") - before < 10 << 10


@pytest.mark.parametrize("redirect", ["2>/dev/full", "2>&-", "2> >(true)"])
def test_a_log_that_cannot_be_written_stops_nothing(rig, redirect):
    daemon = rig.start(under=["bash", "-c", f'exec "$@" {redirect}', "-"])
    rig.configure("exludeList: {}")
    rig.kubelet.admit("p", [1])
    until_equal(lambda: (rig.cpus(), daemon.findings("config-invalid")), ([13, 16], 1))
    assert (daemon.http("/healthz")[0], daemon.findings("internal-error"), daemon.terminate()) == (200, 0, 0)


def test_huge_headers_cost_no_memory(rig):
    daemon = rig.start()
    before, head = (
        daemon.status("VmHWM"),
        b"GET /healthz HTTP/1.1\r\n" + (b"A: " + b"a" * 60_000 + b"\r\n") * 90,
    )
    with ExitStack() as stack:
        for _ in range(20):
            with suppress(OSError):
                stack.enter_context(socket.create_connection(("127.0.0.1", daemon.port), 60)).sendall(head)
        assert daemon.is_ready() and daemon.status("VmHWM") - before < 10 << 10


def test_doctor_leaves_the_socket_of_a_killed_daemon_alone(rig):
    rig.configure({"mock": {"resources": [{"name": "a/few", "count": 1, "transport": "device-plugin"}]}})
    folder = rig.kubelet.directory / "device-plugins"
    (folder / "kubelet.sock").touch()
    daemon = rig.start()
    left = until(lambda: next(folder.glob("topo-*.sock"), None))
    daemon.kill()
    os.utime(left, (time.time() - 60,) * 2)
    assert "a/few" in rig.faults()["mock-resources"] and left.exists()
    rig.start()
    until(lambda: not left.exists())
