"""Somebody else's mutating webhook, which gives every pod the same JSON patch."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

MUTATORS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@contextmanager
def later_webhook(bed, *operations, on="CREATE"):
    """It runs after ours, since the API server goes by the configurations' names."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            patch = base64.b64encode(json.dumps(operations).encode()).decode()
            response = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": response | {"patch": patch}}).encode())

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(bed.folder / "tls.crt", bed.folder / "tls.key")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        bundle = base64.b64encode((bed.folder / "tls.crt").read_bytes()).decode()
        webhook = {
            "name": "later.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}", "caBundle": bundle},
            "rules": [
                {
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "operations": [on],
                    "resources": ["pods", "pods/status"],
                }
            ],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
        }
        bed.api.call("POST", MUTATORS, {"metadata": {"name": "z-later"}, "webhooks": [webhook]})
        try:
            yield
        finally:
            bed.api.delete(f"{MUTATORS}/z-later")
            server.shutdown()
