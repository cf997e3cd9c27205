"""Servers that are read-only for a while, full, or set up unusually."""

import threading
import time
from contextlib import ExitStack, suppress

import psycopg
import pytest
from sqlalchemy import text

from executor import Client, Executor, ToolContext
from executor.embedded import Cluster
from executor.errors import ConfigurationError
from tests.conftest import running
from tests.support.proposals import chat
from tests.support.servers import PgBouncer, wait_until

WHO = {"request_id": "r", "principal": "bot"}


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


def calls(tool, numbers):
    return [{"response": chat((tool, {"order": n})), "request_id": f"{tool} {n}", "principal": "bot"} for n in numbers]


@pytest.fixture
def own_server(tmp_path):
    with ExitStack() as stack:

        def start(**settings):
            cluster = Cluster(tmp_path / "server", settings)
            stack.callback(cluster.crash)
            return cluster, cluster.start()

        yield start


def shop(url, **settings):
    app = Executor(database_url=url, broker_url="", **settings)
    app.migrate()
    app.policy.add(principal="*", tool="*", decision="allow")
    return app


@pytest.mark.parametrize("pooled", [False, True])
def test_results_outlast_a_read_only_spell(own_server, start_worker, tmp_path_factory, pooled):
    cluster, url = own_server()
    with ExitStack() as stack:
        through = stack.enter_context(running(PgBouncer, tmp_path_factory.mktemp("pool"), url)).url if pooled else url
        app, paid, read_only = shop(through, lease_seconds=30), [], threading.Event()

        @app.tool(effect="external")
        def pay(order: int):
            paid.append(order)
            return read_only.wait(60)

        worker = start_worker(app)
        turns = app.submit_many(calls("pay", range(5)))
        wait_until(lambda: len(paid) == 5)
        cluster.stop()
        (cluster.directory / "postgres/data/standby.signal").touch()
        cluster.start()
        read_only.set()
        time.sleep(4)  # longer than one statement is sent again
        sql(url, "SELECT pg_promote()")

        turns += app.submit_many(calls("pay", [5]))
        assert [turn.wait(20).outcomes[0].status for turn in turns] == ["succeeded"] * 6
        assert sorted(paid) == list(range(6))
        assert not app.pauses()
        worker.stop()
        wait_until(lambda: app._engine is None)


def test_a_full_connection_table_spends_no_attempt_and_stops_no_other_call(own_server):
    _, url = own_server(max_connections=15)
    with shop(url, max_attempts=1) as app, ExitStack() as outsiders:

        @app.tool(effect="transactional")
        def book(ctx: ToolContext, order: int):
            return ctx.db.scalar(text("SELECT 1"))

        @app.tool(effect="external")
        def pay(order: int): ...

        app.execute(**calls("pay", [0])[0])
        for _ in range(2):  # the backends of closed connections take a moment to end
            time.sleep(0.3)
            with suppress(psycopg.OperationalError):
                while True:
                    outsiders.enter_context(psycopg.connect(url))

        waiting = [app.execute(**one, timeout=0) for one in calls("book", range(3))]
        assert [app.execute(**one).outcomes[0].status for one in calls("pay", range(1, 4))] == ["succeeded"] * 3
        assert not waiting[0].wait(2).settled
        outsiders.close()

        outcomes = [turn.wait(20).outcomes[0] for turn in waiting]
        assert [(one.status, one.attempts) for one in outcomes] == [("succeeded", 1)] * 3


def test_a_server_without_fsync_needs_the_setting_that_its_refusal_names(own_server):
    _, url = own_server(fsync="off")
    with pytest.raises(ConfigurationError, match="EXECUTOR_DURABLE_WITHOUT_FSYNC=true"):
        shop(url)
    with shop(url, durable_without_fsync=True) as app:
        app.tool(effect="read", name="look")(lambda: 1)
        assert app.execute(chat(("look", {})), **WHO).outcomes[0].result == 1


@pytest.fixture(params=["direct", "pgbouncer"])
def route(request, empty_database_url):
    [(name,)] = sql(empty_database_url, "SELECT current_database()")
    sql(empty_database_url, f"ALTER DATABASE {name} SET DateStyle = 'SQL, DMY'")
    sql(empty_database_url, f"ALTER DATABASE {name} SET IntervalStyle = sql_standard")
    return request.getfixturevalue("pgbouncer_url") if request.param == "pgbouncer" else empty_database_url


def test_any_date_style_works_and_a_tool_keeps_its_own(route):
    with shop(route) as app:

        @app.tool(effect="transactional")
        def day(ctx: ToolContext):
            return ctx.db.scalar(text("SELECT '2030-02-01'::date::text"))

        [outcome] = app.execute(chat(("day", {})), **WHO).outcomes
        assert outcome.result == "01/02/2030"
        assert [one.created_at for one in app.outcomes(since=outcome.created_at)] == [outcome.created_at]
        assert len(app.audit(outcome.reference)) == 3


