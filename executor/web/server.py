"""The ASGI application: the API, the console and the MCP endpoint."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from importlib.util import find_spec

from fastapi import FastAPI
from starlette.routing import Route

from executor.client import Client
from executor.web.keys import Authenticator


def create_app(app: Client) -> FastAPI:
    authenticate = Authenticator(app)
    lifespans = []

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for one in lifespans:
                await stack.enter_async_context(one())
            yield

    async def identify(authorization: str | None) -> tuple[str, str | None] | None:
        key = await authenticate(authorization)
        return (key.principal, key.tenant) if key and key.role == "caller" else None

    api = FastAPI(title="idempotent-executor", docs_url=None, redoc_url=None, lifespan=lifespan)

    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    if find_spec("mcp") and find_spec("executor.mcp") and find_spec("executor.mcp.http"):
        endpoint = import_module("executor.mcp.http").endpoint(app, identify)
        lifespans.append(endpoint.lifespan)
        api.router.routes.append(Route("/mcp", endpoint.asgi))
    if find_spec("executor.web.console") and hasattr(console := import_module("executor.web.console"), "install"):
        console.install(api, app)
    return api
