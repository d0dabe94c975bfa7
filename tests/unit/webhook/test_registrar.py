"""The registrar, in virtual time."""

from copy import deepcopy

import pytest

from topo_updater.runtime import Value, timings
from topo_updater.webhook.tls.certificate import Certificate
from topo_updater.webhook.tls.configurations import MUTATING, VALIDATING, Endpoint, webhook_entries
from topo_updater.webhook.tls.paths import BelievedPaths, path_of, secret_path
from topo_updater.webhook.tls.registrar import Registrar

IN_CLUSTER = Endpoint("webhook", "topo-updater")
OUTSIDE = IN_CLUSTER._replace(url="https://127.0.0.1:9443")
FIRST = Certificate.issue(["127.0.0.1"], 1e9, None)
SPREAD = timings.CONFIGURATION_SPREAD
SECRET_PATHS = {secret_path(path, FIRST) for path in ("/pods", "/bindings", "/evictions")}


class Cluster:
    def __init__(self, world, endpoint=IN_CLUSTER):
        self.world = world
        self.certificate = Value(FIRST)
        self.registrar = Registrar(world.client, endpoint, self.certificate)
        world.manager.add("registrar", self.registrar, self.registrar.changed, self.certificate)
        self.believed = BelievedPaths(world.clock, self.registrar.informers.values(), self.certificate)
        world.manager.add("believed", self.believed, self.registrar.changed, self.certificate)
        for resource in (MUTATING, VALIDATING):
            self.delete(resource)

    def store(self, resource, bundle=FIRST.ca_bundle, paths_of=FIRST, managers=(), **changed):
        """The paths are the secret ones of the certificate `paths_of`, or without it the public ones."""
        webhooks = [entry | changed for entry in deepcopy(webhook_entries(resource, OUTSIDE, bundle))]
        for webhook in webhooks:
            path = secret_path(path_of(webhook), paths_of) if paths_of else path_of(webhook)
            webhook["clientConfig"] = {"service": {"path": path}, "caBundle": bundle}
        metadata = {"resourceVersion": "1", "managedFields": [{"manager": name} for name in managers]}
        stored = {"metadata": metadata, "webhooks": webhooks}
        self.world.fill(self.registrar.informers[resource], items={"webhook": stored})

    def written_paths(self):
        steps = (step for call in self.world.client.calls for step in call.body)
        return {step["value"] for step in steps if step["path"].endswith("/path")}

    def delete(self, resource):
        self.world.fill(self.registrar.informers[resource], items={})


@pytest.fixture
def cluster(world):
    made = Cluster(world)
    made.store(MUTATING)
    made.store(VALIDATING)
    return made


def test_it_is_trusted_once_the_bundle_has_spread(world, cluster):
    world.run(SPREAD / 2)
    assert cluster.registrar.is_registered.value and not cluster.registrar.is_trusted
    world.run(SPREAD)
    assert cluster.registrar.is_trusted and world.client.calls == []


def test_each_webhook_of_a_configuration_gets_the_bundle(world, cluster):
    cluster.store(VALIDATING, bundle="")
    world.run(60)
    (call,) = world.client.calls
    assert [step["path"] for step in call.body[1:]] == [
        f"/webhooks/{at}/clientConfig/caBundle" for at in (0, 1)
    ]
    assert not cluster.registrar.is_trusted


def test_a_new_certificate_is_served_only_after_the_api_server_has_it(world, cluster):
    world.run(60)
    renewed = Certificate.issue(["127.0.0.1"], 1e9, FIRST)
    cluster.certificate.set(renewed)
    world.run(60)
    assert cluster.registrar.to_serve.value == FIRST
    cluster.store(MUTATING, renewed.ca_bundle, renewed)
    cluster.store(VALIDATING, renewed.ca_bundle, renewed)
    world.run(2 * SPREAD)
    assert cluster.registrar.to_serve.value == renewed


