"""What each effect class does about an exception, a timeout and a late result."""

import asyncio
import threading
import time
from contextlib import suppress

import psycopg
import pytest
from sqlalchemy import text

from executor import ExecutorError, Retry, ToolContext, ToolError, Unknown
from tests.support.proposals import chat
from tests.support.servers import wait_until

WHO = {"request_id": "req-1", "principal": "bot"}


def run(app, name="act", **options):
    return app.execute(chat((name, {})), **WHO | options).outcomes[0]


def scripted(app, effect, *script, **options):
    """A tool whose attempts raise or return the script's items in turn. Returns the keys that it was given."""
    seen = []

    @app.tool(effect=effect, **options)
    def act(ctx: ToolContext):
        seen.append(ctx.idempotency_key)
        step = script[min(len(seen), len(script)) - 1]
        if isinstance(step, BaseException):
            raise step
        return step() if callable(step) else step

    return seen


def settles(app, reference, status):
    return wait_until(lambda: (found := app.outcome(reference)).status == status and found, 10, status)


@pytest.mark.parametrize(
    ("effect", "script", "status", "attempts"),
    [
        ("read", [OSError()], "failed", 3),
        ("read", [OSError(), Unknown("?"), 1], "succeeded", 3),
        ("transactional", [OSError()], "failed", 3),
        ("idempotent", [OSError(), 1], "succeeded", 2),
        ("idempotent", [OSError()], "unknown", 3),
        ("idempotent", [ToolError("no")], "failed", 1),
        ("idempotent", [OSError(), ToolError("no")], "unknown", 2),
        ("idempotent", [Unknown("?"), Retry()], "unknown", 3),
        ("idempotent", [Retry()], "failed", 3),
        ("external", [OSError(), 1], "unknown", 1),
        ("external", [SystemExit(), 1], "unknown", 1),
        ("external", [Unknown("?"), 1], "unknown", 1),
        ("external", [Retry(), 1], "succeeded", 2),
        ("external", [Retry(float("nan"))], "failed", 3),
    ],
)
def test_how_attempts_add_up(app, effect, script, status, attempts):
    seen = scripted(app, effect, *script)
    outcome = run(app)
    assert (outcome.status, outcome.attempts) == (status, attempts)
    assert run(app).status == status
    assert (len(seen), len(set(seen))) == (attempts, 1)


def test_of_an_exception_only_the_type_is_shown(app, capfd):
    scripted(app, "external", KeyError("planted"))
    assert run(app).error.message == "The tool raised KeyError."
    logged = capfd.readouterr().err
    assert "KeyError" in logged
    assert "planted" not in logged


def test_a_retry_waits_as_long_as_the_tool_asked(app):
    scripted(app, "external", Retry(after=0.4), 1)
    outcome = run(app)
    assert (outcome.finished_at - outcome.started_at).total_seconds() >= 0.4


def test_no_retry_once_the_other_side_has_forgotten_the_key(app):
    seen = scripted(app, "idempotent", lambda: time.sleep(0.3) or 1 / 0, 1, key_ttl=0.2)
    outcome = run(app)
    assert (outcome.status, outcome.error.code, len(seen)) == ("unknown", "key_expired", 1)


def test_a_lease_is_renewed_while_the_tool_runs(app, make_app, start_worker):
    holder, other = make_app(lease_seconds=1), make_app(lease_seconds=1)
    seen = scripted(holder, "read", lambda: time.sleep(2.5))
    scripted(other, "read", 1)
    start_worker(other)
    assert (run(holder).attempts, len(seen)) == (1, 1)


@pytest.mark.parametrize(("late", "status"), [(7, "succeeded"), (ToolError("no"), "failed")])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_an_overrun_frees_its_caller_and_its_late_word_is_kept(app, late, status, asynchronous):
    go = threading.Event()

    def blocking():
        go.wait(10)
        if isinstance(late, Exception):
            raise late
        return late

    async def awaiting():
        return await asyncio.to_thread(blocking)

    app.tool(effect="external", name="act", timeout=0.2)(awaiting if asynchronous else blocking)
    outcome = run(app)
    assert (outcome.status, outcome.error.code) == ("unknown", "timeout")
    go.set()
    assert settles(app, outcome.reference, status).result == (7 if status == "succeeded" else None)


def test_a_late_success_overrides_a_persons_failed_and_retakes_the_intent(app, capfd):
    go = threading.Event()
    seen = scripted(app, "external", go.wait, timeout=0.2)
    reference = run(app).reference
    app.resolve(reference, status="failed", actor="ops", reason="not in the dashboard")
    go.set()
    settles(app, reference, "succeeded")
    assert app.audit(reference)[-1].code == "overrode_failed"
    assert (run(app, turn=2).status, len(seen)) == ("duplicate", 1)
    wait_until(lambda: "late_success_overrode_failed" in capfd.readouterr().err, 5)


