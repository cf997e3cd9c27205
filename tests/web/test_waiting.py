import asyncio
import json
import socket
import threading

import psycopg

from executor.web import keys
from executor.web.serving import _allow_many_connections
from tests.support.proposals import chat
from tests.support.servers import wait_until
from tests.web.service import outcome, submit

HOLD = ("hold", {})


def send(service, secret, *calls, request_id="req-1"):
    body = json.dumps({"response": chat(*calls), "request_id": request_id, "wait": 100})
    head = f"POST /v1/turns HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {secret}\r\nConnection: close\r\n"
    connection = socket.create_connection(service.address, timeout=60)
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    return connection


def receive(connection):
    with connection, connection.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)


def waiting(service):
    return len(service.server.config.app.state.waits._tasks)


def test_a_thousand_requests_wait_without_a_thread_or_connection_each(service, app, start_worker, database_url):
    _allow_many_connections()
    effects = []

    @app.tool(effect="external")
    async def note(number: int) -> int:
        await asyncio.sleep(0)
        effects.append(number)
        return number

    secret, threads = service.secret(), threading.active_count()
    connections = [send(service, secret, ("note", {"number": n}), request_id=str(n)) for n in range(1000)]
    wait_until(lambda: waiting(service) == 1000, 90)
    assert threading.active_count() - threads < 40
    with psycopg.connect(database_url) as admin:
        [(sessions,)] = admin.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
    assert sessions < 15
    assert service.client("viewer").get("/v1/calls").status_code == 200
    start_worker(app)
    answers = [(status, body["outcomes"][0]["result"]) for status, body in map(receive, connections)]
    assert answers == [(200, number) for number in range(1000)]
    assert sorted(effects) == list(range(1000))


def test_hanging_up_ends_the_wait_and_not_the_call(service, shop):
    with send(service, service.secret(), HOLD):
        wait_until(lambda: waiting(service) == 1)
    wait_until(lambda: waiting(service) == 0, 5)
    shop.release.set()
    again = outcome(submit(service.client(), HOLD))
    assert (again["status"], again["replayed"], shop.effects) == ("succeeded", True, ["held"])


def test_a_stopping_server_answers_those_who_wait(service, shop):
    connection = send(service, service.secret(), HOLD)
    wait_until(lambda: waiting(service) == 1)
    service.server.should_exit = True
    status, body = receive(connection)
    assert status == 202
    assert "Do not call again" in body["results"][0]["content"]


def test_a_key_that_was_revoked_during_a_wait_gets_no_result(service, shop):
    key, secret = keys.create(service.app, principal="ann", role="caller", actor="admin")
    connection = send(service, secret, HOLD)
    wait_until(lambda: waiting(service) == 1)
    keys.revoke(service.app, key.id, actor="admin")
    threading.Timer(0.1, shop.release.set).start()
    assert receive(connection)[0] == 401
