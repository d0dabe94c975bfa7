"""Credentials, proxies and certificates, as `overlay` meets them."""

import json
import os
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from tests.testbed import toolchain
from topo_updater.cluster.access.proxy import proxy_from_environment

OIDC = {"idp-issuer-url": "https://127.0.0.1:1", "client-id": "c"}


@pytest.fixture
def overlay(cli, tmp_path):
    def run(user=None, **cluster):
        config = {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1", **cluster}}],
            "users": [{"name": "u", "user": user or {"token": "t"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return cli("overlay", "--kubeconfig", tmp_path / "kubeconfig")

    return run


def test_a_credential_plugin_that_fails_is_named(overlay):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", "echo expired >&2; exit 3"],
    }
    status, _, errors = overlay({"exec": plugin})
    assert status == 2 and "credential plugin failed" in errors and "expired" in errors


@pytest.mark.parametrize(
    ("user", "cluster", "says"),
    [
        ({"token": "SECRET\nSECRET"}, {}, "line break"),
        ({"tokenFile": "absent"}, {}, "absent: No such file"),
        ({"client-certificate-data": "U0VDUkVU"}, {}, "is not valid"),
        ({"as-user-extra": ["SECRET"]}, {}, "wrong form"),
        ({"exec": {"command": "absent", "installHint": "Get it"}}, {}, "Get it"),
        ({"exec": {"command": "echo", "args": ["SECRET"]}}, {}, "printed no ExecCredential"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "SECRET"}}}, {}, "log in again"),
        (None, {"proxy-url": "ftp://me:SECRET@127.0.0.1:1"}, "its proxy is not"),
        ({"auth-provider": {"name": "gcp", "config": {"access-token": "SECRET"}}}, {}, "credential plugin"),
        ({"auth-provider": {"name": "oidc", "config": OIDC | {"id-token": "SECRET"}}}, {}, "not a JWT"),
        ({"auth-provider": {"name": "oidc", "config": OIDC}}, {}, "nor a refresh-token"),
        ({"auth-provider": {"name": "oidc", "config": OIDC | {"refresh-token": "SECRET"}}}, {}, "not answer"),
        ({"auth-provider": {"name": "oidc", "config": ["SECRET"]}}, {}, "wrong form"),
        (None, {"tls-server-name": ".example"}, "tls-server-name"),
        (None, {"tls-server-name": "zoë.example"}, "tls-server-name"),
        (None, {"tls-server-name": "a" * 256}, "tls-server-name"),
        (None, {"server": f"https://{'a' * 64}.invalid", "proxy-url": "http://127.0.0.1:1"}, "DNS name"),
        (None, {"proxy-url": "socks5://me:SECRET@a..invalid"}, "DNS name"),
        (None, {"server": None}, "no cluster with a server"),
    ],
)
def test_a_wrong_kubeconfig_is_named_and_no_secret_is_shown(overlay, user, cluster, says):
    status, _, errors = overlay(user, **cluster)
    assert status == 2 and says in errors and "SECRET" not in errors


@pytest.mark.parametrize(
    ("server", "variables", "proxy"),
    [
        ("api.example.com", {}, "http://upper"),
        ("api.example.com", {"https_proxy": "lower"}, "http://upper"),
        ("api.example.com", {"HTTPS_PROXY": "", "https_proxy": "lower:1"}, "http://lower:1"),
        ("api.example.com", {"HTTPS_PROXY": "", "HTTP_PROXY": "plain", "ALL_PROXY": "all"}, ""),
        ("localhost:6443", {}, ""),
        ("127.0.0.2", {}, ""),
        ("[::1]", {}, ""),
        ("api.example.com", {"NO_PROXY": "other, EXAMPLE.com"}, ""),
        ("example.com", {"NO_PROXY": ".example.com"}, "http://upper"),
        ("api.example.com", {"no_proxy": "*.example.com"}, ""),
        ("badexample.com", {"NO_PROXY": "example.com"}, "http://upper"),
        ("api.example.com", {"NO_PROXY": "api.example.com:443"}, ""),
        ("api.example.com:6443", {"NO_PROXY": "api.example.com:443"}, "http://upper"),
        ("api.example.com", {"NO_PROXY": "other,*"}, ""),
        ("10.1.2.3", {"NO_PROXY": "10.0.0.1/8"}, ""),
        ("10.1.2.3", {"NO_PROXY": "2.3,10.2.0.0/16,fd00::/8"}, "http://upper"),
        ("[fd00::1]:6443", {"NO_PROXY": "[fd00::1]:6443"}, ""),
    ],
)
def test_the_proxy_is_chosen_as_go_does(monkeypatch, server, variables, proxy):
    monkeypatch.setattr(os, "environ", {"HTTPS_PROXY": "http://upper"} | variables)
    assert proxy_from_environment(urlsplit(f"https://{server}")) == proxy


class EmptyList(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"items": []}')


def test_a_ca_without_key_identifiers_is_accepted_as_go_does_and_a_wrong_one_is_not(overlay, tmp_path):
    def openssl(line):
        subprocess.run(
            [toolchain.kubernetes() / "openssl", *line.split()], cwd=tmp_path, check=True, capture_output=True
        )

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext authorityKeyIdentifier=none"
    for name in ("ca", "other"):
        openssl(f"{new} -subj /CN={name} -keyout {name}.key -out {name}.crt")
    signed = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
    openssl(f"{new} -subj /CN=api -keyout api.key -out api.crt {signed}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "api.crt", tmp_path / "api.key")

    with HTTPServer(("127.0.0.1", 0), EmptyList) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        results = [
            overlay(
                server=f"https://{host}:{server.server_port}",
                **{"certificate-authority": f"{tmp_path}/{ca}.crt"},
            )
            for host, ca in (("127.0.0.1", "ca"), ("127.0.0.1", "other"))
        ]
        server.shutdown()
    assert [status for status, _, _ in results] == [0, 1] and "CERTIFICATE_VERIFY_FAILED" in results[1][2]


def test_it_imports_where_the_keep_alive_options_of_linux_are_missing():
    code = "import socket; del socket.TCP_KEEPIDLE; import topo_updater.cli.dump, topo_updater.cli.overlay"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_daemon_loads_no_library_that_only_commands_need():
    script = "import sys, topo_updater.cli.run; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert loaded & {"tabulate", "urllib3"} == {"urllib3"}