def test_stuck_tools_cannot_pile_up(app, make_app, capfd):
    small = make_app(concurrency=2, max_overruns=1)
    go = threading.Event()
    seen = scripted(small, "external", go.wait, timeout=0.1)
    statuses = [run(small, request_id=str(n), timeout=1).status for n in range(4)]
    assert (statuses, len(seen)) == (["unknown"] * 3 + ["pending"], 3)
    assert "stuck_tools_take_slots" in capfd.readouterr().err
    go.set()
    assert run(small, request_id="3").status == "succeeded"


@pytest.mark.parametrize(("found", "status"), [({"id": 1}, "succeeded"), (ToolError("never"), "failed")])
def test_a_reconciler_is_asked_until_it_knows(app, start_worker, found, status):
    asked = []

    @app.tool(effect="external")
    def pay(password: str):
        raise TimeoutError

    @pay.reconcile
    def check(password: str):
        asked.append(password)
        step = [None, OSError(), found][len(asked) - 1]
        if isinstance(step, Exception):
            raise step
        return step

    [outcome] = app.execute(chat(("pay", {"password": "p"})), **WHO).outcomes
    assert outcome.status == "unknown"
    start_worker(app)
    settles(app, outcome.reference, status)
    assert asked == ["p"] * 3


def test_a_repeat_of_execute_reconciles_with_no_worker(app):
    seen = scripted(app, "external", OSError())
    app.tools["act"].reconcile(lambda: "found")
    assert run(app).status == "unknown"
    time.sleep(0.6)
    assert (run(app).result, len(seen)) == ("found", 1)


def test_a_person_resolves_an_unknown_call_once(app):
    scripted(app, "external", OSError())
    reference = run(app).reference
    app.resolve(reference, status="succeeded", result={"id": 1, "secret": "x"}, actor="ops", reason="seen")
    assert run(app).result == {"id": 1, "secret": "[REDACTED]"}
    with pytest.raises(ExecutorError, match="is succeeded now"):
        app.resolve(reference, status="failed", actor="ops", reason="oops")


def test_cancelling_a_doubted_retry_is_unknown(app):
    scripted(app, "idempotent", OSError(), Retry(after=60))
    reference = run(app, timeout=0).reference
    wait_until(lambda: (found := run(app, timeout=0.1)).status == "pending" and found.attempts == 2, 10)
    assert app.cancel(reference, actor="ops", reason="stop").status == "unknown"


@pytest.fixture
def rows(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE credits (cents int)")
        yield lambda: [cents for (cents,) in connection.execute("SELECT cents FROM credits")]


def credit(ctx):
    ctx.db.execute(text("INSERT INTO credits VALUES (:n)"), {"n": ctx.attempt})


def test_a_transactional_tool_keeps_only_the_attempt_that_succeeded(app, rows):
    @app.tool(effect="transactional", timeout=0.5)
    async def act(ctx: ToolContext):
        credit(ctx)
        ctx.label("attempt", str(ctx.attempt))
        if ctx.attempt == 1:
            raise OSError
        if ctx.attempt == 2:
            await asyncio.sleep(0.9)

    assert run(app).attempts == 3
    app.close()
    assert rows() == [3]


def test_a_tool_error_rolls_back(app, rows):
    @app.tool(effect="transactional")
    def act(ctx: ToolContext):
        credit(ctx)
        raise ToolError("no")

    assert (run(app).status, rows()) == ("failed", [])


@pytest.mark.parametrize("hides", [False, True])
@pytest.mark.parametrize(
    "commit",
    [
        lambda db: db.commit(),
        lambda db: db.execute(text("COMMIT")),
        lambda db: db.exec_driver_sql("END; BEGIN"),
        lambda db: db.connection.driver_connection.commit(),
        lambda db: db.exec_driver_sql("ROLLBACK; INSERT INTO credits VALUES (9)"),
        lambda db: db.rollback(),
    ],
)
def test_a_transactional_tool_cannot_commit(app, rows, commit, hides):
    @app.tool(effect="transactional")
    def act(ctx: ToolContext):
        credit(ctx)
        with suppress(*[Exception] * hides):
            commit(ctx.db)
        with suppress(*[Exception] * hides):
            credit(ctx)

    outcome = run(app)
    assert (outcome.status, rows()) == ("failed", [])
    assert hides or outcome.error.code == "commit_forbidden"
