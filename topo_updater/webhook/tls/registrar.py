"""The reconciler that makes the API server trust the certificate, and with --url registers the webhook."""

import structlog

from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.informer import Informer, Selection
from topo_updater.cluster.label_selector import LabelSelector
from topo_updater.cluster.problems import explain_error
from topo_updater.findings import Finding, Kind
from topo_updater.runtime import RequeueError, RetryError, Signal, Stopwatch, Value, timings
from topo_updater.webhook.tls.certificate import Certificate
from topo_updater.webhook.tls.configurations import (
    BINDING_WEBHOOK,
    MUTATING,
    VALIDATING,
    Endpoint,
    collection_path,
    webhook_entries,
)

log = structlog.get_logger()


class Registrar:
    """The reconciler. Of a chart's configurations it changes only `caBundle`, so Helm keeps the rest."""

    def __init__(self, client: Client, endpoint: Endpoint, certificate: Value[Certificate | None]) -> None:
        self._client = client
        self._endpoint = endpoint
        self._certificate = certificate
        self.informers = {
            resource: Informer(
                client, Selection(collection_path(resource), "metadata.name", endpoint.name), dict
            )
            for resource in (MUTATING, VALIDATING)
        }
        self.changed = Signal(*(informer.changed for informer in self.informers.values()))
        self._to_register = {MUTATING, VALIDATING} if endpoint.url else set()
        """Each is registered once. A later process, or whoever deletes them, has the last word."""
        self._trusted_for = Stopwatch(client.clock)
        self.to_serve: Value[Certificate | None] = Value(None)
        self.is_trusted = False
        """Whether the API server has come to trust our certificate, at some time."""
        self.is_registered: Value[bool | None] = Value(None)
        """Whether the cluster has the validating configuration. The value is None until that is known."""
        self.namespace_selector = Value(LabelSelector())
        """The selector of the binding check, whoever has last edited it."""

    def reconcile(self) -> None:
        """Brings the configurations that exist up to date, and then serves the certificate."""
        self._publish_registration()
        certificate = self._certificate.value
        if certificate is None:
            return
        if self.to_serve.value is None:
            self.to_serve.set(certificate)
        are_current = [self._update(resource, certificate) for resource in self.informers]
        is_offered = all(are_current) and self.is_registered.value
        trusted_for = self._trusted_for.ages([certificate] if is_offered else [])
        if not trusted_for:
            return
        # The API server reads the configurations through a watch of its own.
        if (remaining := timings.CONFIGURATION_SPREAD - trusted_for[certificate]) > 0:
            raise RequeueError(remaining)
        self.to_serve.set(certificate)
        self.is_trusted = True
        if not self.informers[MUTATING].cache.items:
            raise RetryError(timings.UNTIL_WOKEN, self._lack_of_mutation())

    def _publish_registration(self) -> None:
        cache = self.informers[VALIDATING].cache
        if configuration := cache.only:
            webhooks = configuration.get("webhooks") or ()
            binding_check: Json = next((entry for entry in webhooks if entry["name"] == BINDING_WEBHOOK), {})
            self.namespace_selector.set(LabelSelector.of(binding_check.get("namespaceSelector") or {}))
            self.is_registered.set(True)
            return
        # With a URL we create the configuration, so its absence means nothing until we have seen it.
        is_about_to_come = self._endpoint.url and self.is_registered.value is None
        if cache.items is not None and not is_about_to_come:
            self.is_registered.set(False)

    def _lack_of_mutation(self) -> Finding:
        name = self._endpoint.name
        return Finding(
            Kind.WEBHOOK_UNREGISTERED,
            name,
            f"the cluster has no MutatingWebhookConfiguration {name}, so new pods are not steered",
            "Install the chart or the manifests again, or restart a replica that has --url",
        )

    def _update(self, resource: str, certificate: Certificate) -> bool:
        """Returns whether the configuration needed no write."""
        cache = self.informers[resource].cache
        if cache.error:
            raise RetryError(timings.UNTIL_WOKEN, explain_error(cache.error, "watch", resource))
        if cache.items is None:
            return False
        try:
            if resource in self._to_register:
                self._register(resource, cache.only, certificate)
                self._to_register.remove(resource)
                self.changed.fire()  # a write that changes nothing brings no event
                return False
            return cache.only is None or not self._restore_bundle(resource, cache.only, certificate)
        except ApiError as error:
            if error.status == 409:  # another replica was quicker
                raise RetryError(timings.NODE_CONFLICT_BACKOFF) from None
            finding = explain_error(error, "write", resource, "the API server does not call the webhook")
            raise RetryError(timings.REGISTRATION_BACKOFF, finding, error.retry_after) from None

    def _register(self, resource: str, present: Json | None, certificate: Certificate) -> None:
        name = self._endpoint.name
        webhooks = webhook_entries(resource, self._endpoint, certificate.ca_bundle)
        if present:
            self._client.call("PATCH", f"{collection_path(resource)}/{name}", body={"webhooks": webhooks})
        else:
            body = {"metadata": {"name": name}, "webhooks": webhooks}
            self._client.call("POST", collection_path(resource), body=body)
        log.info("registered", configuration=resource, url=self._endpoint.url)

    def _restore_bundle(self, resource: str, present: Json, certificate: Certificate) -> bool:
        """Returns whether the configuration needed that."""
        patch = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": certificate.ca_bundle}
            for index, webhook in enumerate(present.get("webhooks") or ())
            if webhook["clientConfig"].get("caBundle") != certificate.ca_bundle
        ]
        if patch:
            self._client.call("PATCH", f"{collection_path(resource)}/{self._endpoint.name}", body=patch)
            log.info("set caBundle", configuration=resource)
        return bool(patch)
