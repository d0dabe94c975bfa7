"""Finds out whether some replica knows only the public paths, as those of release 0.2.0 do.

Such a replica answers a secret path with 404, and the API server then goes on without a check.
"""

import ssl
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from topo_updater.cluster import pods
from topo_updater.cluster.client import Client
from topo_updater.cluster.informer import Informer, Selection
from topo_updater.runtime import Manager, timings
from topo_updater.webhook.tls.configurations import PODS_PATH, Endpoint
from topo_updater.webhook.tls.registrar import Registrar

SERVING_PROBE = "/servingz"
"""A build without the secret paths never passes this readiness probe, and so gets no call in such a pod."""
_CONNECTIONS_FOR_EACH_LOOK = 8


def watch_peers(manager: Manager, client: Client, endpoint: Endpoint, registrar: Registrar) -> None:
    """Keeps the registrar's `has_older_peer` up to date. It is None while the answer is not known."""
    if endpoint.url:
        manager.add(
            "prober of the other replicas", _UrlProber(endpoint.url, registrar), registrar.has_public_path
        )
        return

    def is_older_replica(pod: pods.Pod) -> bool:
        spec = pod["spec"]
        probed = {
            ((container.get("readinessProbe") or {}).get("httpGet") or {}).get("path")
            for container in spec["containers"]
            if container["name"] == "webhook"
        }
        is_replica = spec.get("serviceAccountName") == endpoint.name and not pods.is_terminal(pod)
        return is_replica and SERVING_PROBE not in probed

    selection = Selection(
        f"/api/v1/namespaces/{endpoint.namespace}/pods", labels="app.kubernetes.io/name=topo-updater-webhook"
    )
    replicas = Informer(client, selection, is_older_replica)

    def conclude() -> None:
        cache = replicas.cache
        registrar.has_older_peer.set(
            None if cache.items is None or cache.error else any(cache.items.values())
        )

    replicas.changed.subscribe(conclude)
    replicas.start(manager)


class _UrlProber:
    """The reconciler for replicas outside pods. It asks whoever answers behind our own URL.

    An older replica registers the public paths when it starts, so there is nothing to ask without them.
    """

    def __init__(self, url: str, registrar: Registrar) -> None:
        self._address = urlsplit(url).netloc
        self._registrar = registrar
        # We send no secret and need no trust. An older replica may serve a certificate that we have replaced.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.check_hostname = False
        self._tls.verify_mode = ssl.CERT_NONE

    def reconcile(self) -> float | None:
        if not self._registrar.has_public_path.value:
            self._registrar.has_older_peer.set(None)
            return None
        answers = (self._reaches_older_peer() for _ in range(_CONNECTIONS_FOR_EACH_LOOK))
        self._registrar.has_older_peer.set(any(answers))
        return timings.PEER_POLL

    def _reaches_older_peer(self) -> bool:
        """An older replica objects to the method, where our gate answers 403."""
        connection = HTTPSConnection(self._address, timeout=timings.PEER_TIMEOUT, context=self._tls)
        with closing(connection), suppress(OSError, HTTPException):
            connection.request("GET", PODS_PATH)
            return connection.getresponse().status == 405
        return False
