"""`kubectl topo` reaches the cluster that the real kubectl reaches, and as the same user."""

import base64
import json
import socket
import socketserver
import ssl
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.proxy import Proxy
from tests.testbed.exporter import TOPO_UPDATER
from topo_updater.cluster.client import ApiError, Client
from topo_updater.runtime import Clock

WHO_AM_I = """
import json, sys
from topo_updater.cluster.client import Client
from topo_updater.runtime import Clock
client = Client(None, Clock(), as_kubectl=True)
for _ in range(int(sys.argv[1])):
    review = client.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
print(json.dumps(review))
"""


@pytest.fixture
def kubeconfig(bed, tmp_path):
    def write(name, user=None, cluster=None, context="main", **more):
        """By default the admin's, with one name for its cluster, user and context."""
        admin = json.loads(bed.admin_kubeconfig.read_text())
        content = {
            "current-context": context,
            "clusters": [{"name": context, "cluster": admin["clusters"][0]["cluster"] | (cluster or {})}],
            "users": [{"name": context, "user": user or admin["users"][0]["user"]}],
            "contexts": [{"name": context, "context": {"cluster": context, "user": context}}],
        }
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content | more))
        return path

    return write


@pytest.fixture
def who(bed):
    def ask(*files, **env):
        """The user that both kubectl and we are."""
        env["KUBECONFIG"] = ":".join(map(str, files))
        theirs = bed.launcher.run("kubectl", "auth", "whoami", "-ojson", env=env).stdout
        ours = bed.launcher.run(sys.executable, "-c", WHO_AM_I, "1", env=env).stdout
        user = json.loads(ours)["status"]["userInfo"]
        assert user == json.loads(theirs)["status"]["userInfo"]
        return user

    return ask


def topo_nodes(bed, files, **env):
    program = TOPO_UPDATER.with_name("kubectl-topo")
    return bed.launcher.run(program, "nodes", env={"KUBECONFIG": str(files), **env}, check=False)


def test_the_first_file_wins_and_an_empty_or_missing_one_is_passed_over(bed, kubeconfig, who, tmp_path):
    (empty := tmp_path / "empty").touch()
    dev = kubeconfig("dev", context="dev")
    prod = kubeconfig("prod", {"token": bed.tokens["kubelet"]}, context="prod")
    assert who(empty, tmp_path / "missing", "", dev, prod)["username"] == "admin"
    assert who(prod, dev)["username"].startswith("system:node:")
    assert who(kubeconfig("same", {"token": bed.tokens["kubelet"]}, context="dev"), dev)["uid"] == "kubelet"
    assert who(kubeconfig("none", context="other", **{"current-context": ""}), prod)["uid"] == "kubelet"
    assert topo_nodes(bed, f"{empty}:{dev}:{prod}").returncode == 0


def test_impersonation(bed, kubeconfig, who):
    other = {
        "as": "zoë",
        "as-uid": "7",
        "as-groups": ["a", "b"],
        "as-user-extra": {"example.com/team": ["x", "y"]},
    }
    file = kubeconfig("config", {"token": bed.tokens["admin"], **other})
    assert who(file)["extra"] == {"example.com/team": ["x", "y"]}
    assert "you may not list" in topo_nodes(bed, file).stderr


def test_a_token_file_beats_the_token_and_may_end_in_a_newline(bed, kubeconfig, who):
    file = kubeconfig("below/config", {"tokenFile": "token", "token": bed.tokens["kubelet"]})
    file.with_name("token").write_text(bed.tokens["admin"] + "\n")
    assert who(file)["username"] == "admin"
    assert topo_nodes(bed, kubeconfig("below/only", {"tokenFile": "token"})).returncode == 0


def test_in_a_pod_the_home_folders_file_comes_first(bed, kubeconfig, who, tmp_path):
    kubeconfig(".kube/config")
    in_pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "1"}
    assert who(HOME=str(tmp_path), **in_pod)["username"] == "admin"


def test_an_oidc_provider_whose_token_is_still_good(bed, kubeconfig, who):
    settings = {"id-token": bed.token(), "idp-issuer-url": "https://127.0.0.1:1", "client-id": "c"}
    user = who(kubeconfig("config", {"auth-provider": {"name": "oidc", "config": settings}}))
    assert user["username"].startswith("system:serviceaccount:")


PLUGIN = """#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >> "$0.log"
cat <<END
{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
 "status": {"token": "$TOKEN", "expirationTimestamp": "$(date -u -d "$1" +%FT%TZ)"}}
END
"""


@pytest.mark.parametrize(
    ("expires", "has_token", "our_runs"),
    [("4 minutes", False, 1), ("1 minute ago", False, 4), ("4 minutes", True, 0)],
)
def test_a_credential_plugin_runs_again_only_when_it_has_expired(
    bed, kubeconfig, who, tmp_path, expires, has_token, our_runs
):
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o755)
    (log := tmp_path / "plugin.log").touch()
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "./plugin",
        "args": [expires],
        "env": [{"name": "TOKEN", "value": bed.tokens["admin"]}],
        "interactiveMode": "IfAvailable",
        "provideClusterInfo": True,
    }
    file = kubeconfig("config", {"exec": plugin, "token": bed.tokens["admin"] if has_token else None})
    assert who(file)["username"] == "admin"
    requests = [json.loads(line)["spec"] for line in log.read_text().splitlines() if line]
    for request in requests:
        request["cluster"].pop("config", None)
    assert all(request == requests[0] for request in requests)
    log.write_text("")
    bed.launcher.run(sys.executable, "-c", WHO_AM_I, "3", env={"KUBECONFIG": str(file)})
    assert len(log.read_text().splitlines()) == our_runs


