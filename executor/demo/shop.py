"""The demo's application, and the worker process that runs it."""

import json
import os
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

from executor import Executor, ToolContext
from executor.broker.worker import Worker
from executor.calls import JsonObject


def make_app(payments_port: int, **settings: Any) -> Executor:
    app = Executor(**settings)

    def ask(method: str, path: str, body: JsonObject | None = None) -> Any:
        with closing(HTTPConnection("127.0.0.1", payments_port, timeout=30)) as service:
            service.request(method, path, json.dumps(body) if body else None, {"Process": str(os.getpid())})
            return json.load(service.getresponse())

    @app.tool(effect="external")
    def refund(ctx: ToolContext, order_id: str, amount_cents: int) -> Any:
        """Refund an order."""
        return ask("POST", "/refunds", {"reference": ctx.reference, "order_id": order_id, "cents": amount_cents})

    @refund.reconcile
    def find_refund(ctx: ToolContext, order_id: str, amount_cents: int) -> Any:
        return ask("GET", f"/refunds/{ctx.reference}")

    return app


def work() -> None:
    """Settings come on standard input. Its end means that the demo has gone, however it went."""
    if settings := sys.stdin.readline():
        threading.Thread(target=Worker(make_app(**json.loads(settings))).run, daemon=True).start()
        sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    work()
