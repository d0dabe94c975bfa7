"""The pool of connections to one context's API server, and the headers that say who we are there."""

import math
import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import urllib3

from topo_updater.cluster.access.credential_plugin import Credential, run_plugin
from topo_updater.cluster.access.kubeconfig import Context, Fields
from topo_updater.cluster.access.oidc import id_token
from topo_updater.cluster.access.transport import open_pool, read_pem, tls_context
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import printable
from topo_updater.runtime import Clock

_BEAT_AN_AUTH_PROVIDER = {"token", "tokenFile", "username"}
_BEAT_A_PLUGIN = _BEAT_AN_AUTH_PROVIDER | {"client-certificate", "client-certificate-data"}


class Connection:
    """Making one raises BadInputError, whose text has no secret."""

    def __init__(self, context: Context, clock: Clock) -> None:
        cluster = context.cluster
        user = context.user
        self.namespace = context.namespace
        self.expires_at = math.inf
        """When the plugin must be run again or the ID token be refreshed, by the wall clock."""
        try:
            has_plugin = "exec" in user and _BEAT_A_PLUGIN.isdisjoint(user)
            credential = run_plugin(user["exec"], cluster) if has_plugin else Credential()
            server = cluster["server"] if "://" in cluster["server"] else f"https://{cluster['server']}"
            self.server: str = server.rstrip("/")
            self.pool = _pool(server, cluster, user, credential)
            self._impersonation = list(_impersonation(user))
            token = str(user.get("token", credential.token)).strip()
            if credential.expiration_timestamp:
                self.expires_at = credential.expiration_timestamp.timestamp()
            if "auth-provider" in user and not token and _BEAT_AN_AUTH_PROVIDER.isdisjoint(user):
                token, self.expires_at = id_token(context, clock)
            self._authorization = _authorizer(user, token)
            self.headers()
        except BadInputError:
            raise
        except ssl.SSLError:
            raise BadInputError("one of its certificates or keys is not valid") from None
        except OSError as error:
            raise BadInputError(f"{printable(error.filename or 'a file')}: {error.strerror}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise BadInputError("its cluster or its user has a value of the wrong form") from None

    def headers(self) -> urllib3.HTTPHeaderDict:
        """Those for the next request. Raises BadInputError."""
        headers = urllib3.HTTPHeaderDict(self._impersonation)
        if authorization := self._authorization():
            headers["Authorization"] = authorization
        if not all(value.isprintable() for value in headers.values()):
            raise BadInputError("its token or the name under `as` has a line break or a control character")
        # HTTP sends Latin-1, and the API server reads UTF-8.
        return urllib3.HTTPHeaderDict(
            [(name, value.encode().decode("latin-1")) for name, value in headers.items()]
        )


class _TokenFile:
    """It is read for each request, since kubelet rotates it. The last good token outlasts a failed read."""

    def __init__(self, path: Path, token: str) -> None:
        self._path = path
        self._token = token or path.read_text().strip()

    def __call__(self) -> str:
        with suppress(OSError, ValueError):
            self._token = self._path.read_text().strip() or self._token
        return f"Bearer {self._token}"


def _authorizer(user: Fields, token: str) -> Callable[[], str]:
    if "tokenFile" in user:
        return _TokenFile(Path(user["tokenFile"]), token)
    if token:
        return lambda: f"Bearer {token}"
    if "username" in user:
        basic = urllib3.make_headers(basic_auth=f"{user['username']}:{user.get('password', '')}")
        return lambda: basic["authorization"]
    return lambda: ""


def _impersonation(user: Fields) -> Iterator[tuple[str, str]]:
    if "as" not in user and user.keys() & {"as-uid", "as-groups"}:
        raise BadInputError("it impersonates a group or a UID and no user; add --as")
    if "as" in user:
        yield "Impersonate-User", str(user["as"])
    if "as-uid" in user:
        yield "Impersonate-Uid", str(user["as-uid"])
    for group in user.get("as-groups", ()):
        yield "Impersonate-Group", str(group)
    for key, values in user.get("as-user-extra", {}).items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe='')}", str(value)


def _pool(server: str, cluster: Fields, user: Fields, credential: Credential) -> urllib3.PoolManager:
    certificate = credential.client_certificate_data or read_pem(user, "client-certificate")
    tls = tls_context(
        read_pem(cluster, "certificate-authority"),
        verifies=cluster.get("insecure-skip-tls-verify") is not True,
        certificate=certificate,
        key=(credential.client_key_data or read_pem(user, "client-key")) if certificate else "",
    )
    return open_pool(
        server, tls, server_name=cluster.get("tls-server-name", ""), proxy_url=cluster.get("proxy-url", "")
    )
