"""What a worker answers on its `--metrics-port`: two probes, and its metrics at any other path."""

import json
import threading
from collections.abc import Callable, Iterable
from wsgiref.simple_server import WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import make_wsgi_app, start_http_server

from executor.client import Client
from executor.web import metrics
from executor.web.listening import taking_port


def serve(app: Client, ready: threading.Event, *, host: str, port: int) -> WSGIServer:
    """From background threads, until the process ends or the returned server is shut down.

    The probes read only memory, and each request has its own thread, so a stalled database cannot hold them up.
    """
    health, registry = app.engine.health, metrics.registry(app)
    scrape = make_wsgi_app(registry)
    probes: dict[str, Callable[[], str | None]] = {
        "/healthz": health.stuck,
        "/readyz": lambda: health.trouble() or (None if ready.is_set() else "It has not started yet."),
    }

    def answer(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if (probe := probes.get(request["PATH_INFO"])) is None:
            scraped: Iterable[bytes] = scrape(request, start)
            return scraped
        reason = probe()
        start("503 Service Unavailable" if reason else "200 OK", [("Content-Type", "application/json")])
        return [json.dumps({"status": "failing", "reason": reason} if reason else {"status": "ok"}).encode()]

    with taking_port(host, port):
        server, _ = start_http_server(port, host, registry)
    server.set_app(answer)
    return server
