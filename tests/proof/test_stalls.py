"""A connection goes silent, or an outside transaction locks a row. Only what that touches may wait."""

import asyncio
import threading
import time
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text

from executor import ToolContext
from executor.errors import DatabaseUnavailable
from executor.ledger.calls import scheduling
from tests.proof.expected import UNHARMED
from tests.proof.proxy import LossyProxy
from tests.proof.stage import TOOLS, request
from tests.proof.test_lost_replies import ADMISSION, CLAIM, RESULT, kinds
from tests.support.proposals import chat
from tests.support.servers import wait_until

LEASE = 6


@pytest.fixture(params=["direct", "pgbouncer"])
def route(request, empty_database_url):
    url = request.getfixturevalue("pgbouncer_url") if request.param == "pgbouncer" else empty_database_url
    with closing(LossyProxy(url)) as proxy:
        yield proxy


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("marker", [ADMISSION, CLAIM, RESULT], ids=["admission", "claim", "result"])
def test_a_result_lands_within_a_lease_of_a_silent_statement(route, stage, start_worker, marker, delivered):
    app = stage.app(database_url=route.url, lease_seconds=LEASE)
    start_worker(app)
    route.go_silent(marker, delivered=delivered)

    [outcome] = app.submit(**request("external")).wait(3 * LEASE).outcomes

    assert route.lost.is_set()
    assert stage.story(outcome) == UNHARMED["external"]
    assert "unknown" not in kinds(stage, outcome)


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("marker", [b"INSERT INTO executor.commit_guards", b"INSERT INTO bookings", RESULT, b"COMMIT"])
def test_a_silent_transaction_spends_no_attempt(proxy, stage, marker, delivered):
    app = stage.app(database_url=proxy.url, lease_seconds=3, max_attempts=1)
    app.execute(**request("transactional", job=2))
    proxy.go_silent(marker, delivered=delivered)

    [outcome] = app.execute(**request("transactional"), timeout=30).outcomes

    assert proxy.lost.is_set()
    assert (outcome.status, outcome.attempts, stage.effects()) == ("succeeded", 1, 1)
    assert not stage.sql("SELECT FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL")


def test_a_timeout_that_passes_before_the_transaction_opens_spends_no_attempt(proxy, stage):
    app = stage.app(database_url=proxy.url, lease_seconds=12, max_attempts=1, tool_timeout_seconds=1.5)
    proxy.go_silent(b"INSERT INTO executor.commit_guards", delivered=False)
    assert stage.story(app.execute(**request("transactional"), timeout=30).outcomes[0]) == ("succeeded", 1, 1)


def test_a_retry_that_meets_an_outage_does_not_count_as_a_crash(proxy, stage, start_worker):
    app = stage.app(database_url=proxy.url, lease_seconds=2)

    @app.tool(effect="idempotent", attempts=1)
    def pay(ctx: ToolContext):
        if ctx.attempt == 2:
            proxy.away = True
            threading.Timer(4, setattr, (proxy, "away", False)).start()
        if ctx.attempt <= 2:
            raise OSError

    [reference] = app.execute(chat(("pay", {})), request_id="r", principal="bot").references
    start_worker(app)
    stage.await_status(reference, "succeeded")


def test_a_slow_statement_of_a_tool_is_not_taken_for_silence(stage):
    app, runs = stage.app(lease_seconds=2), []

    @app.tool(effect="transactional")
    def slow(ctx: ToolContext):
        runs.append(ctx.db.execute(text("SELECT pg_sleep(2)")))

    assert app.execute(chat(("slow", {})), request_id="r", principal="bot").outcomes[0].status == "succeeded"
    assert len(runs) == 1


def test_a_worker_whose_connections_all_go_silent_goes_on_and_can_stop(route, stage, start_worker):
    app = stage.app(database_url=route.url, lease_seconds=LEASE)
    worker = start_worker(app)
    turns = [stage.client.submit(**request(effect, job)) for job, effect in enumerate(TOOLS)]
    assert all(turn.wait(30).settled for turn in turns)
    route.silence_all()

    turns = [stage.client.submit(**request(effect, job)) for job, effect in enumerate(TOOLS, 10)]

    assert [stage.story(turn.wait(30).outcomes[0])[:2] for turn in turns] == [one[:2] for one in UNHARMED.values()]
    route.silence_all()
    worker.stop()
    wait_until(lambda: app._engine is None, 30, "the worker to end")


def test_a_search_does_not_hang_on_a_silent_connection(proxy, stage):
    app = stage.app(database_url=proxy.url, lease_seconds=3)
    proxy.go_silent(b"FROM executor.calls", delivered=True)
    list(stage.client.outcomes())
    with pytest.raises(DatabaseUnavailable):
        list(app.outcomes())
    assert list(app.outcomes()) == []


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("marker", [ADMISSION, RESULT], ids=["admission", "result"])
def test_a_timeout_holds_on_a_silent_connection(proxy, stage, marker, awaited):
    app = stage.app(database_url=proxy.url, lease_seconds=60)  # so the statement's own deadline is ten seconds
    app.execute(**request("read", job=2))
    proxy.go_silent(marker, delivered=False)
    began = time.monotonic()

    try:
        keywords = request("external") | {"timeout": 2}
        turn = asyncio.run(app.aexecute(**keywords)) if awaited else app.execute(**keywords)
    except DatabaseUnavailable:
        assert marker == ADMISSION
    else:
        assert (marker, turn.outcomes[0].status) == (RESULT, "running")

    assert time.monotonic() - began < 8
    proxy.close()


