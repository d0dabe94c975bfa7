"""The registrar, in virtual time."""

from copy import deepcopy

import pytest

from topo_updater.runtime import Value, timings
from topo_updater.webhook.tls.certificate import Certificate
from topo_updater.webhook.tls.configurations import MUTATING, VALIDATING, Endpoint, webhook_entries
from topo_updater.webhook.tls.registrar import Registrar

IN_CLUSTER = Endpoint("webhook", "topo-updater")
OUTSIDE = IN_CLUSTER._replace(url="https://127.0.0.1:9443")
FIRST = Certificate.issue(["127.0.0.1"], 1e9, None)
SPREAD = timings.CONFIGURATION_SPREAD


class Cluster:
    def __init__(self, world, endpoint=IN_CLUSTER):
        self.world = world
        self.certificate = Value(FIRST)
        self.registrar = Registrar(world.client, endpoint, self.certificate)
        world.manager.add("registrar", self.registrar, self.registrar.changed, self.certificate)
        for resource in (MUTATING, VALIDATING):
            self.delete(resource)

    def store(self, resource, bundle=FIRST.ca_bundle, **changed):
        webhooks = [entry | changed for entry in deepcopy(webhook_entries(resource, OUTSIDE, bundle))]
        self.world.fill(self.registrar.informers[resource], items={"webhook": {"webhooks": webhooks}})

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
    assert [step["path"] for step in call.body] == [f"/webhooks/{at}/clientConfig/caBundle" for at in (0, 1)]
    assert not cluster.registrar.is_trusted


def test_a_new_certificate_is_served_only_after_the_api_server_has_it(world, cluster):
    world.run(60)
    renewed = Certificate.issue(["127.0.0.1"], 1e9, FIRST)
    cluster.certificate.set(renewed)
    world.run(60)
    assert cluster.registrar.to_serve.value == FIRST
    cluster.store(MUTATING, renewed.ca_bundle)
    cluster.store(VALIDATING, renewed.ca_bundle)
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
