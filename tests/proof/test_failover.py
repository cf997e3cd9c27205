"""A commit that only the primary has is visible there, and a failover loses it. Nothing may rest on one."""

import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import psycopg
import pytest
import sqlalchemy as sa

from executor import Client, ToolContext
from executor.cli import checks
from executor.engine.runtime import faults
from executor.engine.runtime.outages import persist
from executor.errors import DatabaseUnavailable, NotFound
from executor.web import keys
from tests.conftest import running
from tests.proof import stage as roles
from tests.proof.stage import Stage, await_hold, hold, request
from tests.support.proposals import chat
from tests.support.servers import PgBouncer, Replicated, new_database, wait_until

# How long a wrong answer gets to show itself, after the waits were interrupted.
GRACE = 0.5


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    # The warning that a wait was cancelled is hidden from any client that does not ask for it.
    with Replicated(tmp_path_factory.mktemp("replicated"), {"client_min_messages": "error"}) as servers:
        yield servers


@pytest.fixture
def stage(request, servers, tmp_path):
    with ExitStack() as stack:
        url = stack.enter_context(new_database(servers.url))
        if getattr(request, "param", None) == "pgbouncer":
            url = stack.enter_context(running(PgBouncer, tmp_path / "pgbouncer", url)).url
        stage = stack.enter_context(Stage(tmp_path, url))
        stack.callback(servers.resume)  # or a test that failed would wait for good as it closes
        yield stage


def begin(work):
    """Run it on a thread, again and again while the database is away, as a caller should."""
    future = Future()

    def run():
        try:
            future.set_result(persist(work))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def interrupt(servers, how, waiting=1):
    wait_until(lambda: len(servers.waiting()) >= waiting, what="commits to wait for the standby")
    time.sleep(0.15)  # the first to wait may have been a message for the broker
    servers.interrupt(how)
    time.sleep(GRACE)


def execute(app, *arguments):
    return app.execute(**request(*arguments), timeout=60).outcomes[0]


def connected(app):
    """With its connection open and the policy read, so that its next statement is the one under test."""
    app.policy.rules()
    return app


class Gates:
    """Holds threads at named places, so that the standby can be stalled just before their next commit."""

    def __init__(self):
        self.held = []
        self._open = threading.Event()

    def hold(self):
        self.held.append(None)
        self._open.wait(60)

    def open(self):
        self._open.set()


@pytest.mark.parametrize("how", ["terminate", "restart", "cancel"])
def test_a_refund_is_paid_once_across_a_failover(servers, stage, how):
    gate = stage.directory / "gate"
    stage.client.submit(**request("refund"))
    paying = stage.spawn(roles.execute, request("refund"), at="authorized", then=partial(hold, gate))
    await_hold(gate)
    servers.stall()
    gate.touch()
    interrupt(servers, how)

    paying.kill()  # with the primary, or its late result would make up for the lost claim
    servers.fail_over()

    assert stage.story(execute(stage.app(), "refund")) == ("succeeded", 1, 1)


