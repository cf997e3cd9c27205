"""Another server's tools as ours. Effects are counted in that server's own file."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from mcp.types import CallToolResult, ImageContent, TextContent

from executor import Executor
from executor.errors import ConfigurationError, ToolDefinitionError
from executor.mcp import guard, replies
from executor.testing import propose
from tests.mcp_server.processes import HERE, lines, listening, over_stdio
from tests.support.servers import free_port, wait_until


def command(folder):
    return [sys.executable, HERE / "upstream.py", folder]


def is_alive(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def run(app, name, order, **more):
    return app.execute(propose((name, {"order": order, **more})), request_id=order, principal="bot").outcomes[0]


class Far:
    """The upstream. Over HTTP the test starts it; over stdio the guard does."""

    def __init__(self, kind, folder, stack):
        self.kind, self.folder, self.stack, self.port = kind, folder, stack, free_port()
        self.server = command(folder) if kind == "stdio" else f"http://127.0.0.1:{self.port}/mcp"

    def start(self):
        (self.folder / "broken").unlink(missing_ok=True)
        if self.kind != "stdio":
            env = os.environ | {"LEGACY": "1" * (self.kind == "http with sessions")}
            self.process = self.stack.enter_context(
                listening([*command(self.folder), str(self.port)], self.port, env=env)
            )

    def kill(self):
        if self.kind == "stdio":
            os.kill(int(pid := lines(self.folder / "pids")[-1]), signal.SIGKILL)
            wait_until(lambda: not is_alive(pid))
        else:
            self.process.kill()
            self.process.wait()


@pytest.fixture(params=["stdio", "http", "http with sessions"])
def far(request, tmp_path):
    with ExitStack() as stack:
        far = Far(request.param, tmp_path, stack)
        far.start()
        yield far


def test_tools_run_once_and_redacted_from_execute_aexecute_and_a_worker(app, far, effects, start_worker):
    def later(order):
        return {"response": propose(("pay", {"order": order})), "request_id": order, "principal": "bot"}

    with guard(app, far.server):
        first, again = run(app, "pay", "A"), run(app, "pay", "A")
        assert (first.status, first.result["order"], again.result) == ("succeeded", "A", first.result)
        assert "hunter2" not in str(first)
        assert run(app, "pay", "bad", extra=1).status == "rejected"
        for order in "BC":  # each on an event loop that then closes
            assert asyncio.run(app.aexecute(**later(order))).outcomes[0].status == "succeeded"
        worker = start_worker(app)
        turns = app.submit_many(map(later, "DEFG"))
        assert [turn.wait(30).outcomes[0].status for turn in turns] == ["succeeded"] * 4
        worker.stop()
    assert sorted(lines(effects)) == list("ABCDEFG")
    assert len(lines(far.folder / "pids")) == (2 if far.kind == "stdio" else 1)


def test_a_death_or_an_error_is_unknown_and_nothing_is_sent_twice(app, far, effects):
    with guard(app, far.server):
        failed = run(app, "fail", "A")
        assert (failed.status, failed.error.message) == ("unknown", "no receipt printer")
        assert run(app, "refuse", "B").status == "unknown"
        assert run(app, "die", "C").status == "unknown"
        far.start()
        assert run(app, "die", "C").status != "succeeded"
        assert run(app, "pay", "D").status == "succeeded"
    assert lines(effects) == list("ABCD")


def test_a_server_that_died_between_calls_leaves_nothing_in_doubt(app, far, effects):
    with guard(app, far.server, options={"pay": {"attempts": 2}}):
        run(app, "pay", "A")
        far.kill()
        far.start()
        restarted = run(app, "pay", "B")
        assert (restarted.status, restarted.attempts) == ("succeeded", 1)
        (far.folder / "broken").touch()
        far.kill()
        away = run(app, "pay", "C")
        assert (away.status, away.attempts) == ("failed", 2) and "nothing was sent" in away.error.message
    assert lines(effects) == ["A", "B"]


@pytest.mark.parametrize("far", ["http"], indirect=True)
def test_a_timeout_is_in_doubt_only_once_the_call_was_sent(app, far, effects):
    with guard(app, far.server, options={"slow": {"timeout": 1}, "pay": {"timeout": 1, "attempts": 1}}):
        run(app, "echo", "A")
        slow = run(app, "slow", "B")
        assert slow.status == "unknown"
        wait_until(lambda: app.outcome(slow.reference).status == "succeeded")
        far.process.send_signal(signal.SIGSTOP)
        assert run(app, "pay", "C").status == "failed"
        far.process.send_signal(signal.SIGCONT)
        assert run(app, "pay", "D").status == "succeeded"
    assert lines(effects) == list("ABD")


@pytest.mark.parametrize("far", ["http"], indirect=True)
def test_names_subsets_and_options(app, far, effects):
    with guard(app, far.server) as guarded:
        assert {tool.effect for tool in app.tools.values()} == {"external"}
        assert [guarded.tools[name].name for name in ("files.read", "2fa")] == ["files_read", "_2fa"]
        assert run(app, "files_read", "A").result["tool"] == "files.read"
        assert run(app, guarded.tools["x" * 70].name, "B").result["tool"] == "x" * 70
        echoed = run(app, "echo", "C")
        assert echoed.result == {"arguments": {"order": "C"}, "sent": echoed.reference.removeprefix("op_")}
        assert run(app, "echo", "D", ctx="own").result["arguments"] == {"order": "D", "ctx": "own"}

    before = set(app.tools)
    with guard(app, far.server, prefix="far_", only=["pay", "fail"], options={"fail": {"effect": "read"}}) as guarded:
        assert set(app.tools) - before == {"far_pay", "far_fail"}
        assert run(app, "far_fail", "E").status == "failed"
        guarded.tools["pay"].authorize(lambda **arguments: arguments["order"] != "F")
        assert run(app, "far_pay", "F").status == "denied"
    assert lines(effects) == list("ABCDE")

    for wrong, message in [
        ({"only": ["pya"]}, "only= names 'pya'"),
        ({"only": ["pay"], "options": {"die": {}}}, "options= names 'die'"),
        ({"options": {"die": {"name": "pay"}}}, "'pay' is taken"),
        ({"options": {"die": {"effect": "transactional"}}}, "another effect"),
        ({"options": {"die": {"schema": {"$ref": "other.json"}}}}, "leave the tool out"),
    ]:
        with pytest.raises(ToolDefinitionError, match=message):
            guard(empty := Executor(), far.server, **wrong)
        assert not empty.tools


@pytest.mark.parametrize(
    ("server", "options", "message"),
    [
        ("python server.py", {}, "as a list"),
        ([], {}, "as a list"),
        (["./no-such-program", "hunter2"], {}, "No such file"),
        ([sys.executable, "-c", "pass"], {"env": {"TOKEN": "hunter2"}}, "Cannot list"),
        (["server"], {"env": {"TOKEN": None}}, "'TOKEN' text"),
        (["server"], {"headers": {"A": "hunter2"}}, "for a URL"),
        (["server"], {"only": "pay"}, "list of names"),
    ],
)
def test_a_server_that_cannot_be_used_is_a_clear_error(server, options, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        guard(Executor(), server, **options)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("era", ["initialize", "server/discover"])
def test_a_server_of_either_era_alone_is_reached(era):
    """The older one crashes on a method that it does not know, as early versions of the SDK do."""
    script = """
