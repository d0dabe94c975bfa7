"""The secret paths, by which the webhook tells the API server from anyone else who reaches its port.

The API server shows a webhook no credential unless its own flags say so, and a managed cluster's cannot be
changed. But it calls the path in the configuration, which tenants cannot read. So the registrar writes a
secret into each path, and the server believes only a client that knows it.
"""

import hmac
from collections.abc import Iterable
from urllib.parse import urlsplit

from topo_updater.cluster.client import Json
from topo_updater.cluster.informer import Informer
from topo_updater.runtime import Clock, Value, soonest, timings
from topo_updater.webhook.tls.certificate import Certificate
from topo_updater.webhook.tls.configurations import NO_PATH, PUBLIC_PATHS


def secret_path(public_path: str, certificate: Certificate) -> str:
    """The secret comes from the key, so all replicas agree on it, and it is renewed with the certificate."""
    return f"{public_path}/{hmac.digest(certificate.key, b'path', 'sha256')[:16].hex()}"


def public_part(path: str) -> str:
    """The path without its secret."""
    return "/" + path[1:].partition("/")[0]


def path_of(webhook: Json) -> str:
    """The path that a configuration's webhook has the API server call."""
    client = webhook["clientConfig"]
    path = client["service"].get("path") if "service" in client else urlsplit(client["url"]).path
    return path or NO_PATH


def is_called(webhook: Json) -> bool:
    """Whether the API server can reach us through a configuration's webhook. At first it lacks our CA."""
    return webhook["name"] in PUBLIC_PATHS and bool(webhook["clientConfig"].get("caBundle"))


class BelievedPaths:
    """The reconciler that says which paths are the API server's.

    Those are the secret ones, and whichever the configurations name now. Helm or kubectl may have put a
    public one back, and the checks must go on until the registrar has replaced it.
    """

    def __init__(
        self, clock: Clock, configurations: Iterable[Informer[Json]], certificate: Value[Certificate | None]
    ) -> None:
        self._clock = clock
        self._configurations = list(configurations)
        self._certificate = certificate
        self._in_use: set[str] = set()
        self._believed_until: dict[str, float] = {}
        """The paths that have gone out of use. An API server may not have seen that yet."""
        self.paths: Value[frozenset[str]] = Value(frozenset())

    def reconcile(self) -> float | None:
        """Brings `paths` up to date."""
        now = self._clock.now()
        in_use = self._find_in_use()
        ends = self._believed_until | dict.fromkeys(self._in_use - in_use, now + timings.OLD_PATH_LIFE)
        self._believed_until = {path: end for path, end in ends.items() if end > now}
        self._in_use = in_use
        self.paths.set(frozenset({*in_use, *self._believed_until}))
        return soonest(*(end - now for end in self._believed_until.values()))

    def _find_in_use(self) -> set[str]:
        paths = {
            path_of(webhook)
            for informer in self._configurations
            for webhook in (informer.cache.only or {}).get("webhooks") or ()
            if is_called(webhook)
        }
        if certificate := self._certificate.value:
            paths |= {secret_path(path, certificate) for path in PUBLIC_PATHS.values()}
        return {path for path in paths if public_part(path) in (NO_PATH, *PUBLIC_PATHS.values())}
