"""The reconciler that makes the API server trust the certificate and call the secret paths.

With --url it also registers the webhook.
"""

from urllib.parse import urlsplit

import structlog

from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.informer import Informer, Selection
from topo_updater.cluster.label_selector import LabelSelector
from topo_updater.cluster.problems import explain_error
from topo_updater.findings import Finding, Kind
from topo_updater.runtime import RequeueError, RetryError, Signal, Stopwatch, Value, timings
from topo_updater.webhook.tls.certificate import Certificate
from topo_updater.webhook.tls.configurations import (
    ANNOTATIONS,
    BINDING_WEBHOOK,
    MUTATING,
    PUBLIC_PATHS,
    VALIDATING,
    Endpoint,
    collection_path,
    webhook_entries,
)
from topo_updater.webhook.tls.paths import is_called, path_of, secret_path

log = structlog.get_logger()
_FIELD_MANAGER = "topo-updater-registrar"


class Registrar:
    """The reconciler. Of a chart's configurations it changes only `caBundle` and the paths."""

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
        self.has_older_peer: Value[bool | None] = Value(None)
        """Whether some replica knows only the public paths. Another loop sets it; see peers.py."""
        self.has_public_path = Value(False)
        """Whether the API server calls a path without a secret, so that anyone could."""
        self._without_older_peer_for = Stopwatch(client.clock)
        self._are_peers_settled = False
        self.changed = Signal(
            self.has_older_peer, *(informer.changed for informer in self.informers.values())
        )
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

    def reconcile(self) -> float | None:
        """Brings the configurations that exist up to date, and then serves the certificate."""
        self._publish_registration()
        self.has_public_path.set(any(map(_is_called_in_public, self._webhooks())))
        # In a rollback the public paths come back a moment before the older replicas' pods appear.
        is_clear = self.has_public_path.value and self.has_older_peer.value is False
        self._are_peers_settled = self._without_older_peer_for.age(is_clear) >= timings.PEERS_SETTLED
        certificate = self._certificate.value
        if certificate is None:
            return None
        if self.to_serve.value is None:
            self.to_serve.set(certificate)
        are_current = [self._update(resource, certificate) for resource in self.informers]
        is_offered = all(are_current) and self.is_registered.value
        trusted_for = self._trusted_for.ages([certificate] if is_offered else [])
        if not trusted_for:
            return None
        # The API server reads the configurations through a watch of its own.
        if (remaining := timings.CONFIGURATION_SPREAD - trusted_for[certificate]) > 0:
            raise RequeueError(remaining)
        self.to_serve.set(certificate)
        self.is_trusted = True
        if not self.informers[MUTATING].cache.items:
            raise RetryError(timings.UNTIL_WOKEN, self._lack_of_mutation())
        if self.has_public_path.value and self.has_older_peer.value:
            raise RetryError(timings.UNTIL_WOKEN, self._lack_of_secret())
        return timings.PEER_POLL if self.has_public_path.value else None

    def _webhooks(self) -> list[Json]:
        configurations = (informer.cache.only or {} for informer in self.informers.values())
        return [webhook for found in configurations for webhook in found.get("webhooks") or ()]

    def _wanted_path(self, webhook: Json, certificate: Certificate) -> str:
        """A public path that works stays until we are sure that no replica needs it."""
        public_path = PUBLIC_PATHS[webhook["name"]]
        if self.has_older_peer.value or (_is_called_in_public(webhook) and not self._are_peers_settled):
            return public_path
        return secret_path(public_path, certificate)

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

    def _lack_of_secret(self) -> Finding:
        return Finding(
            Kind.WEBHOOK_UNGUARDED,
            self._endpoint.name,
            "a replica of an older release needs the public paths, so any caller is believed",
            "Finish the upgrade, with the chart or the manifests of this release",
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
            return cache.only is None or not self._restore(resource, cache.only, certificate)
        except ApiError as error:
            if error.status == 409:  # another replica was quicker
                raise RetryError(timings.NODE_CONFLICT_BACKOFF) from None
            finding = explain_error(error, "write", resource, "the API server does not call the webhook")
            raise RetryError(timings.REGISTRATION_BACKOFF, finding, error.retry_after) from None

    def _register(self, resource: str, present: Json | None, certificate: Certificate) -> None:
        name = self._endpoint.name
        webhooks = webhook_entries(resource, self._endpoint, certificate.ca_bundle)
        earlier = {webhook["name"]: webhook for webhook in (present or {}).get("webhooks") or ()}
        for webhook in webhooks:
            if not (webhook["name"] in earlier and _is_called_in_public(earlier[webhook["name"]])):
                path = secret_path(path_of(webhook), certificate)
                webhook["clientConfig"]["url"] = self._endpoint.url + path
        body = {"metadata": {"name": name, "annotations": ANNOTATIONS}, "webhooks": webhooks}
        if present:
            self._client.call("PATCH", f"{collection_path(resource)}/{name}", body=body)
        else:
            self._client.call("POST", collection_path(resource), body=body)
        log.info("registered", configuration=resource, url=self._endpoint.url)

    def _restore(self, resource: str, present: Json, certificate: Certificate) -> bool:
        """Writes `caBundle` and the paths. Returns whether the configuration needed a write."""
        patch = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/{field}", "value": value}
            for index, webhook in enumerate(present.get("webhooks") or ())
            for field, value in self._wrong_fields(webhook, certificate).items()
        ]
        if patch:
            self._patch(resource, present, patch)
            fields = sorted({step["path"].rpartition("/")[2] for step in patch})
            log.info("updated", configuration=resource, fields=fields)
            return True
        return self._give_up_ownership(resource, present)

    def _wrong_fields(self, webhook: Json, certificate: Certificate) -> dict[str, str]:
        """The right values, by their place in `clientConfig`."""
        client = webhook["clientConfig"]
        fields = {}
        if client.get("caBundle") != certificate.ca_bundle:
            fields["caBundle"] = certificate.ca_bundle
        if webhook["name"] in PUBLIC_PATHS:
            path = self._wanted_path(webhook, certificate)
            if path != path_of(webhook) and "service" in client:
                fields["service/path"] = path
            elif path != path_of(webhook):
                fields["url"] = urlsplit(client["url"])._replace(path=path).geturl()
        return fields

    def _give_up_ownership(self, resource: str, present: Json) -> bool:
        """Returns whether we owned a field.

        A manifest may name a public path, as in a rollback. Helm 4 and `kubectl apply --server-side` would
        fail with a conflict if the path were ours.
        """
        entries = present["metadata"].get("managedFields") or []
        others = [entry for entry in entries if entry.get("manager") != _FIELD_MANAGER]
        if others != entries:
            self._patch(
                resource, present, [{"op": "add", "path": "/metadata/managedFields", "value": others}]
            )
        return others != entries

    def _patch(self, resource: str, present: Json, steps: list[Json]) -> None:
        """The steps are right only for the version that we have read, so any other gives a conflict."""
        version = present["metadata"]["resourceVersion"]
        patch = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}, *steps]
        path = f"{collection_path(resource)}/{self._endpoint.name}"
        self._client.call("PATCH", path, {"fieldManager": _FIELD_MANAGER}, patch)


def _is_called_in_public(webhook: Json) -> bool:
    return is_called(webhook) and path_of(webhook) == PUBLIC_PATHS[webhook["name"]]
