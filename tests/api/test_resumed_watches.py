"""The webhook lists all pods again only if the API server cannot go on from its version."""

from contextlib import closing

import pytest

from tests.support.proxy import Proxy
from tests.testbed.api import PODS, Api
from tests.testbed.pods import limits, pod, unbound
from tests.testbed.processes import free_port
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import Webhooks


class Replica:
    """One replica, behind a proxy that stands for the API servers' load balancer."""

    def __init__(self, bed, proxy, webhooks):
        self.bed, self.proxy, self._webhooks = bed, proxy, webhooks

    def create(self, *names, api=None):
        for name in names:
            (api or self.bed.api).call("POST", PODS, unbound(pod(name, limits(gpu=2))))

    def waits_for(self, pods):
        until_equal(lambda: self._webhooks.metric("waiting_pods"), pods, 120)
        until(self._webhooks.replicas[0].is_ready, 120)

    def lists(self):
        return self.proxy.count("GET", "/api/v1/pods?")

    def cut_off(self):
        self.proxy.fault = lambda method, path: 503
        self.proxy.cut_watches()
        until(lambda: not self._webhooks.replicas[0].is_ready())


@pytest.fixture
def replica(bed):
    with closing(Proxy(bed.api)) as proxy:
        kubeconfig = bed.kubeconfig("webhook", bed.tokens["admin"], proxy.url)
        with Webhooks(bed, replicas=1, kubeconfig=kubeconfig) as webhooks:
            yield Replica(bed, proxy, webhooks)
    bed.api.delete(PODS, grace=0)


def revision(bed):
    return int(bed.api.get(PODS)["metadata"]["resourceVersion"])


def write_until(bed, wanted_revision):
    """Moves etcd's revision on, and changes no pod."""
    while (now := revision(bed)) <= wanted_revision:
        bed.api.call("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": {"at": str(now)}}})


def test_a_watch_that_is_cut_brings_what_it_has_missed_without_a_list(bed, replica):
    replica.create("first", "last")
    replica.waits_for(2)
    replica.cut_off()
    bed.api.delete(f"{PODS}/last", grace=0)
    replica.create("second", "third")
    replica.proxy.heal()
    replica.waits_for(3)
    assert replica.lists() == 1


@pytest.mark.long
def test_when_one_of_two_api_servers_stops_the_other_goes_on_without_a_list(bed, replica):
    port = free_port()
    bed.commands["other"] = [*bed.commands["apiserver"], f"--secure-port={port}"]
    bed.start("other")
    other = Api(bed.launcher, ("127.0.0.1", port), bed.folder / "tls.crt", bed.tokens["admin"])
    until(lambda: other.get("/readyz"), 120)
    replica.create("before")
    replica.waits_for(1)
    replica.proxy.api = other
    bed.stop("apiserver")
    try:
        replica.create("meanwhile", api=other)
        replica.waits_for(2)
        assert replica.lists() == 1
    finally:
        bed.stop("other")
        bed.start("apiserver")


@pytest.mark.long
def test_an_api_server_that_has_started_after_its_version_makes_it_list(bed, replica):
    replica.create("before")
    replica.waits_for(1)
    replica.cut_off()
    replica.create("meanwhile")
    bed.restart("apiserver")
    replica.proxy.heal()
    replica.waits_for(2)
    assert replica.lists() == 2


@pytest.mark.long
@pytest.mark.parametrize("has_passed_ours", [False, True])
def test_a_restore_of_etcd_is_noticed(bed, replica, has_passed_ours):
    replica.create("kept", "deleted")
    bed.back_up_etcd()
    write_until(bed, revision(bed) + 100)  # more revisions than the restored server makes by itself
    bed.api.delete(f"{PODS}/deleted", grace=0)
    if has_passed_ours:  # otherwise the backup has the last write, and only the revision tells
        replica.create("lost-1", "lost-2")
    replica.waits_for(3 if has_passed_ours else 1)
    ours = revision(bed)
    replica.cut_off()
    bed.restore_etcd()
    assert revision(bed) < ours
    if has_passed_ours:
        write_until(bed, ours)
    replica.proxy.heal()
    replica.waits_for(2)