@pytest.mark.parametrize(
    ("stage", "how"),
    [
        ("direct", "terminate"),
        ("direct", "crash"),
        ("direct", "cancel"),
        ("pgbouncer", "terminate"),
        ("pgbouncer", "cancel"),
    ],
    indirect=["stage"],
)
def test_no_kind_of_commit_counts_until_the_standby_has_it(servers, stage, monkeypatch, how):
    client, gates = stage.client, Gates()
    client.policy.add(principal="*", tool="charge", decision="approve")
    spare = client.policy.add(principal="nobody", tool="*", decision="allow")
    asked = execute(stage.app(), "charge", 1).reference
    key, secret = keys.create(client, principal="bot", role="caller", actor="ops")
    # A call that was submitted first is claimed apart from its admission.
    [alone], [gated], [result], [written] = (
        client.submit(**request(tool, job)).references
        for tool, job in [("send", 2), ("refund", 3), ("send", 4), ("book", 5)]
    )
    client.policy.add(principal="*", tool="refund", decision="allow", limit=5, per="1h")
    places = {("authorized", alone), ("authorized", gated), ("returned", result), ("written", written)}
    monkeypatch.setattr(faults, "hook", lambda *place: place in places and gates.hold())

    def held(work):
        app = connected(stage.app())
        return begin(lambda: gates.hold() or work(app))

    def executing(*arguments):
        app = connected(stage.app())
        return begin(lambda: execute(app, *arguments))

    acts = {
        "a claim alone": executing("send", 2),
        "a gated claim": executing("refund", 3),
        "a result": executing("send", 4),
        "a tool's transaction": executing("book", 5),
        "a claim with its admission": held(lambda app: execute(app, "send", 6)),
        "an acceptance": held(lambda app: app.submit(**request("send", 7))),
        "a decision": held(lambda app: app.deny(asked, actor="ops", reason="No")),
        "a revocation": held(lambda app: keys.revoke(app, key.id, actor="ops")),
    }
    remover = connected(stage.app())
    wait_until(lambda: len(gates.held) == len(acts), what="every act to reach its commit")
    servers.stall()
    gates.open()
    wait_until(lambda: len(servers.waiting()) >= len(acts), what="every commit to wait")
    # After the claims, which a change of policy would send back to be decided again.
    acts["a change of policy"] = begin(lambda: remover.policy.replace(set(remover.policy.rules()) - {spare}))
    interrupt(servers, how, waiting=len(acts))

    assert [name for name, act in acts.items() if act.done()] == []
    assert [stage.far.ask("count", job) for job in (2, 3, 6)] == [0, 0, 0]

    servers.fail_over()
    answers = {name: act.result(60) for name, act in acts.items()}

    for name in ("a claim alone", "a gated claim", "a result", "a claim with its admission"):
        assert stage.story(answers[name]) == ("succeeded", 1, 1), name
    assert stage.story(answers["a tool's transaction"]) == ("succeeded", 1, 2)
    assert client.outcome(answers["an acceptance"].references[0]).status == "pending"
    assert client.outcome(asked).status == "denied"
    assert keys.authenticate(client, secret) is None
    assert spare not in client.policy.rules()


@contextmanager
def committed_on_the_primary_alone(servers, stage, statement):
    """As by a process whose wait was cancelled, and which then died: no other connection is told of it."""
    with closing(psycopg.connect(stage.settings["database_url"], autocommit=True)) as connection:
        servers.stall()
        writing = begin(lambda: connection.execute(statement))
        wait_until(servers.waiting)
        connection.cancel_safe()
        writing.result(10)
        yield


@pytest.mark.parametrize("stage", ["direct", "pgbouncer"], indirect=True)
def test_another_process_shows_nothing_that_a_failover_would_lose(servers, stage):
    turn = connected(stage.app()).submit(**request("send"))
    [reference] = turn.references
    reads = {
        "a replayed submit": lambda app: app.submit(**request("send")).outcomes[0],
        "a replayed execute": lambda app: app.execute(**request("send"), timeout=0).outcomes[0],
        "a waiter": lambda _: turn.wait(2).outcomes[0],
        "a look-up": lambda app: app.outcome(reference),
        "a search": lambda app: next(iter(app.outcomes(request_id="request-1"))),
    }
    apps = {name: connected(stage.app()) for name in reads}
    lost = """WITH gone AS (DELETE FROM executor.jobs)
              UPDATE executor.calls SET status = 'succeeded', answer = '"lost"', finished_at = now()"""

    with committed_on_the_primary_alone(servers, stage, lost):
        reading = {name: begin(lambda name=name: reads[name](apps[name])) for name in reads}
        time.sleep(GRACE)
        servers.interrupt("cancel")
        time.sleep(GRACE)
    servers.fail_over()

    assert [name for name, read in reading.items() if read.result(30).result == "lost"] == []


def test_a_submit_that_raised_is_not_accepted_by_repeating_it(servers, stage, monkeypatch):
    monkeypatch.setattr("executor.ledger.connection.database._RETRY_SECONDS", -1)
    client = connected(stage.app())
    client.submit(**request("send", 2))
    servers.stall()
    threading.Thread(target=interrupt, args=(servers, "cancel")).start()
    with pytest.raises(DatabaseUnavailable, match="synchronous standby"):
        client.submit(**request("send"))

    repeating = begin(lambda: client.submit(**request("send")))
    time.sleep(GRACE)
    servers.fail_over()

    assert stage.client.outcome(repeating.result(30).references[0]).status == "pending"


