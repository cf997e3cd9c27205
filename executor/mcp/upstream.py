"""An upstream server as any thread sees it: connected on first use, and again after it dies."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

from mcp import types

from executor.calls import JsonObject
from executor.engine.runtime.threads import start_loop
from executor.mcp.connection import CONNECT_SECONDS, Address, Connection, Unreachable

T = TypeVar("T")

# An answer that comes after the tool's timeout still settles its `unknown` call, so we listen for a while longer.
_LATE_SECONDS = 300.0


class Upstream:
    """Its connections live on an event loop of its own, since callers' loops come and go."""

    _loop: asyncio.AbstractEventLoop | None

    def __init__(self, address: Address) -> None:
        self._address = address
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def list_tools(self) -> list[types.Tool]:
        async def work() -> list[types.Tool]:
            async with self._connected(CONNECT_SECONDS) as connection:
                return connection.tools

        return self._run(work)

    def call(self, name: str, arguments: JsonObject, key: str, seconds: float) -> types.CallToolResult:
        """Send a call once. Only `Unreachable` means that it was not sent."""

        async def work() -> types.CallToolResult:
            # Give up connecting before the tool's timeout, which would leave in doubt a call that was never sent.
            async with self._connected(seconds * 0.8) as connection:
                meta = cast(types.RequestParamsMeta, {"idempotency_key": key})
                # The session's method, because the client's own sends a call again after some answers.
                return await connection.client.session.call_tool(name, arguments, seconds + _LATE_SECONDS, meta=meta)

        return self._run(work)

    def close(self) -> None:
        """Disconnect, and wait for the server's process to end. A later call connects again."""
        with self._lock:
            if loop := self._loop:
                asyncio.run_coroutine_threadsafe(self._close(), loop).result()
                loop.call_soon_threadsafe(loop.stop)
                self._loop = None

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._loop = None
        self._current: Connection | None = None
        self._open: set[Connection] = set()
        self._calls: set[asyncio.Task[Any]] = set()

    def _run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        with self._lock:
            self._loop = self._loop or start_loop()
            future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        return future.result()

    @asynccontextmanager
    async def _connected(self, seconds: float) -> AsyncIterator[Connection]:
        used: list[Connection] = []
        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        try:
            try:
                async with asyncio.timeout(seconds):
                    connection = await self._connect(used)
            except TimeoutError:
                if used[-1] is self._current and used[-1].users == 1 and not used[-1].starting:
                    self._current = None  # silent though it has no call of ours to be busy with
                raise Unreachable("it did not answer") from None
            yield connection
        finally:
            self._calls.discard(task)
            for one in used:
                one.users -= 1
                if one is not self._current and not one.users:  # not sooner: other calls may yet be answered on it
                    one.close()

    async def _connect(self, used: list[Connection]) -> Connection:
        """The present connection or, if that has gone, a new one."""
        may_be_stale = self._current is not None
        while True:
            connection = self._current = self._current or self._start()
            connection.users += 1
            used.append(connection)
            try:
                await connection.check()
                return connection
            except Unreachable:
                if self._current is connection:
                    self._current = None
                if not may_be_stale:
                    raise
                may_be_stale = False

    def _start(self) -> Connection:
        connection = Connection(self._address)
        self._open.add(connection)
        connection.task.add_done_callback(lambda _: self._open.discard(connection))
        return connection

    async def _close(self) -> None:
        self._current = None
        for call in self._calls:  # first, or one that is still connecting would start another process
            call.cancel()
        for connection in self._open:
            connection.close()
        await asyncio.gather(*self._calls, *(connection.task for connection in self._open), return_exceptions=True)
