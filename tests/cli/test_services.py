import json
import signal
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.servers import free_port, wait_until

OK = '{"status": "ok"}'
WAIT = ["--json", "--wait", "--timeout", "30"]


def get(url, **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}", headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def test_a_worker_serves_its_queues_and_metrics(allowed, cli, spawn, send, payments):
    port = free_port()
    queues = ["--queue", "executor", "--queue", "bulk", "--queue", "blk"]
    worker = spawn("worker", "-A", "shop", *queues, "--concurrency", 3, "--metrics-port", port)
    assert json.loads(worker.line_with("worker_ready"))["concurrency"] == 3
    assert json.loads(worker.line_with("no_tool_uses_queue"))["queues"] == ["blk"]
    assert send("submit", ("pay", {"order": "A"}), ("bulk", {}), more=WAIT).code == 0
    assert payments() == ["A", "in bulk"]
    assert 'tool="pay"' in get(f"http://127.0.0.1:{port}/metrics")[1]
    assert [get(f"http://127.0.0.1:{port}/{probe}") for probe in ("healthz", "readyz")] == [(200, OK)] * 2
    assert "pay" in [tool["name"] for tool in cli("tools", "--format", "responses").json]


def test_dev_serves_its_workers_probes(ledger, spawn):
    port = free_port()
    spawn("dev", "-A", "shop", "--port", 0, "--metrics-port", port).line_with("worker_ready")
    wait_until(lambda: get(f"http://127.0.0.1:{port}/readyz") == (200, OK))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_a_worker(allowed, cli, spawn, send, payments, number):
    worker = spawn("worker", "-A", "shop")
    send("submit", ("slow", {}))
    wait_until(Path("started").exists, 60)
    worker.send_signal(number)
    worker.line_with("worker_draining")
    send("submit", ("pay", {"order": "too late"}), request="req-2")
    Path("go").touch()
    assert (worker.wait(30), payments()) == (0, ["slowly"])
    assert [call["status"] for call in cli("calls", "list", "--json").json] == ["pending", "succeeded"]


def test_a_second_signal_ends_a_worker_at_once(allowed, spawn, send, payments):
    worker = spawn("worker", "-A", "shop")
    send("submit", ("slow", {}))
    wait_until(Path("started").exists, 60)
    worker.terminate()
    worker.line_with("worker_draining")
    worker.terminate()
    assert (worker.wait(10), payments()) == (143, [])


def test_the_server_admits_a_key_until_it_is_revoked(ledger, cli, spawn):
    server = spawn("serve", "--port", 0)
    [key] = cli("keys", "create", "--principal", "reader", "--role", "viewer").out.splitlines()
    url = json.loads(server.line_with("server_ready"))["url"]
    assert url.startswith("http://127.0.0.1:")
    assert get(f"{url}/v1/calls", Authorization=f"Bearer {key}")[0] == 200
    listed = cli("keys", "list", "--json")
    assert key not in listed.out
    assert cli("keys", "revoke", listed.json[0]["id"]).code == 0
    assert get(f"{url}/v1/calls", Authorization=f"Bearer {key}")[0] == 401
    server.terminate()
    assert server.wait(30) == 0 and "Traceback" not in server.err


def test_dev_makes_a_ledger_serves_every_queue_and_stops_it_all(allowed, cli, spawn, send, payments, monkeypatch):
    monkeypatch.delenv("EXECUTOR_DATABASE_URL")
    dev = spawn("dev", "-A", "shop", "--port", 0)
    assert get(dev.line_with("Console: ").split()[-1])[0] < 400
    assert "every call will be denied" in dev.err
    monkeypatch.setenv("EXECUTOR_DATABASE_URL", "embedded")
    assert spawn("policy", "add", "--principal", "*", "--tool", "*", "--decision", "allow").wait(60) == 0
    Path("bulk.json").write_text('{"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "bulk"}}]}')
    assert spawn("submit", "bulk.json", "--request-id", "r", "--principal", "bot", *WAIT).wait(60) == 0
    dev.send_signal(signal.SIGINT)
    assert (dev.wait(30), payments()) == (0, ["in bulk"])
    assert "Traceback" not in dev.err and not list(Path(".executor").rglob("postmaster.pid"))


def test_dev_names_a_port_that_is_taken(ledger, spawn):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        dev = spawn("dev", "-A", "shop", "--port", taken.getsockname()[1])
        assert dev.wait(60) == 1
    assert "is in use" in dev.err and "Traceback" not in dev.err


def test_mcp_prints_only_the_protocol(allowed, spawn, payments):
    server = spawn("mcp", "-A", "shop", "--principal", "bot")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    for message in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "pay", "arguments": {"order": "A"}}},
    ):
        server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        server.stdin.flush()
        if "id" in message:
            server.line_with(f'"id":{message["id"]}')
    server.communicate(timeout=30)
    assert (server.returncode, payments()) == (0, ["A"])
    assert [json.loads(line)["id"] for line in server.out.splitlines()] == [1, 2]


def test_a_wait_names_the_queue_that_nobody_serves(allowed, spawn, send):
    spawn("worker", "-A", "shop").line_with("worker_ready")
    assert "executor worker --queue bulk" in send("submit", ("bulk", {}), more=["--timeout", "0.1"]).err


def test_mcp_says_when_it_offers_nothing(ledger, spawn):
    assert "bto" in spawn("mcp", "-A", "shop", "--principal", "bto").line_with("no_tools_offered")