def test_a_standby_that_is_named_later_is_noticed(servers, stage):
    def name(standbys):
        servers.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{standbys}'")
        servers.sql("SELECT pg_reload_conf()")
        time.sleep(1.1)

    [reference] = stage.client.submit(**request("send")).references
    try:
        name("")
        app = connected(stage.app())
        before = servers.sql("SELECT pg_current_snapshot()::text")
        app.outcome(reference), list(app.outcomes())
        assert servers.sql("SELECT pg_current_snapshot()::text") == before  # with no standby, reads write nothing
    finally:
        name("*")

    with committed_on_the_primary_alone(
        servers, stage, "WITH gone AS (DELETE FROM executor.jobs) DELETE FROM executor.calls"
    ):
        reading = begin(lambda: app.outcome(reference))
        time.sleep(GRACE)
        assert not reading.done()
    servers.resume()

    with pytest.raises(NotFound):
        reading.result(30)


def test_a_transactional_tool_cannot_excuse_its_commit_from_the_wait(servers, stage):
    app = stage.app()

    @app.tool(effect="transactional")
    def hasty(ctx: ToolContext):
        ctx.db.execute(sa.text("SET LOCAL synchronous_commit = off; SET LOCAL client_min_messages = error"))
        servers.stall()

    booking = begin(lambda: app.execute(chat(("hasty", {})), request_id="r", principal="bot").outcomes[0])
    interrupt(servers, "cancel")
    assert not booking.done()
    servers.resume()

    assert (booking.result(30).status, booking.result().attempts) == ("succeeded", 1)


def test_a_statement_timeout_does_not_let_a_tool_start(servers, stage):
    url = stage.settings["database_url"] + "?options=-cstatement_timeout%3D300"
    app = connected(stage.app(database_url=url))
    servers.stall()
    paying = begin(lambda: execute(app, "send"))
    wait_until(servers.waiting)
    time.sleep(0.3 + GRACE)
    assert stage.far.ask("count", 1) == 0
    servers.resume()

    assert stage.story(paying.result(30)) == ("succeeded", 1, 1)


def test_a_tool_does_not_start_on_a_lease_that_ran_out_during_the_wait(servers, stage):
    app = connected(stage.app(lease_seconds=1))
    servers.stall()
    paying = begin(lambda: execute(app, "send"))
    interrupt(servers, "terminate")
    time.sleep(1)
    servers.resume()

    outcome = paying.result(30)
    assert stage.story(outcome) == ("succeeded", 1, 1)
    kinds = [event.kind for event in stage.client.audit(outcome.reference)]
    assert kinds == ["accepted", "started", "released", "started", "succeeded"]


def test_a_tool_does_not_start_on_a_renewal_that_only_the_primary_has(servers, stage, monkeypatch):
    gates, app = Gates(), connected(stage.app(lease_seconds=1))
    monkeypatch.setattr(faults, "hook", lambda point, _: point == "claimed" and gates.hold())
    paying = begin(lambda: execute(app, "send"))
    wait_until(lambda: gates.held)
    servers.stall()
    give_up_at = time.monotonic() + 1.3
    while time.monotonic() < give_up_at:
        servers.interrupt("cancel")
        time.sleep(0.05)

    gates.open()
    time.sleep(GRACE)
    assert stage.far.ask("count", 1) == 0
    servers.resume()

    assert stage.story(paying.result(30)) == ("succeeded", 1, 1)


def test_a_migration_that_only_the_primary_has_is_not_reported_done(servers):
    with new_database(servers.url) as url, Client(database_url=url) as client:
        servers.stall()
        try:
            threading.Thread(target=interrupt, args=(servers, "cancel")).start()
            with pytest.raises(DatabaseUnavailable, match="synchronous standby"):
                client.migrate()
        finally:
            servers.resume()
        client.migrate()


def test_doctor_names_a_standby_that_does_not_answer(servers, stage, monkeypatch):
    def findings():
        return {finding.name: finding for finding in checks.examine(None, require_worker=False)}

    monkeypatch.chdir(stage.directory)
    monkeypatch.setattr(checks, "_STANDBY_SECONDS", 1)
    monkeypatch.setenv("EXECUTOR_DATABASE_URL", stage.settings["database_url"])
    assert "and a synchronous standby" in findings()["database"].message
    servers.stall()

    found = findings()

    assert found["database"].state == "failed"
    assert "synchronous standby" in found["database"].message
    assert found["policy"].state == "skipped"


def test_a_removal_that_was_sent_again_still_names_its_rule(servers, stage):
    rule = stage.client.policy.add(principal="nobody", tool="*", decision="allow")
    servers.stall()
    removing = begin(lambda: stage.client.policy.remove(rule.id))
    interrupt(servers, "cancel")
    servers.resume()

    assert removing.result(30) == rule
