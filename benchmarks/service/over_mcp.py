"""A call from the official MCP client, with no idempotency key, beside the same tool on the SDK's own server."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from benchmarks.service import shop
from benchmarks.service.timing import each, in_turns
from benchmarks.speed import work
from executor.web import keys

BARE = ("-m", "benchmarks.service.bare_mcp")
OURS = ("-m", "executor", "mcp", "--principal", "bot", "--app", "benchmarks.service.shop:app")

Connecting = AbstractAsyncContextManager[Client]


@asynccontextmanager
async def over_stdio(arguments: tuple[str, ...]) -> AsyncIterator[Client]:
    command = StdioServerParameters(command=sys.executable, args=list(arguments), env=dict(os.environ))
    with open(work.EFFECTS + ".log", "a") as log:
        async with Client(stdio_client(command, log)) as client:
            yield client


@asynccontextmanager
async def over_http(port: int, key: str) -> AsyncIterator[Client]:
    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"http://127.0.0.1:{port}/mcp", http_client=http)) as client,
    ):
        yield client


async def refund(client: Client, order: str) -> None:
    if (result := await client.call_tool("refund", {"order": order})).is_error:
        raise AssertionError(result)


async def row(transport: str, to_us: Connecting, to_bare: Connecting) -> None:
    async with to_us as ours, to_bare as bare:
        clients = {"with us": ours, "without": bare}
        sides = {side: each(partial(refund, one), work.orders(work.sized(300))) for side, one in clients.items()}
        for step in in_turns(f"An MCP call over {transport}", sides):
            await step()


def main() -> None:
    shop.prepare()
    _, key = keys.create(shop.app, principal="bot", role="caller", actor="benchmark")
    asyncio.run(row("stdio", over_stdio(OURS), over_stdio(BARE)))
    with shop.server() as ours, shop.listening(*BARE) as bare:
        asyncio.run(row("HTTP", over_http(ours, key), over_http(bare, key)))


if __name__ == "__main__":
    main()
