"""A proxy on loopback that makes an HTTP server seem far away and under load.

Usage: busy_proxy.py PORT UPSTREAM_PORT
"""

from __future__ import annotations

import random
import sys
import time
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DELAY_SECONDS = 0.05
REFUSED_SHARE = 0.2


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(DELAY_SECONDS)
        if random.random() < REFUSED_SHARE:
            self.reply(HTTPStatus.SERVICE_UNAVAILABLE, b"<Error><Code>SlowDown</Code></Error>")
            return
        upstream = HTTPConnection("127.0.0.1", int(sys.argv[2]))
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        self.reply(response.status, response.read())
        upstream.close()

    def reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = forward


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
