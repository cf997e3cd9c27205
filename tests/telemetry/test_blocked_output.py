"""Real processes whose output is a pipe that nobody reads."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime

import httpx2
import pytest
import structlog
from prometheus_client import REGISTRY

from executor import Client
from executor.telemetry.logs import log
from tests.support.proposals import chat
from tests.support.servers import free_port, wait_until

PROCESSORS = """[
    structlog.contextvars.merge_contextvars, structlog.processors.TimeStamper(fmt="iso"),
    structlog.processors.JSONRenderer()]"""
SET_UPS = {
    "ours": "",
    "structlog": f"import structlog; structlog.configure({PROCESSORS})",
    "stdlib": f"""import logging, structlog; logging.basicConfig(level="INFO", format="%(message)s")
structlog.configure({PROCESSORS}, logger_factory=structlog.stdlib.LoggerFactory())""",
}
GEVENT = "from gevent import monkey; monkey.patch_all()"
every_set_up = pytest.mark.parametrize("set_up", SET_UPS.values(), ids=SET_UPS)

SHOP = """
import logging, threading
from executor import Executor
app = Executor()

@app.tool(effect="external")
def refund(order: int) -> int:
    logging.getLogger("celery.worker").warning("a library has something to say")
    threading.Thread(target=print, args=["stuck"], kwargs={"flush": True}, daemon=True).start()
    return order
"""


@pytest.fixture(autouse=True)
def _buffered(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@contextmanager
def with_full_pipe(*arguments, blocking=True, **options):
    """A Python process, and the far end of its standard output and error."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writing, b"\n" * 4096)
    os.set_blocking(writing, blocking)
    options["env"] = os.environ | options.get("env", {})
    with (
        open(reading) as pipe,
        subprocess.Popen([sys.executable, *arguments], stdout=writing, stderr=writing, **options) as process,
    ):
        os.close(writing)
        try:
            yield process, pipe
        finally:
            process.kill()


def script(set_up, body):
    return f"{set_up}\nimport os, sys, time, structlog\nfrom executor.telemetry.logs import log\n{body}"


def lines(text):
    return [json.loads(line) for line in text.splitlines() if line]


def output_of(set_up, body):
    ran = subprocess.run([sys.executable, "-c", script(set_up, body)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return lines(ran.stdout)


@every_set_up
def test_a_worker_records_results_and_ends_on_sigterm(set_up, app, database_url, tmp_path):
    (tmp_path / "shop.py").write_text(set_up + SHOP)
    command, settings = ("-m", "executor", "worker", "--app", "shop:app"), {"EXECUTOR_DATABASE_URL": database_url}
    with (
        with_full_pipe(*command, cwd=tmp_path, env=settings) as (worker, _),
        Client(database_url=database_url) as client,
    ):
        for order in range(10):
            turn = client.submit(chat(("refund", {"order": order})), request_id=str(order), principal="bot")
            assert [outcome.status for outcome in turn.wait(timeout=20).outcomes] == ["succeeded"]
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(15) == 0


def test_a_server_answers_after_uvicorn_has_logged(database_url, tmp_path):
    port = free_port()

    def is_ready():
        with suppress(httpx2.ConnectError):
            return httpx2.get(f"http://127.0.0.1:{port}/readyz", timeout=10).is_success

    command = ("-m", "executor", "serve", "--port", str(port))
    with with_full_pipe(*command, cwd=tmp_path, env={"EXECUTOR_DATABASE_URL": database_url}) as (server, _):
        wait_until(is_ready)
        with socket.create_connection(("127.0.0.1", port), timeout=10) as client:
            client.sendall(b"not HTTP\r\n\r\n")
            assert b"400" in client.recv(100)
        assert is_ready()
        server.send_signal(signal.SIGTERM)
        assert server.wait(15) == 0


@pytest.mark.parametrize("set_up", [*SET_UPS.values(), GEVENT], ids=[*SET_UPS, "gevent"])
def test_a_program_of_the_users_own_ends_too(set_up):
    with with_full_pipe("-c", script(set_up, "log().error('stuck'); sys.exit(7)")) as (process, _):
        assert process.wait(15) == 7


@pytest.mark.parametrize(
    ("set_up", "blocking"),
    [*((one, True) for one in SET_UPS.values()), ("", False), (GEVENT, True)],
    ids=[*SET_UPS, "non-blocking", "gevent"],
)
def test_lines_wait_with_their_time_and_context_and_the_rest_are_counted(set_up, blocking, tmp_path):
    body = """
from prometheus_client import REGISTRY
for n in range(50_000):
    structlog.contextvars.bind_contextvars(bound=n)
    log().error("line", n=n)
with open("partial", "w") as file:
    file.write(str(REGISTRY.get_sample_value("executor_dropped_log_lines_total")))
os.rename("partial", "dropped")
"""
    with with_full_pipe("-c", script(set_up, body), blocking=blocking, cwd=tmp_path) as (process, pipe):
        wait_until((tmp_path / "dropped").exists)
        read_at = time.time()
        logged = lines(pipe.read())
        assert process.wait() == 0
    kept = [line for line in logged if line["event"] == "line"]
    assert [(line["n"], line["bound"]) for line in kept] == [(n, n) for n in range(len(kept))]
    assert datetime.fromisoformat(kept[-1]["timestamp"]).timestamp() < read_at
    reported = sum(line["lines"] for line in logged if line["event"] == "log_lines_dropped")
    assert 0 < reported == float((tmp_path / "dropped").read_text()) == 50_000 - len(kept)


@every_set_up
def test_no_line_is_lost_repeated_or_reordered_across_a_fork_and_an_exit(set_up):
    body = """
import warnings; warnings.simplefilter("ignore")
def burst(name):
    for n in range(3000):
        log().error(name, n=n)
burst("before")
child = os.fork()
burst("parent" if child else "child")
"""
    logged = output_of(set_up, body)
    for name in ("before", "parent", "child"):
        assert [line["n"] for line in logged if line["event"] == name] == list(range(3000))


@every_set_up
def test_the_last_line_before_a_kill_is_out(set_up):
    assert [line["event"] for line in output_of(set_up, "log().error('last'); os.kill(os.getpid(), 9)")] == ["last"]


def test_a_slow_output_does_not_set_the_pace():
    body = """
import logging
logging.root.handlers[0].emit = lambda record: time.sleep(0.05)
began = time.monotonic()
for n in range(100):
    log().error("line")
print(time.monotonic() - began, flush=True)
os._exit(0)
"""
    assert output_of(SET_UPS["stdlib"], body)[0] < 2


def test_a_processor_that_raises_costs_only_its_line():
    structlog.configure([lambda *_: 1 / 0])
    before = REGISTRY.get_sample_value("executor_dropped_log_lines_total")
    log().error("line")
    assert REGISTRY.get_sample_value("executor_dropped_log_lines_total") == before + 1


def test_a_handler_sees_the_callers_line_thread_and_context(caplog):
    variable, seen = ContextVar("variable"), []
    variable.set("the caller's")
    structlog.configure([structlog.processors.JSONRenderer()], logger_factory=structlog.stdlib.LoggerFactory())
    caplog.handler.addFilter(spy := lambda record: seen.append(variable.get()) or True)
    log().error("line")
    wait_until(lambda: caplog.records)
    caplog.handler.removeFilter(spy)
    [record] = caplog.records
    assert (record.pathname, record.threadName, record.levelno) == (__file__, "MainThread", logging.ERROR)
    assert seen == ["the caller's"]
