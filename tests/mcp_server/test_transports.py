"""The official client against `executor mcp` and `executor serve`, as real processes."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import httpx2
import pytest

from executor.web import keys
from tests.mcp_server.processes import EXECUTOR, HERE, lines, listening, over_http, over_stdio
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.anyio

ERAS = ["auto", "legacy"]


@pytest.fixture
def url(env):
    port = free_port()
    with listening(
        [*EXECUTOR, "serve", "--port", str(port), "--app", "shop:app"], port, env=os.environ | env, cwd=HERE
    ):
        yield f"http://127.0.0.1:{port}/mcp"


def new_key(app, principal="bot", role="caller", tenant=None):
    return keys.create(app, principal=principal, role=role, tenant=tenant, actor="test")


async def exercise(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert (tools["pay"].description, tools["pay"].input_schema["required"]) == ("Pay for an order.", ["order"])
    assert (await client.call_tool("whoami")).structured_content == {"result": ["bot", None]}
    for kind in ("surrogate", "large", "190", "196", "197", "198", "199", "400"):
        result = await client.call_tool("awkward", {"kind": kind})
        assert not result.is_error and json.loads(result.content[0].text)
    assert (await client.call_tool("pay", {"order": 5})).is_error
    paid = await client.call_tool("pay", {"order": "A"})
    assert paid.structured_content["paid"] == "A" and "hidden-value" not in paid.model_dump_json()


async def test_stdio_pays_once_across_racing_processes(env, effects):
    async def session(mode):
        async with over_stdio(env, mode=mode) as client:
            await exercise(client)

    await asyncio.gather(*map(session, ERAS))
    assert lines(effects) == ["A"]


async def test_http_pays_once_across_reconnects(app, url, effects):
    for mode in ERAS:
        async with over_http(url, new_key(app)[1], mode=mode) as client:
            await exercise(client)
    assert lines(effects) == ["A"]


async def test_each_http_request_has_its_own_keys_identity(app, url):
    (info, first), (_, second) = new_key(app), new_key(app, "other", tenant="acme")

    def whoami(key):
        headers = {"Accept": "application/json, text/event-stream", "Mcp-Session-Id": "shared"}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "whoami"}}
        reply = httpx2.post(url, json=body, headers=headers | ({"Authorization": f"Bearer {key}"} if key else {}))
        assert "mcp-session-id" not in reply.headers
        return reply.json()["result"]["structuredContent"]["result"] if reply.is_success else reply.status_code

    assert [whoami(first), whoami(second), whoami(None), whoami("wrong")] == [
        ["bot", None],
        ["other", "acme"],
        401,
        401,
    ]
    assert whoami(new_key(app, role="viewer")[1]) in (401, 403)
    keys.revoke(app, info.id, actor="test")
    assert whoami(first) == 401


async def test_an_http_client_that_leaves_in_mid_call_gets_the_result_later(app, url, effects):
    async with over_http(url, key := new_key(app)[1]) as client:
        calling = asyncio.create_task(client.call_tool("pay_slowly", {"order": "A"}))
        await asyncio.to_thread(wait_until, lambda: lines(effects))
        calling.cancel()
    effects.with_name("go").touch()
    async with over_http(url, key) as client:
        assert (await client.call_tool("pay_slowly", {"order": "A"})).structured_content["paid"] == "A"
    assert lines(effects) == ["A"]


@pytest.mark.parametrize("leaving", ["end of input", "signal", "both"])
def test_stdio_records_a_started_call_before_it_exits_and_prints_only_protocol(app, env, effects, leaving):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "whoami"}},
        {"id": 3, "method": "tools/call", "params": {"name": "pay_slowly", "arguments": {"order": "A"}}},
    ]
    command = [*EXECUTOR, "mcp", "--principal", "bot", "--app", "shop:app"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | env, cwd=HERE, text=True, **pipes) as server:
        try:
            server.stdin.writelines(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
            server.stdin.flush()
            assert [json.loads(server.stdout.readline())["id"] for _ in range(2)] == [1, 2]
            wait_until(lambda: lines(effects))
            if leaving != "signal":
                server.stdin.close()
            if leaving != "end of input":
                server.send_signal(signal.SIGTERM)
            with pytest.raises(subprocess.TimeoutExpired):
                server.wait(0.5)
            effects.with_name("go").touch()
            assert server.wait(20) == 0
        finally:
            server.kill()
        output, errors = server.stdout.read(), server.stderr.read()
    assert [json.loads(line)["id"] for line in output.splitlines()] in ([], [3])
    assert "noise" not in output and "noise from a child" in errors and "Traceback" not in errors
    assert [outcome.result for outcome in app.outcomes(tool="pay_slowly")] == [{"paid": "A"}]


def test_the_base_install_needs_no_mcp_and_says_how_to_add_it():
    script = """
import sys
sys.modules["mcp"] = sys.modules["mcp_types"] = None
import executor.app, executor.cli, executor.engine.admission.keyless
try:
    import executor.mcp.stdio
except executor.errors.ConfigurationError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert 'pip install ".[mcp]"' in done.stdout
