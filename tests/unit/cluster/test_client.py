"""Credentials, proxies and certificates, as `overlay` meets them."""

import json
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import urllib3

from hack import toolchain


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


@pytest.mark.filterwarnings("ignore:SOCKS support")
def test_a_socks_proxy_is_refused_with_the_fix(overlay, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "")
    for name in ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, "socks5://127.0.0.1:1")
    monkeypatch.setitem(sys.modules, "socks", None)
    status, _, errors = overlay()
    assert status == 2 and "NO_PROXY" in errors


class EmptyList(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"items": []}')


def test_a_ca_without_key_identifiers_is_accepted_as_go_does_and_a_wrong_one_is_not(
    overlay, tmp_path, monkeypatch
):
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
    # urllib3 turns the strict checks on by Python's version.
    monkeypatch.setattr(urllib3.util.ssl_, "sys", SimpleNamespace(version_info=(3, 13)))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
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


def test_the_daemon_loads_none_of_the_clients_other_libraries():
    script = "import sys, topo_updater.cli.run; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert loaded & {"kubernetes.client", "requests", "oauthlib", "websocket"} == {"kubernetes.client"}