def test_without_the_mutating_configuration_it_works_and_says_what_is_missing(world, cluster):
    cluster.delete(MUTATING)
    world.run(2 * SPREAD)
    assert cluster.registrar.is_trusted
    assert "no MutatingWebhookConfiguration webhook" in world.findings()["webhook-unregistered"]
    cluster.store(MUTATING)
    world.run()
    assert not world.findings()


def test_only_its_own_loop_sets_whether_it_is_registered(world, cluster):
    world.run()
    cluster.delete(VALIDATING)
    assert cluster.registrar.is_registered.value
    world.run()
    assert cluster.registrar.is_registered.value is False


def test_with_a_url_it_registers_once_and_is_never_unregistered_on_the_way(world):
    cluster = Cluster(world, OUTSIDE)
    world.run(60)
    assert [call.method for call in world.client.calls] == ["POST", "POST"]
    assert cluster.registrar.is_registered.value is None
    cluster.store(VALIDATING)
    world.run()
    cluster.delete(VALIDATING)
    world.run(60)
    assert cluster.registrar.is_registered.value is False and len(world.client.calls) == 2


def test_it_follows_the_selector_of_the_binding_check(world, cluster):
    cluster.store(VALIDATING, namespaceSelector={"matchLabels": {"team": "ml"}})
    world.run()
    selector = cluster.registrar.namespace_selector.value
    assert selector.matches({"team": "ml"}) and not selector.matches({})


def test_a_new_installation_never_believes_a_public_path(world, cluster):
    cluster.store(MUTATING, bundle="", paths_of=None)
    world.run()
    assert cluster.written_paths() == {secret_path("/pods", FIRST)}
    assert cluster.believed.paths.value == SECRET_PATHS


@pytest.mark.parametrize("has_older_peer", [True, None])
def test_a_public_path_stays_until_no_replica_can_need_it(world, cluster, has_older_peer):
    cluster.registrar.has_older_peer.set(has_older_peer)
    cluster.store(MUTATING, paths_of=None)
    cluster.store(VALIDATING, paths_of=None)
    world.run(600)
    assert cluster.registrar.is_trusted and "/pods" in cluster.believed.paths.value
    assert ("webhook-unguarded" in world.findings()) == bool(has_older_peer)
    cluster.registrar.has_older_peer.set(False)
    world.run(timings.PEERS_SETTLED - 1)
    assert world.client.calls == []
    world.run(2)
    assert cluster.written_paths() == SECRET_PATHS and not world.findings()


def test_a_rollback_keeps_its_public_paths_although_its_pods_come_later(world, cluster):
    cluster.registrar.has_older_peer.set(False)
    world.run(600)
    cluster.store(MUTATING, paths_of=None)
    cluster.store(VALIDATING, paths_of=None)
    world.run(timings.PEERS_SETTLED - 1)
    cluster.registrar.has_older_peer.set(True)
    world.run(600)
    assert world.client.calls == []


def test_an_older_replica_that_comes_back_alone_gets_the_public_paths(world, cluster):
    cluster.registrar.has_older_peer.set(True)
    world.run()
    assert cluster.written_paths() == {"/pods", "/bindings", "/evictions"}


def test_a_replaced_path_is_believed_only_until_the_api_server_has_seen_that(world, cluster):
    cluster.store(MUTATING, paths_of=None)
    world.run(60)
    cluster.store(MUTATING)
    world.run(SPREAD)
    assert cluster.believed.paths.value == {*SECRET_PATHS, "/pods"}
    world.run(timings.OLD_PATH_LIFE)
    assert cluster.believed.paths.value == SECRET_PATHS


def test_it_gives_up_only_its_own_claim_to_the_fields(world, cluster):
    cluster.store(MUTATING, managers=["helm", "topo-updater-registrar"])
    world.run()
    (call,) = world.client.calls
    assert call.body[1:] == [{"op": "add", "path": "/metadata/managedFields", "value": [{"manager": "helm"}]}]
