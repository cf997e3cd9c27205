import socket
import threading
from functools import partial

import pytest

from executor import Client
from executor.errors import ConfigurationError
from executor.web import worker_port
from executor.web.serving import serve
from tests.web.service import problem, serving, submit


@pytest.mark.parametrize("start", [serve, partial(worker_port.serve, ready=threading.Event())])
def test_a_port_that_cannot_be_had_is_a_clear_error(app, start):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigurationError, match="is in use"):
        start(app, host="127.0.0.1", port=taken.getsockname()[1])
    with pytest.raises(ConfigurationError, match="not a port"):
        start(app, host="127.0.0.1", port=70000)


def test_without_its_ledger_a_server_is_alive_but_not_ready(make_app, tmp_path, capsys):
    away = f"postgresql://someone:hunter2@/ledger?host={tmp_path}"
    with serving(make_app(Client, database_url=away)) as service:
        anyone = service.client(None)
        anyone.headers["authorization"] = "Bearer exk_" + "0" * 64
        assert anyone.get("/healthz").status_code == 200
        assert "executor_ledger_up 0" in anyone.get("/metrics").text
        for reply in (anyone.get("/readyz"), submit(anyone), anyone.get("/v1/calls"), anyone.post("/mcp", json={})):
            assert problem(reply) == (503, "database_unavailable")
            assert str(tmp_path) not in reply.text
    logged = capsys.readouterr().err
    assert str(tmp_path) in logged
    assert "hunter2" not in logged


def test_an_unexpected_error_reaches_neither_the_reply_nor_the_log(service, monkeypatch, capsys, caplog):
    async def broken(**given):
        raise ValueError(given["request_id"])

    monkeypatch.setattr(service.app, "asubmit", broken)
    caller = service.client()
    reply = submit(caller, request_id="SECRET")
    assert problem(reply) == (500, "internal_error")
    assert caller.get("/healthz").status_code == 200
    logged = capsys.readouterr().err + caplog.text
    assert "ValueError" in logged
    assert "SECRET" not in reply.text + logged


@pytest.mark.parametrize(
    "start",
    [b"GET /", b"GET / HTTP/1.1\r\nX: ", b"POST /v1/turns HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: "],
    ids=["path", "header", "trailer"],
)
def test_an_endless_head_is_cut_off(service, start):
    with socket.create_connection(service.address, timeout=10) as connection, pytest.raises(ConnectionError):
        connection.sendall(start + b"x" * 50_000_000)
