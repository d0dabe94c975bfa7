"""A proxy on loopback in front of the real API server, for the faults that it cannot be made to show."""

import json
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        proxy, epoch = self.server, self.server.epoch
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_watch = "watch=true" in self.path
        proxy.requests.append(("WATCH" if is_watch else self.command, self.path))
        fault = proxy.fault(*proxy.requests[-1])
        with suppress(OSError, HTTPException), closing(proxy.api.connection(timeout=None)) as upstream:
            if fault == "hang":
                time.sleep(30)
            elif fault == "expired":
                self.answer(200, json.dumps({"type": "ERROR", "object": {"code": 410}}) + "\n")
            elif fault:
                self.answer(fault, json.dumps({"message": "made-up fault"}))
            else:
                upstream.request(self.command, self.path, body, dict(self.headers))
                response = upstream.getresponse()
                self.answer(response.status, "")
                if is_watch:
                    proxy.watches.append(self.connection)
                while chunk := response.read1():
                    if epoch == proxy.epoch or not is_watch:
                        self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_PATCH = forward

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Retry-After", "1" if status == 429 else "0")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives a status, "hang", "expired" or None. A watch's method is WATCH."""

    request_queue_size = 64

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api, self.epoch, self.requests, self.watches = api, 0, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.heal()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def heal(self):
        self.fault = lambda method, path: None

    def silence_watches(self):
        """Those that are open stay open, and bring nothing more."""
        self.epoch += 1

    def cut_watches(self):
        for connection in self.watches:
            with suppress(OSError):
                connection.shutdown(2)

    def count(self, method, part=""):
        return sum(made == method and part in path for made, path in self.requests)

    def close(self):
        self.shutdown()
        self.cut_watches()
        self.server_close()
