"""What orchestrators and Prometheus ask. They need no key, and say nothing of any principal or call."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from executor.client import Client
from executor.engine.runtime.batcher import Batcher
from executor.engine.runtime.callers import AsyncCaller
from executor.ledger.access import rules
from executor.web import metrics, openapi
from executor.web.replies import reply

T = TypeVar("T")


def install(api: FastAPI, app: Client) -> None:
    registry = metrics.registry(app)
    ask_ledger = _shared(app, lambda: rules.version(app.engine.database.run))
    scrape = _shared(app, lambda: generate_latest(registry))

    @api.get("/healthz", **openapi.probe())
    async def health() -> Response:
        """Whether the process answers. Restart it if not."""
        return reply({"status": "ok"})

    @api.get("/readyz", **openapi.probe(503))
    async def readiness() -> Response:
        """Whether the ledger answers. The broker is not asked, since calls are accepted without it."""
        await ask_ledger()
        return reply({"status": "ok"})

    @api.get("/metrics", name="metrics", **openapi.METRICS)
    async def show_metrics() -> Response:
        """This process's counters and the ledger's gauges, for Prometheus."""
        return Response(await scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _shared(app: Client, work: Callable[[], T]) -> Callable[[], Awaitable[T]]:
    """Requests that arrive together share one answer, so a flood of them takes one thread and one connection."""
    batcher: Batcher[None, T] = Batcher(app.engine.threads, lambda askers: [work()] * len(askers))

    async def ask() -> T:
        return (await AsyncCaller().batch(batcher, [None]))[0]

    return ask