def session(connection):
    return connection.execute(
        """SELECT current_setting('search_path'), current_user, coalesce(current_setting('shop.tenant', true), ''),
               to_regclass('scratch'), (SELECT count(*) FROM pg_cursors), current_setting('TimeZone'),
               (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""
    ).fetchone()


LITTER = """
    SET search_path = tenant_a; SET shop.tenant = 'a'; CREATE TEMP TABLE scratch (); SET TimeZone = 'Asia/Tokyo';
    DECLARE held CURSOR WITH HOLD FOR SELECT 1; SELECT pg_advisory_lock(pg_backend_pid()); SET ROLE pg_monitor"""


@pytest.mark.parametrize("ending", ["returns", "raises", "commits", "breaks a constraint"])
def test_what_a_tool_leaves_on_its_session_reaches_no_other_call(route, ending):
    with shop(route, max_attempts=1) as app:

        @app.tool(effect="transactional")
        def litter(ctx: ToolContext):
            if ending == "breaks a constraint":
                ctx.db.exec_driver_sql("CREATE TABLE t (n int UNIQUE INITIALLY DEFERRED)")
                ctx.db.exec_driver_sql("INSERT INTO t VALUES (1), (1)")
            ctx.db.exec_driver_sql(f"ROLLBACK; BEGIN READ WRITE; {LITTER}; COMMIT" if ending == "commits" else LITTER)
            if ending == "raises":
                raise ValueError

        @app.tool(effect="transactional", repeatable=True)
        def look(ctx: ToolContext):
            return session(ctx.db.connection.driver_connection)

        def looks(name):
            turn = app.execute(chat(*[("look", {})] * 8), request_id=name, principal="bot")
            return [outcome.result for outcome in turn.outcomes]

        before = looks("before")
        assert before[0][0] == '"$user", public'
        [outcome] = app.execute(chat(("litter", {})), **WHO).outcomes
        assert outcome.status == ("succeeded" if ending == "returns" else "failed")
        if ending != "commits":  # nor another user of the pooler
            with psycopg.connect(route, autocommit=True, prepare_threshold=None) as other:
                assert [list(session(other)) for _ in before] == before
        assert looks("after") == before


@pytest.mark.parametrize("sequence", ["events_id_seq", "calls_seq_seq"])
def test_sequences_that_are_behind_are_named_and_migrate_moves_them_on(app, make_app, database_url, sequence):
    app.tool(effect="external", name="pay", repeatable=True)(lambda: None)
    app.execute(chat(*[("pay", {})] * 3), **WHO)
    sql(database_url, f"ALTER SEQUENCE executor.{sequence} RESTART")

    with pytest.raises(ConfigurationError, match=r"logical replication.*executor migrate"):
        make_app(Client).submit(chat(("pay", {})), request_id="2", principal="bot")
    if sequence == "events_id_seq":  # as behind a pooler, whose clients stay connected through a switchover
        with pytest.raises(ConfigurationError, match="logical replication"):
            app.submit(chat(("pay", {})), request_id="2", principal="bot")
    app.migrate()

    assert app.execute(chat(("pay", {})), request_id="2", principal="bot").outcomes[0].status == "succeeded"
    assert [outcome.request_id for outcome in app.outcomes()] == ["r", "r", "r", "2"]


def test_a_tool_that_always_breaks_its_connection_comes_to_an_end(app):
    app.configure(retry_seconds=0.001)

    @app.tool(effect="transactional")
    def wreck(ctx: ToolContext):
        ctx.db.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))

    [outcome] = app.execute(chat(("wreck", {})), timeout=30, **WHO).outcomes
    assert (outcome.status, outcome.attempts) == ("failed", 3)


def test_a_tool_that_closes_its_connection_leaves_the_next_user_of_it_alone(app, database_url):
    sql(database_url, "CREATE TABLE bookings (n int)")
    closed, booked = threading.Event(), threading.Event()

    @app.tool(effect="transactional")
    def careless(ctx: ToolContext):
        ctx.db.close()
        closed.set()
        booked.wait(10)

    @app.tool(effect="transactional", attempts=1)
    def book(ctx: ToolContext):
        ctx.db.execute(text("INSERT INTO bookings VALUES (1)"))
        booked.set()
        wait_until(lambda: app.outcome(first.references[0]).status == "failed")

    first = app.execute(chat(("careless", {})), timeout=0, **WHO)
    assert closed.wait(10)
    assert app.execute(chat(("book", {})), request_id="2", principal="bot").outcomes[0].status == "succeeded"
    assert sql(database_url, "SELECT n FROM bookings") == [(1,)]