@pytest.mark.parametrize("table", ["jobs", "calls"])
@pytest.mark.parametrize("capped", [False, True])
def test_only_the_call_whose_row_is_locked_waits(app, database_url, start_worker, table, capped):
    app.configure(lease_seconds=30)
    paid, locked = [], threading.Event()

    @app.tool(effect="external", max_concurrency=50 if capped else None)
    def pay(order: int):
        locked.wait(30)
        paid.append(order)

    def submit(orders):
        return app.submit_many(
            {"response": chat(("pay", {"order": n})), "request_id": str(n), "principal": "bot"} for n in orders
        )

    start_worker(app)
    first, *others = submit(range(10))
    wait_until(lambda: len(list(app.outcomes(status="running"))) == 10)
    with psycopg.connect(database_url) as outsider:
        outsider.execute(f"SELECT FROM executor.{table} WHERE ref = %s FOR UPDATE", first.references)
        locked.set()
        others += submit(range(10, 30))
        assert [turn.wait(10).outcomes[0].status for turn in others] == ["succeeded"] * 29
        assert first.wait(0).outcomes[0].status == "running"
    assert first.wait(10).outcomes[0].status == "succeeded"
    assert sorted(paid) == list(range(30))


def test_a_locked_row_keeps_no_other_call_from_expiring(app, database_url, start_worker):
    app.configure(start_within_seconds=0.2)
    app.tool(effect="external", name="pay", queue="unserved")(lambda: None)
    first, second = (app.submit(chat(("pay", {})), request_id=name, principal="bot") for name in "ab")
    with psycopg.connect(database_url) as outsider:
        outsider.execute("SELECT FROM executor.calls WHERE ref = %s FOR UPDATE", first.references)
        start_worker(app)
        assert second.wait(10).outcomes[0].error.code == "start_expired"
    assert first.wait(10).outcomes[0].error.code == "start_expired"


def test_a_worker_that_cannot_record_says_so_and_keeps_the_result(app, database_url, start_worker):
    started, refused = threading.Event(), threading.Event()
    app.tool(effect="external", name="pay")(lambda: started.set() or refused.wait(30))
    start_worker(app)
    turn = app.submit(chat(("pay", {})), request_id="r", principal="bot")
    assert started.wait(10) and app.engine.health.trouble() is None
    with psycopg.connect(database_url, autocommit=True) as admin:
        admin.execute(
            """CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE EXCEPTION ''no''; END';
               CREATE TRIGGER refuse BEFORE UPDATE ON executor.calls EXECUTE FUNCTION refuse()"""
        )
        refused.set()
        assert "unable to record a result" in wait_until(app.engine.health.trouble)
        admin.execute("DROP TRIGGER refuse ON executor.calls")
    assert turn.wait(10).outcomes[0].result is True
    wait_until(lambda: not app.engine.health.trouble())


def test_a_backend_that_got_half_of_a_pipeline_keeps_no_lock(proxy, stage, monkeypatch):
    app = stage.app(database_url=proxy.url, lease_seconds=3)
    app.execute(**request("external", job=2))
    execute, armed = psycopg.RawCursor.execute, [True]

    def in_two_packets(cursor, sql, parameters=None, **options):
        if not (RESULT.decode() in str(parameters) and armed and armed.pop()):
            return execute(cursor, sql, parameters, **options)
        with cursor.connection.pipeline():
            execute(cursor, sql, parameters, **options)
            cursor.fetchall()  # the server has run it, and holds its locks until the pipeline's end
            proxy.silence_all()
        raise AssertionError("the silence was not noticed")

    monkeypatch.setattr(psycopg.RawCursor, "execute", in_two_packets)
    assert stage.story(app.execute(**request("external"), timeout=20).outcomes[0]) == UNHARMED["external"]
    assert not armed


def test_a_wake_up_that_an_outage_lost_is_made_up_for(app, start_worker, monkeypatch):
    app.configure(lease_seconds=60)
    gate, wake, failures = threading.Event(), scheduling.wake, [DatabaseUnavailable("It is away.")]

    def wake_unless_away(*arguments):
        if failures:
            raise failures.pop()
        return wake(*arguments)

    app.tool(effect="external", name="first")(lambda: gate.wait(30))
    app.tool(effect="external", name="second")(lambda: None)
    start_worker(app)
    turn = app.submit(chat(("first", {}), ("second", {})), request_id="r", principal="bot")
    wait_until(lambda: app.engine.database.run("SELECT 1 FROM executor.jobs WHERE waiting_for IS NOT NULL"))
    monkeypatch.setattr(scheduling, "wake", wake_unless_away)
    gate.set()
    assert turn.wait(15).settled and not failures
