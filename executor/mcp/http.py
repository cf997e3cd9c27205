"""Serving over streamable HTTP, where each request's key gives its principal."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from executor.client import Client
from executor.errors import ExecutorError
from executor.mcp.calls import Calls, Identity
from executor.mcp.results import public_text
from executor.mcp.server import Context, make_server

Identify = Callable[[str | None], Awaitable[tuple[str, str | None] | None]]

_IDENTITY = "executor.identity"


class Endpoint:
    """It keeps no session, so none can pass between keys, and any process behind a balancer can take any request."""

    _manager: StreamableHTTPSessionManager

    def __init__(self, app: Client, identify: Identify) -> None:
        self._app = app
        self._identify = identify
        self.asgi: ASGIApp = self

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        calls = Calls(self._app)
        self._manager = StreamableHTTPSessionManager(
            make_server(self._app, calls, _identity),
            stateless=True,
            json_response=True,  # the SDK's client refuses a server-sent event as large as our results can be
            max_request_body_size=self._app.settings.max_response_bytes,
        )
        async with self._manager.run():
            try:
                yield
            finally:
                await calls.finish()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            who = await self._identify(Headers(scope=scope).get("authorization"))
        except ExecutorError as error:
            status = HTTPStatus.FORBIDDEN if error.code == "forbidden" else HTTPStatus.SERVICE_UNAVAILABLE
            await _problem(status, error.code, public_text(error))(scope, receive, send)
            return
        if who is None:
            refusal = _problem(HTTPStatus.UNAUTHORIZED, "unauthorized", "Send `Authorization: Bearer KEY`.")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            await refusal(scope, receive, send)
        else:
            await self._manager.handle_request({**scope, _IDENTITY: Identity(*who)}, receive, send)


def endpoint(app: Client, identify: Identify) -> Endpoint:
    """Mount its `asgi`, and run the server inside its `lifespan()`."""
    return Endpoint(app, identify)


def _identity(ctx: Context) -> Identity:
    assert ctx.request
    who: Identity = ctx.request.scope[_IDENTITY]
    return who


def _problem(status: HTTPStatus, code: str, detail: str) -> JSONResponse:
    body = {"title": status.phrase, "status": status.value, "code": code, "detail": detail}
    return JSONResponse(body, status.value, media_type="application/problem+json")
