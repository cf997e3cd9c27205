"""Serving one client over standard input and output."""

import asyncio
import signal
import sys
import threading
from contextlib import redirect_stdout, suppress

from mcp.server.stdio import stdio_server

from executor.client import Client
from executor.engine.requests import read_request
from executor.engine.runtime.threads import start_loop
from executor.mcp.calls import Calls, Identity
from executor.mcp.server import make_server
from executor.telemetry.logs import log


def serve_stdio(app: Client, *, principal: str, tenant: str | None = None) -> None:
    """Block until the client leaves, or SIGTERM or SIGINT comes, and what had started has been recorded."""
    read_request({"request_id": "-", "principal": principal, "tenant": tenant}, app.settings.limits)
    if not app.listings(principal=principal):  # also, a wrong setting should stop the start, not fail each call
        reason = "No rule allows this principal any known tool. See `executor policy list` and `executor tools`."
        log().warning("no_tools_offered", principal=principal, reason=reason)
    calls = Calls(app)
    # On a thread of its own, because the SDK's read of standard input cannot be interrupted.
    loop = start_loop()
    serving = asyncio.run_coroutine_threadsafe(_serve(app, calls, Identity(principal, tenant)), loop)
    in_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, signal.default_int_handler) if in_main else None
    try:
        with suppress(KeyboardInterrupt):
            serving.result()
        asyncio.run_coroutine_threadsafe(calls.finish(), loop).result()
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)
        if serving.done():
            loop.call_soon_threadsafe(loop.stop)


async def _serve(app: Client, calls: Calls, who: Identity) -> None:
    server = make_server(app, calls, lambda _: who)
    async with stdio_server() as (incoming, outgoing):
        # The SDK has pointed descriptor 1 at standard error, but only for now: nothing may stay in its buffer.
        sys.stdout.flush()
        with redirect_stdout(sys.stderr):
            try:
                await server.run(incoming, outgoing, server.create_initialization_options())
            finally:
                await calls.finish()
