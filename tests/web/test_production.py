"""What docs/production.md says of PgBouncer and of database roles."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from executor import Client, Executor, ToolContext
from executor.errors import ConfigurationError
from executor.web import keys
from tests.support.docs import blocks
from tests.support.fixtures import QUICK
from tests.support.proposals import chat
from tests.web.service import Shop, outcome, serving, submit


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def declare(app, administrator):
    shop = Shop(app, administrator)

    @app.tool(effect="transactional", once_per=("number",), serialize_by=("principal",), queue="payments")
    def book(ctx: ToolContext, number: int) -> int:
        ctx.db.execute(sa.text("INSERT INTO books.entries VALUES (:number)"), {"number": number})
        return number

    administrator.policy.add(principal="*", tool="*", decision="allow")
    administrator.policy.add(principal="*", tool="book", decision="allow", limit=100, per="1h")
    return shop


def exercise(app, administrator, start_worker, far_side):
    """Every way to run a call, raced, with the effects counted at the far side."""
    shop = declare(app, administrator)

    def execute(number):
        response = chat(("book", {"number": number}), ("refund", {"order": str(number)}))
        return app.execute(response, request_id=str(number), principal="bot", timeout=60)

    with ThreadPoolExecutor(6) as pool:
        turns = list(pool.map(execute, [0, 1, 2] * 4))
    assert {one.status for turn in turns for one in turn.outcomes} == {"succeeded"}

    worker = start_worker(app, "executor", "payments")
    with Client(database_url=app.settings.database_url) as client, serving(client) as service:
        caller, operator = service.client(None), service.client(None)
        for http, role in ((caller, "caller"), (operator, "operator")):
            secret = keys.create(administrator, principal=role, role=role, actor="admin")[1]
            http.headers["authorization"] = f"Bearer {secret}"
        for number, status in ((3, "succeeded"), (3, "succeeded"), (0, "duplicate")):
            assert outcome(submit(caller, ("book", {"number": number}), request_id=str(number)))["status"] == status
        for call, verb, more in (
            (("wire", {"amount": 5}), "approve", {}),
            (("vanish", {}), "resolve", {"status": "succeeded"}),
        ):
            reference = outcome(submit(caller, call, request_id=verb))["reference"]
            assert operator.post(f"/v1/calls/{reference}/{verb}", json={"reason": "checked"} | more).status_code == 200
            assert outcome(submit(caller, call, request_id=verb))["status"] == "succeeded"
        assert "approved" in caller.get("/v1/events").text
        assert "executor_ledger_up 1" in caller.get("/metrics").text
        assert client.prune(actor="admin", principal="bot") == 6
    worker.stop()
    assert sorted(map(str, shop.effects)) == ["0", "1", "2", "5.0"]
    assert sql(far_side, "SELECT number FROM books.entries ORDER BY 1") == [(0,), (1,), (2,), (3,)]


def test_everything_works_through_transaction_pooling(pgbouncer_url, empty_database_url, start_worker, capsys):
    sql(empty_database_url, "CREATE SCHEMA books; CREATE TABLE books.entries (number int)")
    with Executor(database_url=pgbouncer_url, **QUICK) as app:
        app.migrate()
        exercise(app, app, start_worker, empty_database_url)
        assert app.engine.database.pooled
    assert '"level": "error"' not in capsys.readouterr().err
    # Other clients of the pool must find nothing of ours on its sessions.
    for _ in range(20):
        left = "SELECT name FROM pg_settings WHERE setting <> reset_val AND name ~ 'enable|commit|transaction|plan|jit'"
        assert sql(pgbouncer_url, f"{left} UNION ALL SELECT name FROM pg_prepared_statements") == []


@pytest.fixture
def role_urls(empty_database_url):
    """The owner's and the runtime's, set up by the manual's own statements."""
    owner, runtime = (f"{name}_{secrets.token_hex(4)}" for name in ("owner", "runtime"))
    database, password = conninfo_to_dict(empty_database_url)["dbname"], secrets.token_hex()
    create, *grants = (
        block.replace("executor_owner", owner).replace("executor_runtime", runtime).replace("ledger", database)
        for block in blocks("docs/production.md", "sql")
    )
    sql(empty_database_url, create)
    try:
        urls = []
        for role in (owner, runtime):
            sql(empty_database_url, f"ALTER ROLE {role} PASSWORD '{password}'")
            urls.append(
                f"{empty_database_url}{'&' if '?' in empty_database_url else '?'}user={role}&password={password}"
            )
        with Client(database_url=urls[0]) as client:
            client.migrate()
        for block in grants:
            sql(urls[0], block)
        sql(urls[0], "CREATE SCHEMA books; CREATE TABLE books.entries (number int)")
        sql(urls[0], f"GRANT USAGE ON SCHEMA books TO {runtime}; GRANT INSERT ON books.entries TO {runtime}")
        assert sql(urls[1], "SELECT current_user") == [(runtime,)]
        yield urls
    finally:
        sql(empty_database_url, f"DROP OWNED BY {owner}, {runtime} CASCADE; DROP ROLE {owner}, {runtime}")


def test_the_runtime_role_can_do_its_work(role_urls, start_worker, capsys):
    owner, runtime = role_urls
    with Client(database_url=owner) as administrator, Executor(database_url=runtime, **QUICK) as app:
        exercise(app, administrator, start_worker, owner)
    sent = "SELECT last_value IS NOT NULL FROM pg_sequences WHERE sequencename LIKE 'q_payments%'"
    assert sql(owner, sent) == [(True,)]
    logged = capsys.readouterr().err
    assert "privilege" not in logged
    assert "permission" not in logged


def test_the_runtime_role_cannot_change_the_policy_the_keys_or_the_past(role_urls):
    _, runtime = role_urls
    with Client(database_url=runtime) as client:
        with pytest.raises(ConfigurationError, match="lacks a privilege"):
            client.policy.add(principal="*", tool="*", decision="allow")
        with pytest.raises(ConfigurationError, match="lacks a privilege"):
            keys.create(client, principal="me", role="operator", actor="me")
    for statement in (
        "DELETE FROM executor.calls",
        "TRUNCATE executor.intents",
        "UPDATE executor.events SET actor = 'x'",
        "UPDATE executor.api_keys SET revoked_at = NULL",
        "ALTER TABLE executor.events DISABLE TRIGGER append_only",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            sql(runtime, statement)
