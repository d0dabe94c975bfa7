"""Whom the webhook believes, against a real API server. The test binds the pods."""

import json
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest

from tests.support.webhook import object_with, raw_node
from tests.testbed.api import NRTS, PODS, ApiError
from tests.testbed.pods import limits, pod, unbound
from tests.testbed.waiting import stays_equal, until, until_equal
from tests.testbed.webhook import CONFIGURATIONS, Webhooks, called_paths, has_secret_paths
from topo_updater.runtime import timings


@pytest.fixture(scope="module")
def webhooks(bed):
    bed.api.call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": raw_node()["status"]})
    bed.api.call("POST", NRTS, object_with())
    with Webhooks(bed) as made:
        made.give_time()
        for name, gpus in {"pair": 2, "wide": 5}.items():
            bed.api.call("POST", PODS, unbound(pod(name, limits(gpu=gpus))))
        yield made


def binding(name):
    return {"metadata": {"name": name}, "target": {"name": "node"}}


def forge_binding(webhooks, path):
    """Returns the HTTP status."""
    review = {"request": {"uid": "1", "namespace": "default", "object": binding("pair")}}
    trusting = ssl._create_unverified_context()
    with closing(HTTPSConnection("127.0.0.1", webhooks.port, context=trusting)) as connection:
        connection.request("POST", path, json.dumps(review))
        return connection.getresponse().status


def both_checks_work(bed):
    stored = bed.api.call("POST", f"{PODS}?dryRun=All", unbound(pod("probe", limits(gpu=2))))
    try:
        bed.api.call("POST", f"{PODS}/wide/binding", binding("wide"))
    except ApiError as error:
        return "affinity" in stored["spec"] and "would refuse the pod" in str(error)
    return False


def test_a_forged_binding_takes_no_room(bed, webhooks):
    assert [forge_binding(webhooks, path) for path in ("/bindings", "/")] == [403, 403]
    assert "in-flight" not in str(bed.api.get(f"{NRTS}/node")["metadata"])
    assert both_checks_work(bed)


@pytest.mark.parametrize(
    "paths",
    [("",) * 3, pytest.param(("/pods", "/bindings", "/evictions"), marks=pytest.mark.long)],
    ids=["none", "public"],
)
def test_paths_that_a_manifest_has_put_back_work_until_they_are_replaced(bed, webhooks, paths):
    secret_paths = called_paths(bed)
    for configuration, own_paths in zip(CONFIGURATIONS, (paths[:1], paths[1:]), strict=True):
        patch = [
            {
                "op": "add",
                "path": f"/webhooks/{at}/clientConfig/url",
                "value": f"https://127.0.0.1:{webhooks.port}{path}",
            }
            for at, path in enumerate(own_paths)
        ]
        bed.api.call("PATCH", configuration, patch)

    def paths_after_a_check():
        assert both_checks_work(bed)
        return called_paths(bed)

    until_equal(paths_after_a_check, secret_paths)
    until_equal(lambda: [forge_binding(webhooks, paths[1] or "/") for _ in webhooks.replicas], [403, 403])
    assert both_checks_work(bed)


def test_the_secret_is_in_no_log_and_no_metric(bed, webhooks):
    path = webhooks.path("/pods")
    assert forge_binding(webhooks, path) == 400
    secret = path.removeprefix("/pods/")
    for replica in webhooks.replicas:
        assert secret not in replica.log_text() + replica.http("/metrics")[1]
    assert secret not in bed.api.get("/metrics")["text"]


@pytest.mark.long
def test_the_checks_go_on_through_an_upgrade_from_the_last_release_and_back(older_build, bed, webhooks):
    def replace(replica, program=None):
        replica.terminate()
        replica.start(program)
        until(replica.is_ready)
        webhooks.give_time()

    for replica in webhooks.replicas:
        replace(replica, older_build)
        stays_equal(lambda: both_checks_work(bed), True, 2 * timings.PEERS_SETTLED)
    replace(webhooks.replicas[0])
    stays_equal(
        lambda: (both_checks_work(bed), has_secret_paths(bed)), (True, False), 2 * timings.PEERS_SETTLED
    )
    assert webhooks.replicas[0].logged("webhook-unguarded")
    replace(webhooks.replicas[1])
    stays_equal(lambda: both_checks_work(bed), True, 2 * timings.PEERS_SETTLED)
    until_equal(lambda: [forge_binding(webhooks, "/bindings") for _ in webhooks.replicas], [403, 403])
