"""Pools of connections, with the TLS settings and the proxy that client-go's transport would use."""

import base64
import re
import socket
import ssl
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import urllib3

from topo_updater.cluster.access.kubeconfig import Fields
from topo_updater.cluster.access.proxy import proxy_from_environment
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.text import quoted

_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
"""These notice a dead peer within a minute."""
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in _KEEP_ALIVE.items()
        if hasattr(socket, name)
    ),
]
_SERVER_NAME = re.compile(r"(?!\.)[!-~]{1,255}")
"""What OpenSSL can send as the server's name."""


class _TlsContext(ssl.SSLContext):
    """A context that sends a server's name as it is written, as Go does.

    Python applies the limits of DNS to a name that is text, and not to one in bytes. An access proxy may
    route by a `tls-server-name` whose label is longer than DNS allows.
    """

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        return super().wrap_socket(*arguments, **_with_name_in_bytes(options))

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        """urllib3 calls this method for TLS inside the TLS of a proxy."""
        return super().wrap_bio(*arguments, **_with_name_in_bytes(options))


def _with_name_in_bytes(options: dict[str, Any]) -> dict[str, Any]:
    return options | {"server_hostname": options["server_hostname"].encode()}


def read_pem(fields: Fields, key: str) -> str:
    """A kubeconfig has a certificate or a key in base64, or names its file."""
    if data := fields.get(f"{key}-data"):
        return base64.b64decode(data).decode("ascii", "ignore")
    return Path(fields[key]).read_text("ascii", "ignore") if key in fields else ""


def tls_context(
    authority: str, *, verifies: bool = True, certificate: str = "", key: str = ""
) -> ssl.SSLContext:
    """A client's context, from texts in PEM. With no `authority`, it trusts those of the system."""
    # From 3.13, ssl.create_default_context refuses CAs that Go accepts, such as those of older clusters.
    context = _TlsContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if authority:
        context.load_verify_locations(cadata=authority)
    else:
        context.load_default_certs()
    if not verifies:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if certificate:
        with tempfile.NamedTemporaryFile("w") as file:  # ssl reads a key only from a file
            file.write(f"{certificate}\n{key}")
            file.flush()
            context.load_cert_chain(file.name, password="")
    return context


def open_pool(
    url: str, tls: ssl.SSLContext, *, server_name: str = "", proxy_url: str = ""
) -> urllib3.PoolManager:
    """The pool for one server. With no `proxy_url`, the environment names the proxy. Raises BadInputError."""
    server = _split(url)
    if server_name and not _SERVER_NAME.fullmatch(server_name):
        raise BadInputError(f"its tls-server-name {quoted(server_name)} is not a host's name in ASCII")
    # urllib3's own retries would multiply every deadline.
    options: dict[str, Any] = {"maxsize": 32, "retries": False, "socket_options": _SOCKET_OPTIONS}
    if server.scheme == "https":
        options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode, "server_hostname": server_name or None}
    proxy = _split(proxy_url or proxy_from_environment(server))
    if not proxy.netloc:
        return urllib3.PoolManager(**options)
    address = proxy.netloc.rpartition("@")[2]
    name = unquote(proxy.username or "")
    password = unquote(proxy.password or "")
    if proxy.scheme in ("socks5", "socks5h"):  # Go lets the proxy resolve the name under both
        from urllib3.contrib.socks import SOCKSProxyManager

        return SOCKSProxyManager(f"socks5h://{address}", name or None, password or None, **options)
    if proxy.scheme not in ("http", "https"):
        raise BadInputError("its proxy is not http://, https:// or socks5://; correct it, or use NO_PROXY")
    login = urllib3.make_headers(proxy_basic_auth=f"{name}:{password}") if name else None
    if proxy.scheme == "https":  # Go trusts the server's CA for the proxy too
        options["proxy_ssl_context"] = tls
    return urllib3.ProxyManager(f"{proxy.scheme}://{address}", proxy_headers=login, **options)


def _split(url: str) -> SplitResult:
    """The parts of a URL whose host DNS can look up. Raises BadInputError."""
    parts = urlsplit(url)
    try:
        (parts.hostname or "").encode("idna")
    except UnicodeError:
        raise BadInputError(
            f"the host {quoted(parts.hostname)} is not a DNS name, which has 1 to 63 characters between dots"
        ) from None
    return parts
