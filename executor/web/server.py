"""The ASGI application: the API, the console and, with its extra installed, the MCP endpoint."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version
from importlib.util import find_spec

from fastapi import FastAPI

from executor.client import Client
from executor.web import console, openapi, problems
from executor.web.access import Gate
from executor.web.observing import Observer
from executor.web.routes import decisions, pauses, probes, queries, turns


def create_app(app: Client) -> FastAPI:
    gate = Gate(app)
    mcp = None
    if find_spec("mcp"):
        from executor.mcp.http import endpoint

        mcp = endpoint(app, gate.identify)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with mcp.lifespan() if mcp else nullcontext():
            yield

    api = FastAPI(
        title="idempotent-executor",
        version=version("idempotent-executor"),
        description=openapi.DESCRIPTION,
        generate_unique_id_function=lambda route: route.name,
        lifespan=lifespan,
        redirect_slashes=False,
        docs_url=None,  # both pages load scripts from other hosts
        redoc_url=None,
        # FastAPI's own would export queries and exceptions' texts.
        telemetry={"tracing": False, "metrics": False, "logs": False, "operation_spans": False},
    )
    api.add_middleware(Observer)
    problems.install(api)
    turns.install(api, app, gate)
    queries.install(api, app, gate)
    decisions.install(api, app, gate)
    pauses.install(api, app, gate)
    probes.install(api, app)
    openapi.complete(api)
    if mcp:
        api.add_route("/mcp", mcp.asgi, include_in_schema=False)  # type: ignore[arg-type]  # an ASGI app is taken too
    console.install(api, app)
    return api
