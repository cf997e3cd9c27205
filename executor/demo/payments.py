"""The far side: a payment service that pays every refund it is sent, and counts them."""

import json
import secrets
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from typing import Any

from executor.calls import JsonObject


class Payments(ThreadingHTTPServer):
    """It has no idempotency keys, so nothing here can hide a repeat."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.refunds: list[JsonObject] = []
        self.left_waiting: SimpleQueue[int] = SimpleQueue()  # the processes that are owed a reply
        self.responsive = threading.Event()  # while clear, it still pays, but neither replies nor finds a refund
        self.responsive.set()

    def received(self, order_id: str | None = None) -> int:
        return sum(order_id in (None, refund["order_id"]) for refund in self.refunds)


class _Handler(BaseHTTPRequestHandler):
    server: Payments

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        refund = {"id": f"re_{secrets.token_hex(4)}", **request, "client_secret": secrets.token_hex(8)}
        self.server.refunds.append(refund)
        if not self.server.responsive.is_set():
            self.server.left_waiting.put(int(self.headers["Process"]))
            self.server.responsive.wait()
        self._reply(refund)

    def do_GET(self) -> None:
        visible = self.server.refunds if self.server.responsive.is_set() else []
        self._reply(next((refund for refund in visible if self.path == f"/refunds/{refund['reference']}"), None))

    def log_message(self, format: str, *args: Any) -> None:
        return

    def _reply(self, refund: JsonObject | None) -> None:
        with suppress(ConnectionError):  # its caller was killed
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(refund and {key: refund[key] for key in ("id", "client_secret")}).encode())
