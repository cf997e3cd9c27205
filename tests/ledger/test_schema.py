"""Migrations, and what the database itself enforces."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa

from executor import Client, ExecutorError
from executor.embedded import Cluster
from executor.ledger.schema.tables import metadata
from tests.support.docs import ROOT
from tests.support.proposals import chat
from tests.support.servers import new_database

WHO = {"request_id": "req", "principal": "bot"}
OURS = "c.relnamespace = 'executor'::regnamespace AND c.relname NOT LIKE 'alembic%'"
DESCRIPTIONS = [
    f"""SELECT relname, attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attcollation,
            pg_get_expr(adbin, adrelid)
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (c.oid, attnum)
        WHERE {OURS} AND relkind = 'r' AND attnum > 0 AND NOT attisdropped""",
    f"SELECT pg_get_indexdef(oid) FROM pg_class c WHERE {OURS} AND relkind = 'i'",
    f"""SELECT conname, pg_get_constraintdef(k.oid) FROM pg_constraint k, pg_class c
        WHERE c.oid = conrelid AND {OURS} AND contype <> 'n'""",  # from PostgreSQL 18, each NOT NULL has a name too
    "SELECT enumtypid::regtype::text, enumsortorder, enumlabel FROM pg_enum",
]


def described(url):
    with psycopg.connect(url) as connection:
        return [set(connection.execute(query)) for query in DESCRIPTIONS]


def execute(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql)


def test_the_migrations_build_the_declared_schema(postgres_url, database_url):
    with new_database(postgres_url) as url:
        execute(url, "CREATE SCHEMA executor")
        engine = sa.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url), poolclass=sa.NullPool)
        metadata.create_all(engine)
        assert described(database_url) == described(url)
        assert all(described(url))


def test_alembic_and_our_command_can_migrate_at_once(empty_database_url, database_url):
    commands = [["alembic", "upgrade", "head"], ["executor", "migrate"]] * 2
    environment = os.environ | {"EXECUTOR_DATABASE_URL": empty_database_url}

    def run(command):
        return subprocess.run(
            [sys.executable, "-m", *command], cwd=ROOT, env=environment, capture_output=True, text=True
        )

    with ThreadPoolExecutor(4) as pool:
        for done in pool.map(run, commands):
            assert done.returncode == 0, done.stderr
    assert described(empty_database_url) == described(database_url)


def test_a_missing_or_unknown_schema_says_what_to_run(empty_database_url, database_url):
    execute(database_url, "UPDATE executor.alembic_version SET version_num = '9999'")
    for url in (empty_database_url, database_url):
        with Client(database_url=url) as client, pytest.raises(ExecutorError, match="executor migrate"):
            client.submit(chat(("look", {})), **WHO)
    with Client(database_url=database_url) as client, pytest.raises(ExecutorError, match="9999"):
        client.migrate()


@pytest.mark.parametrize("sql", ["UPDATE {} SET actor = 'x'", "DELETE FROM {}", "TRUNCATE {}"])
def test_the_audit_trail_is_append_only(app, database_url, sql):
    with pytest.raises(psycopg.Error, match="append-only"):
        execute(database_url, sql.format("executor.events"))
    assert [event.kind for event in app.events()] == ["rule_added"]


@pytest.mark.parametrize("change", ["status = 'running'", "status = 'succeeded'", "due_at = NULL"])
def test_impossible_rows_are_impossible(app, database_url, change):
    app.submit(chat(("look", {})), **WHO)
    with pytest.raises(psycopg.errors.CheckViolation):
        execute(database_url, f"UPDATE executor.jobs SET {change}")


def test_a_server_that_could_lose_commits_is_refused(tmp_path):
    cluster = Cluster(tmp_path, {"fsync": "off"})
    try:
        with Client(database_url=cluster.start()) as client, pytest.raises(ExecutorError, match="fsync"):
            client.migrate()
    finally:
        cluster.stop()


def test_our_commits_are_synchronous_whatever_the_default(database_url, make_app):
    execute(
        database_url,
        """DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET synchronous_commit = off', current_database()); END $$;
           CREATE TABLE seen (setting text);
           CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
           CREATE TRIGGER note AFTER INSERT ON executor.events FOR EACH STATEMENT EXECUTE FUNCTION note()""",
    )
    app = make_app()
    app.policy.add(principal="*", tool="*", decision="allow")
    app.tool(effect="external", name="send")(lambda: None)
    app.tool(effect="transactional", name="write", max_concurrency=1)(lambda: None)
    assert app.execute(chat(("send", {}), ("write", {})), **WHO).outcomes[1].status == "succeeded"
    app.prune(principal="bot", actor="ops")
    with psycopg.connect(database_url) as connection:
        assert set(connection.execute("SELECT setting FROM seen")) == {("on",)}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (None, "EXECUTOR_DATABASE_URL is not set"),
        ("mysql://u:planted@localhost/db", "not a PostgreSQL URL"),
        ("postgresql://u:planted/x@/db?host={tmp}", "not a PostgreSQL URL"),
        ("postgresql://u:12/planted@/db?host={tmp}", "not a PostgreSQL URL"),
        ("postgresql://u:x@planted@/db?host={tmp}", "not a PostgreSQL URL"),
        ("postgresql://u:planted@/db?host={tmp}", "Cannot reach the database"),
    ],
)
def test_a_wrong_url_is_named_without_its_password(tmp_path, url, cause):
    with Client(database_url=url and url.format(tmp=tmp_path)) as client, pytest.raises(ExecutorError) as caught:
        client.submit(chat(("look", {})), **WHO)
    assert cause in str(caught.value)
    assert "planted" not in str(caught.value)
