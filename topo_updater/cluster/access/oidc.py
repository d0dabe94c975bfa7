"""The ID token of a kubeconfig's `oidc` auth-provider. See client-go's auth/oidc.

Most providers take a refresh token only once, and answer with the next one. So a refresh whose result is not
saved logs the user's kubectl out.
"""

import base64
import json
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

import urllib3

from topo_updater.cluster.access.kubeconfig import Context
from topo_updater.cluster.access.saved_tokens import LoginError, SavedTokens, provider_settings
from topo_updater.cluster.access.transport import open_pool, read_pem, tls_context
from topo_updater.parsing.text import printable, quoted
from topo_updater.runtime import Clock, timings

_CLIENT_KEYS = ("idp-issuer-url", "client-id")
_ONLY_REDIRECTS = urllib3.Retry(total=10, connect=False, read=False, other=0, status=0)

Settings = Mapping[str, str]


class IdToken(NamedTuple):
    """A token for the API server."""

    text: str
    refresh_at: float
    """A moment shortly before the token expires, by the wall clock."""


def id_token(context: Context, clock: Clock) -> IdToken:
    """The user's token. One that is missing or has expired is refreshed and saved. Raises LoginError."""
    provider = context.user["auth-provider"]
    if provider.get("name") != "oidc":
        raise LoginError(
            f"its auth-provider {quoted(provider.get('name'))} is not oidc, the only one that kubectl has; "
            "use your cloud's credential plugin"
        )
    settings = provider_settings(provider)
    if missing := [key for key in _CLIENT_KEYS if key not in settings]:
        raise LoginError(f"its auth-provider has no {missing[0]}; add it, or log in again")
    if token := _valid_token(settings, clock):
        return token
    if "refresh-token" not in settings:
        raise LoginError("its auth-provider has neither a valid id-token nor a refresh-token; log in again")
    issuer = _Issuer(settings)
    assert context.user_file
    saved = SavedTokens(context.user_file, context.user_name, clock)
    try:
        with saved.our_turn():
            return _refresh(settings, issuer, saved, clock)
    except OSError as error:
        raise LoginError(
            f"its id-token needs a refresh, and {printable(error.filename or context.user_file)} cannot be "
            f"written ({error.strerror}); make the file and its folder writable, with room on the disk"
        ) from None


def _refresh(first_read: Settings, issuer: "_Issuer", saved: SavedTokens, clock: Clock) -> IdToken:
    settings = saved.read()  # another command may have had its turn since the first read
    if "refresh-token" not in settings or any(settings.get(key) != first_read[key] for key in _CLIENT_KEYS):
        raise LoginError("its user has another login by now; run the command again")
    if token := _valid_token(settings, clock):
        return token
    endpoint = issuer.token_endpoint()
    with _uninterrupted():
        saved.rehearse()
        try:
            tokens = issuer.exchange(endpoint, settings["refresh-token"])
        except LoginError:
            if token := _valid_token(saved.read(), clock):  # a kubectl has spent the refresh token first
                return token
            raise
        saved.save(tokens, spent=settings["refresh-token"])
    if "id-token" not in tokens:
        raise LoginError("its OIDC provider sent no id_token; log in again, with the scope openid")
    return _parsed(tokens["id-token"])


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and its like, which would lose the new tokens or leave kubectl's lock behind."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _valid_token(settings: Settings, clock: Clock) -> IdToken | None:
    if "id-token" not in settings:
        return None
    token = _parsed(settings["id-token"])
    return token if clock.wall() < token.refresh_at else None


def _parsed(text: str) -> IdToken:
    """Reads a JWT's expiry. The API server checks the rest."""
    try:
        _, payload, _ = text.split(".")
        expiry = float(json.loads(base64.urlsafe_b64decode(f"{payload}==")).get("exp", 0))
    except (AttributeError, OverflowError, TypeError, ValueError):
        raise LoginError("its id-token is not a JWT; log in again") from None
    return IdToken(text.strip(), expiry - timings.ID_TOKEN_MARGIN)


class _Issuer:
    """The OIDC provider's server. Each method raises LoginError."""

    def __init__(self, settings: Settings) -> None:
        self._url = settings["idp-issuer-url"].removesuffix("/")
        self._client_id = settings["client-id"]
        self._secret = settings.get("client-secret", "")
        self._tls = tls_context(read_pem(settings, "idp-certificate-authority"))

    def token_endpoint(self) -> str:
        """The URL that takes refresh tokens, from the provider's discovery document."""
        url = f"{self._url}/.well-known/openid-configuration"
        status, answer = self._call("GET", url, retries=_ONLY_REDIRECTS)
        if status != 200 or not answer.get("token_endpoint"):
            raise LoginError(
                f"{printable(url)} names no token_endpoint (status {status}); check its idp-issuer-url"
            )
        return answer["token_endpoint"]

    def exchange(self, endpoint: str, refresh_token: str) -> dict[str, str]:
        """Spends the refresh token, and returns the new tokens under their keys in a kubeconfig."""
        form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        login = urllib3.make_headers(basic_auth=f"{quote_plus(self._client_id)}:{quote_plus(self._secret)}")
        client = {"client_id": self._client_id} | ({"client_secret": self._secret} if self._secret else {})
        # Some providers want the client in the header, and some in the form. Go's oauth2 tries this order.
        for fields, headers in ((form, login), (form | client, {})):
            headers = {"Content-Type": "application/x-www-form-urlencoded", **headers}
            status, answer = self._call("POST", endpoint, body=urlencode(fields), headers=headers)
            if status < 300 and "error" not in answer:
                tokens = {"id-token": answer.get("id_token"), "refresh-token": answer.get("refresh_token")}
                return {key: token for key, token in tokens.items() if token}
        # The provider's error_description is left out, since it may quote the token.
        cause = printable(answer.get("error", f"status {status}"), 40)
        fix = "try again later" if status == 429 or status >= 500 else "log in again"
        raise LoginError(f"its OIDC provider {printable(self._url)} refused a refresh ({cause}); {fix}")

    def _call(self, method: str, url: str, **options: Any) -> tuple[int, dict[str, str]]:
        """The answer's status, and those fields of its JSON that hold text."""
        try:
            with open_pool(url, self._tls) as pool:
                response = pool.request(method, url, timeout=timings.OIDC_TIMEOUT, **options)
        except urllib3.exceptions.HTTPError as error:
            raise LoginError(
                f"its OIDC provider {printable(self._url)} did not answer "
                f"({printable(error.__cause__ or error, 300)}); "
                "check the network, its idp-issuer-url and its idp-certificate-authority"
            ) from None
        with suppress(AttributeError, ValueError):
            fields = json.loads(response.data).items()
            return response.status, {key: value for key, value in fields if value and isinstance(value, str)}
        return response.status, {}