def test_a_command_comes_back_when_it_is_told_to(bed, kubeconfig):
    proxy, faults = Proxy(bed.api), iter([429, 503, 429])
    proxy.fault = lambda _method, path: next(faults, None) if "/nodes" in path else None
    try:
        assert topo_nodes(bed, kubeconfig("config", cluster={"server": proxy.url})).returncode == 0
        proxy.fault = lambda _method, path: 503 if "/nodes" in path else None
        assert "503" in topo_nodes(bed, kubeconfig("config", cluster={"server": proxy.url})).stderr
        assert proxy.count("GET", "/nodes?") == 4 + 11
    finally:
        proxy.close()


class Tunnel(socketserver.StreamRequestHandler):
    """An HTTP or SOCKS5 proxy that wants a password. It leads only to the test's API server."""

    rbufsize = 0

    def handle(self):
        login = self.greet_socks() if self.rfile.read(1) == b"\5" else self.greet_http()
        self.server.logins.append(login)
        with socket.create_connection(self.server.target) as upstream:
            threading.Thread(target=self.copy, args=(upstream, self.connection), daemon=True).start()
            self.copy(self.connection, upstream)

    def field(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def greet_socks(self):
        self.field()
        self.wfile.write(b"\5\2")
        self.rfile.read(1)
        login = self.field() + b":" + self.field()
        self.wfile.write(b"\1\0")
        assert self.rfile.read(4) == b"\5\1\0\3"  # by name
        self.field()
        self.rfile.read(2)
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        return login

    def greet_http(self):
        lines = list(iter(self.rfile.readline, b"\r\n"))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        logins = (line.split()[-1] for line in lines if line.lower().startswith(b"proxy-authorization"))
        return base64.b64decode(next(logins, b""))

    @staticmethod
    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)


@contextmanager
def tunnel_to(target):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.target, server.logins = True, target, []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("source", ["proxy-url", "HTTPS_PROXY"])
def test_a_proxy_with_a_password(bed, kubeconfig, who, scheme, source):
    with tunnel_to(bed.address) as tunnel:
        url = f"{scheme}://me:p%40ss@127.0.0.1:{tunnel.server_address[1]}"
        cluster = {"server": "https://api.invalid", "tls-server-name": bed.address[0]}
        if source == "proxy-url":
            user = who(kubeconfig("config", cluster=cluster | {"proxy-url": url}), NO_PROXY="*")
        else:
            user = who(kubeconfig("config", cluster=cluster), HTTPS_PROXY=url, NO_PROXY=".api.invalid")
    assert user["username"] == "admin" and set(tunnel.logins) == {b"me:p@ss"}


class EmptyList(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"metadata": {}, "items": []}')


def test_a_server_name_that_is_too_long_for_dns_is_sent_and_checked(bed, kubeconfig, tmp_path):
    key, certificate = tmp_path / "proxy.key", tmp_path / "proxy.crt"
    bed.launcher.run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=proxy"),
        *("-keyout", key, "-out", certificate, "-addext", "subjectAltName=DNS:*.proxy.example"),
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    names = set()
    tls.sni_callback = lambda _socket, name, _context: names.add(name)
    name = f"{'a' * 64}.proxy.example"
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyList) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        cluster = {"server": f"https://127.0.0.1:{server.server_port}"}
        cluster["certificate-authority"] = str(certificate)
        file = kubeconfig("config", cluster=cluster | {"tls-server-name": name})
        bed.launcher.run("kubectl", "get", "--raw", "/api", f"--kubeconfig={file}")
        assert topo_nodes(bed, file).returncode == 0 and names == {name}
        other = kubeconfig("other", cluster=cluster | {"tls-server-name": f"{'a' * 64}.other.example"})
        assert "Hostname mismatch" in topo_nodes(bed, other).stderr
        server.shutdown()


def test_a_running_client_stays_with_its_cluster_when_the_file_changes(bed, kubeconfig):
    file = kubeconfig("config", {"token": "expired"})
    client = Client(file, Clock())
    for elsewhere in ("main", "prod"):
        kubeconfig("config", cluster={"server": "https://127.0.0.1:1"}, context=elsewhere)
        for _ in range(2):
            with pytest.raises(ApiError, match="401"):
                client.call("GET", "/api/v1/nodes")
    kubeconfig("config")
    assert client.call("GET", "/api/v1/nodes")["kind"] == "NodeList"


def test_json_that_is_indented_with_tabs(kubeconfig, who):
    file = kubeconfig("config")
    file.write_text(json.dumps(json.loads(file.read_text()), indent="\t"))
    assert who(file)["username"] == "admin"
