"""The reconciler that keeps a good certificate in the Secret, which all replicas share."""

import structlog

from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.informer import Informer, Selection
from topo_updater.cluster.problems import explain_error
from topo_updater.runtime import RetryError, Value, timings
from topo_updater.webhook.tls.certificate import Certificate
from topo_updater.webhook.tls.configurations import Endpoint

log = structlog.get_logger()


class CertificateKeeper:
    """The Secret decides which certificate is served. If it is deleted or damaged, ours goes back into it."""

    def __init__(self, client: Client, endpoint: Endpoint) -> None:
        self._client = client
        self._endpoint = endpoint
        self._path = f"/api/v1/namespaces/{endpoint.namespace}/secrets"
        self.secret = Informer(client, Selection(self._path, "metadata.name", endpoint.name), dict)
        self.certificate: Value[Certificate | None] = Value(None)

    def reconcile(self) -> float | None:
        """Makes, renews or restores the certificate."""
        cache = self.secret.cache
        if cache.error:
            finding = explain_error(cache.error, "watch", "secrets", "the certificate is not kept")
            raise RetryError(timings.UNTIL_WOKEN, finding)
        if cache.items is None:
            return None
        now = self._client.clock.wall()
        secret = cache.only
        stored = Certificate.from_secret(secret.get("data") or {}) if secret else None
        if stored and self.certificate.value is None and self._endpoint.host in stored.hosts:
            self.certificate.set(stored)  # it is better than none, should its renewal fail
        wanted = stored or self.certificate.value
        if wanted is None or now >= wanted.renew_at or self._endpoint.host not in wanted.hosts:
            hosts = {self._endpoint.host, *(wanted.hosts if wanted else ())}
            wanted = Certificate.issue(hosts, now, previous=wanted)
        if wanted != stored:
            self._store(wanted, secret)
        self.certificate.set(wanted)
        return min(wanted.renew_at - now, timings.CERTIFICATE_RECHECK)

    def _store(self, certificate: Certificate, secret: Json | None) -> None:
        """It fails with a conflict if another replica was quicker. The watch then brings that one's."""
        name = self._endpoint.name
        data = certificate.as_secret_data()
        try:
            if secret:
                metadata = {"resourceVersion": secret["metadata"]["resourceVersion"]}
                self._client.call("PATCH", f"{self._path}/{name}", body={"metadata": metadata, "data": data})
            else:
                self._ensure_namespace()
                self._client.call("POST", self._path, body={"metadata": {"name": name}, "data": data})
        except ApiError as error:
            if error.status == 409:
                raise RetryError(timings.NODE_CONFLICT_BACKOFF) from None
            finding = explain_error(error, "write", "secrets", "the certificate is not kept")
            raise RetryError(timings.REGISTRATION_BACKOFF, finding, error.retry_after) from None
        log.info("stored the certificate", secret=name)

    def _ensure_namespace(self) -> None:
        """A webhook that runs outside the cluster may be the first thing of ours in it."""
        if not self._endpoint.url:
            return
        try:
            self._client.call(
                "POST", "/api/v1/namespaces", body={"metadata": {"name": self._endpoint.namespace}}
            )
        except ApiError as error:
            if error.status not in (403, 409):
                raise
