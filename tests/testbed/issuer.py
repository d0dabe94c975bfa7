"""An OIDC provider on loopback that, like most, takes each refresh token only once."""

import base64
import json
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, unquote_plus

CLIENT_ID = "kubernetes"


class Issuer(ThreadingHTTPServer):
    def __init__(self, certificate: Path, key: Path, id_token: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.id_token = id_token
        self.secret = ""
        self.wants_client_in_header = False
        self.rotates = True
        self.refreshes = 0
        self.refresh_token = "refresh-0"
        self.before_answer: Callable[[], object] = lambda: None
        """Runs once a refresh token is spent, while the client waits for the new one."""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Issuer

    def do_GET(self) -> None:
        if self.path == "/.well-known/openid-configuration":
            self._send(200, {"token_endpoint": f"{self.server.url}/token"})
        else:
            self._send(404, {})

    def do_POST(self) -> None:
        issuer = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        client = [form.get("client_id"), form.get("client_secret", "")]
        if issuer.wants_client_in_header:
            login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
            client = list(map(unquote_plus, login.decode().split(":")))
        if client != [CLIENT_ID, issuer.secret]:
            return self._send(401, {"error": "invalid_client"})
        if (form["grant_type"], form["refresh_token"]) != ("refresh_token", issuer.refresh_token):
            return self._send(400, {"error": "invalid_grant", "error_description": form["refresh_token"]})
        issuer.refreshes += 1
        answer = {"access_token": "unused", "token_type": "bearer", "id_token": issuer.id_token}
        if issuer.rotates:
            issuer.refresh_token = answer["refresh_token"] = f"refresh-{issuer.refreshes}"
        issuer.before_answer()
        return self._send(200, answer)

    def _send(self, status: int, content: object) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass
