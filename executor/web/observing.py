"""Around every request: count it, and answer an unexpected error without letting its text reach a log."""

from prometheus_client import Counter
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from executor.telemetry.metrics import OTHER
from executor.web import problems

_requests = Counter("executor_http_requests", "HTTP requests, by route and status.", ["route", "status"])


class Observer:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = False

        async def counting(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                # The route's template, since anyone can choose a path.
                _requests.labels(getattr(scope.get("route"), "path", OTHER), int(message["status"])).inc()
            await send(message)

        try:
            await self._app(scope, receive, counting)
        except Exception as error:
            response = problems.describe(error)
            if not started:
                await response(scope, receive, counting)
