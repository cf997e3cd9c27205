"""One connection to an upstream server, from its handshake to the end of its process."""

import asyncio
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

# Long enough for a launcher that first installs the server.
CONNECT_SECONDS = 120.0


@dataclass(frozen=True, slots=True)
class Remote:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)


Address = Remote | StdioServerParameters


class Unreachable(Exception):
    """No call was sent. The text says why, and quotes no address, header or environment."""


class Connection:
    """The SDK's client must be entered and left in one task, so each connection has its own."""

    client: Client

    def __init__(self, address: Address) -> None:
        self.tools: list[types.Tool] = []
        self.users = 0
        self._failure: str | None = None
        self._ready = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + CONNECT_SECONDS)
        self._leaving = asyncio.Event()
        self.task = asyncio.create_task(self._live(address))

    @property
    def starting(self) -> bool:
        return not self._ready.is_set()

    async def check(self) -> None:
        """Prove that the server is there. Once a call has been sent, no failure proves that it did not arrive."""
        is_new = self.starting
        await self._ready.wait()
        if self._failure:
            raise Unreachable(self._failure)
        if is_new:
            return
        session, version = self.client.session, self.client.protocol_version
        try:
            await (session.send_discover(version) if version in MODERN_PROTOCOL_VERSIONS else session.send_ping())
        except Exception as error:
            if not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND):
                raise Unreachable(_reason(error)) from None

    def close(self) -> None:
        self._leaving.set()
        if self.starting:
            self._scope.cancel()

    async def _live(self, address: Address) -> None:
        failure = "it did not answer"
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    self.client = await _greet(address, stack)
                    await self._list_tools()
                    self._scope.deadline = float("inf")
                    self._ready.set()
                    await self._leaving.wait()
        except Exception as error:
            failure = _reason(error)
        finally:
            self._failure = failure
            self._ready.set()

    async def _list_tools(self) -> None:
        """On every connection: the SDK learns from it which arguments must also travel as headers."""
        cursor: str | None = None
        seen = set()
        while cursor not in seen:
            seen.add(cursor)
            page = await self.client.list_tools(cursor=cursor)
            self.tools += page.tools
            cursor = page.next_cursor or None


async def _greet(address: Address, stack: AsyncExitStack) -> Client:
    """Over stdio the older handshake goes first, since the newer one's probe crashes some servers."""

    def client(mode: str) -> Client:
        return Client(_transport(address), mode=mode, cache=None, validate_tool_results=False)

    if isinstance(address, StdioServerParameters):
        try:
            return await stack.enter_async_context(client("legacy"))
        except Exception as error:
            if not isinstance(cause := _cause(error), MCPError) or isinstance(cause, ConnectionClosedError):
                raise
    return await stack.enter_async_context(client("auto"))


@asynccontextmanager
async def _transport(address: Address) -> AsyncIterator[Any]:
    if isinstance(address, StdioServerParameters):
        async with stdio_client(address, errlog=sys.__stderr__ or sys.stderr) as streams:
            yield streams
        return
    # Each caller has a deadline of its own. The ledger cuts a large result; refusing it here would make it `unknown`.
    limits = httpx2.Limits(max_connections=None)
    async with (
        httpx2.AsyncClient(headers=dict(address.headers), timeout=None, limits=limits) as http,
        streamable_http_client(
            address.url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _reason(error: BaseException) -> str:
    error = _cause(error)
    if isinstance(error, MCPError):
        return error.message
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__
