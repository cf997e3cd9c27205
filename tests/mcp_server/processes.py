"""Real server processes, and the official client for them."""

import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.servers import wait_until

HERE = Path(__file__).parent
EXECUTOR = [sys.executable, "-m", "executor"]


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def over_stdio(env, app="shop:app", cwd=HERE, **options):
    arguments = [*EXECUTOR[1:], "mcp", "--principal", "bot", "--app", app]
    return Client(StdioServerParameters(command=sys.executable, args=arguments, env=env, cwd=cwd), **options)


@asynccontextmanager
async def over_http(url, key, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@contextmanager
def listening(command, port, **options):
    def is_up():
        assert process.poll() is None, "the server ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, **options) as process:
        try:
            wait_until(is_up, 60, "the server")
            yield process
        finally:
            process.kill()