import json, sys
era = sys.argv[1]
common = {"capabilities": {}, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
hello = {"protocolVersion": "2024-11-05", "serverInfo": {"name": "old", "version": "1"}}
results = {
    era: hello if era == "initialize" else {"supportedVersions": ["2026-07-28"]},
    "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        refused = request["method"] == "initialize" != era
        error = {"code": -32601, "message": "Method not found"}
        reply = {"error": error} if refused else {"result": common | results[request["method"]]}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
    assert list(guard(Executor(), [sys.executable, "-c", script, era]).tools) == ["pay"]


def test_a_frozen_server_is_replaced(app, tmp_path, effects):
    with guard(app, command(tmp_path), options={"echo": {"timeout": 0.5, "attempts": 1}}):
        run(app, "pay", "A")
        os.kill(int(lines(tmp_path / "pids")[-1]), signal.SIGSTOP)
        assert [run(app, "echo", "B").status, run(app, "pay", "C").status] == ["failed", "succeeded"]
    assert lines(effects) == ["A", "C"]
    assert not any(map(is_alive, lines(tmp_path / "pids")))


@pytest.mark.anyio
async def test_the_official_client_through_a_guard_whose_upstream_dies(env, tmp_path, effects):
    (tmp_path / "front.py").write_text(
        "from executor import Executor\nfrom executor.mcp import guard\n"
        f"guard(app := Executor(), {list(map(str, command(tmp_path)))})\n"
    )
    async with over_stdio(env, "front:app", tmp_path) as client:
        assert not any(tool.annotations.read_only_hint for tool in (await client.list_tools()).tools)
        for _ in range(2):
            died = await client.call_tool("die", {"order": "A"})
            assert (died.is_error, died.structured_content["status"]) == (True, "unknown")
        assert (await client.call_tool("pay", {"order": "B"})).structured_content["order"] == "B"
    assert lines(effects) == ["A", "B"]
    wait_until(lambda: not any(map(is_alive, lines(tmp_path / "pids"))), 5)


def test_a_forked_child_has_its_own_server_and_none_outlives_the_program(env, tmp_path, effects):
    script = f"""
import os
from executor import Executor
from executor.mcp import guard
from executor.testing import propose
guard(app := Executor(), {list(map(str, command(tmp_path)))}, env=dict(STUBBORN="1"))
def pay(order):
    app.execute(propose(("pay", dict(order=order))), request_id=order, principal="bot")
pay("A")
if os.fork():
    os.wait()
    pay("C")
else:
    pay("B")
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | env, check=True, timeout=120)
    assert lines(effects) == list("ABC")
    assert [is_alive(pid) for pid in lines(tmp_path / "pids")] == [False] * 3


@pytest.mark.parametrize(
    ("texts", "structured", "expected"),
    [
        ([], None, None),
        (["done"], None, "done"),
        (["1.10"], None, "1.10"),
        (['{"a": 1}'], None, {"a": 1}),
        (['{"a": 1}'], {"a": 1}, {"a": 1}),
        (["5"], {"result": 5}, {"result": 5}),
        (["a", "b"], {"result": ["a", "b"]}, {"result": ["a", "b"]}),
        (["more"], {"a": 1}, {"content": [{"type": "text", "text": "more"}], "structuredContent": {"a": 1}}),
    ],
)
def test_a_reply_loses_nothing_and_says_nothing_twice(texts, structured, expected):
    content = [TextContent(text=text) for text in texts]
    assert replies.value(CallToolResult(content=content, structured_content=structured)) == expected


def test_an_image_is_kept():
    reply = CallToolResult(content=[ImageContent(data="AAAA", mime_type="image/png")])
    assert replies.value(reply) == {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]}
