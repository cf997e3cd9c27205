import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx2
import pytest

from executor.telemetry import spans
from executor.web import keys
from tests.support.docs import ROOT, blocks
from tests.support.proposals import chat
from tests.support.servers import free_port, wait_until

APP = "tests.telemetry.traced:app"
RESPONSE = chat(*((name, {"note": "PAYLOAD"}) for name in ("blocking", "suspending", "broken")))
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def python(app, database_url, tmp_path):
    @contextmanager
    def start(*arguments):
        environment = os.environ | {"EXECUTOR_DATABASE_URL": database_url, "PYTHONPATH": str(ROOT)}
        command = [sys.executable, *arguments]
        with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


def exported(folder):
    text = "".join(path.read_text() for path in folder.glob("spans-*.jsonl"))
    assert "PAYLOAD" not in text
    return list(map(json.loads, text.splitlines()))


def family(found):
    """Each span's name and its parent's."""
    names = {span["context"]["span_id"]: span["name"] for span in found}
    return sorted((span["name"], names.get(span["parent_id"], span["parent_id"] or "")) for span in found)


def under(root):
    attempts = [(f"execute_tool {tool}", root) for tool in ("blocking", "broken", "broken", "suspending")]
    return attempts + [(f"inside {tool}", f"execute_tool {tool}") for tool in ("blocking", "suspending")]


def test_a_trace_runs_from_an_http_caller_through_a_worker_into_the_tool(python, app, tmp_path):
    port, secret = str(free_port()), keys.create(app, principal="bot", role="caller", actor="admin")[1]
    headers = {"authorization": f"Bearer {secret}", "traceparent": f"00-{TRACE}-{PARENT}-01"}
    body = {"response": RESPONSE, "request_id": "r", "wait": 60, "context": {"a": "PAYLOAD"}}
    with (
        python("-m", "executor", "worker", "--app", APP),
        python("-m", "executor", "serve", "--app", APP, "--port", port),
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=90, trust_env=False) as caller,
    ):

        def answers():
            with suppress(httpx2.TransportError):
                return caller.get("/v1/calls?label=a=PAYLOAD")

        wait_until(answers, 90)
        outcomes = caller.post("/v1/turns", json=body).json()["outcomes"]
    assert [outcome["status"] for outcome in outcomes] == ["succeeded", "succeeded", "failed"]
    found = exported(tmp_path)
    assert family(found) == sorted([("executor submit", f"0x{PARENT}"), *under("executor submit")])
    assert {span["context"]["trace_id"] for span in found} == {f"0x{TRACE}"}
    assert next(span for span in found if span["name"] == "execute_tool blocking")["attributes"] == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "blocking",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "call_0",
        "executor.reference": outcomes[0]["reference"],
        "executor.attempt": 1,
    }
    failures = [span["attributes"] for span in found if span["status"]["status_code"] == "ERROR"]
    assert [(one["executor.attempt"], one["error.type"]) for one in failures] == [(1, "ValueError"), (2, "ValueError")]


def test_execute_joins_the_callers_span_and_a_replay_runs_no_tool(python, tmp_path):
    script = f"""
from tests.telemetry.traced import app, tracer
with tracer.start_as_current_span("request"):
    for _ in range(2):
        app.execute({RESPONSE!r}, request_id="r", principal="bot")"""
    with python("-c", script) as process:
        assert process.wait(90) == 0
    expected = [("request", ""), *[("executor execute", "request")] * 2, *under("executor execute")]
    assert family(exported(tmp_path)) == sorted(expected)


def test_a_tool_that_never_returns_has_a_span_with_an_error(python, tmp_path):
    script = f"""
import os, threading
from tests.telemetry.traced import app
app.tool(effect="external", name="stuck", timeout=0.2)(lambda: threading.Event().wait())
app.execute({chat(("stuck", {}))!r}, request_id="r", principal="bot")
os._exit(0)"""
    with python("-c", script) as process:
        assert process.wait(90) == 0
    [span] = [span for span in exported(tmp_path) if span["name"] == "execute_tool stuck"]
    assert (span["status"]["status_code"], span["attributes"]["error.type"]) == ("ERROR", "timeout")


def test_the_manuals_set_up_exports_spans(python):
    [set_up] = blocks("docs/monitoring.md", "python")
    submit = f"import executor; executor.Client().submit({RESPONSE!r}, request_id='r', principal='bot')"
    with python("-c", set_up + submit) as process:
        assert json.loads(process.communicate(timeout=90)[0])["name"] == "executor submit"


def test_with_no_sdk_there_is_no_span_and_no_trace_to_store():
    with spans.accepting("submit") as trace:
        assert (trace, spans.attempt(None, "tool", "call", "op", 1)) == (None, None)
