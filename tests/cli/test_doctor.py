"""What `doctor` says on a bad day."""

import time

import psycopg
import pytest
from psycopg import sql

from executor import Client
from executor.embedded import Cluster
from executor.testing import propose
from tests.cli.test_setting_up import findings
from tests.support.pausing import hold, stalled_worker
from tests.support.servers import wait_until

NAMES = {"request_id": "req-1", "principal": "bot"}


@pytest.fixture
def doctor(ledger, cli):
    return lambda: cli("doctor", "--json")


def test_a_pause_is_a_warning_and_the_hold_a_failure(doctor, app):
    app.pause("refund_*", actor="olga", reason="The bank is down.")
    assert doctor().code == 0
    assert "olga paused refund_*" in (said := findings(doctor(), "warning")) and "executor resume 'refund_*'" in said
    hold(app)
    assert doctor().code == 1
    assert "--as succeeded" in (said := findings(doctor(), "failed")) and "executor resume '*'" in said


def test_a_long_pause_is_not_taken_for_a_missing_worker(doctor, app):
    app.tool(effect="external", name="pay")(lambda: None)
    app.pause("pay")
    app.execute(propose(("pay", {})), **NAMES)
    app.engine.database.run("UPDATE executor.jobs SET due_at = now() - interval '2 hours'")
    assert (findings(doctor(), "failed"), "calls:" in findings(doctor(), "ok")) == ("", True)


def test_a_worker_that_makes_no_progress_is_a_failure(doctor, app):
    stalled_worker(app, "host:1", None)
    assert doctor().code == 0
    stalled_worker(app, "host:1")
    assert "host:1 makes no progress. It has been unable to record" in findings(doctor(), "failed")


def test_it_warns_before_and_after_calls_expire(doctor, make_app, start_worker, monkeypatch):
    app = make_app(start_within_seconds=0.2)
    app.tool(effect="external", name="pay")(lambda: None)
    [late] = app.submit(propose(("pay", {})), **NAMES).references
    [cancelled] = app.submit(propose(("pay", {})), **NAMES | {"request_id": "req-2"}).references
    app.cancel(cancelled, actor="olga", reason="Not wanted.")
    assert "calls:" in findings(doctor(), "ok")
    time.sleep(0.3)
    monkeypatch.setenv("EXECUTOR_START_WITHIN_SECONDS", "0.2")
    assert "calls: 1 on executor have used over half" in findings(doctor(), "warning")
    start_worker(app)
    wait_until(lambda: app.outcome(late).status == "skipped")
    assert "calls: 1 did not start in time" in findings(doctor(), "warning")
    app.engine.database.run("UPDATE executor.calls SET finished_at = now() - interval '61 min'")
    assert "calls:" in findings(doctor(), "ok")


def test_calls_for_an_application_that_no_worker_has_are_a_failure(doctor, app, make_app, start_worker):
    billing, mailing = make_app(application="billing"), make_app(application="mailing")
    billing.tool(effect="external", name="pay")(lambda: None)
    mailing.tool(effect="external", name="mail")(lambda: None)
    start_worker(mailing)
    turn = billing.submit(propose(("pay", {})), **NAMES)
    assert "EXECUTOR_APPLICATION=billing" in findings(doctor(), "failed")
    start_worker(billing)
    assert (turn.wait(20).settled, doctor().code) == (True, 0)


def test_it_claims_no_fsync_that_it_does_not_check(doctor, monkeypatch):
    assert "with fsync on" in findings(doctor(), "ok")
    monkeypatch.setenv("EXECUTOR_DURABLE_WITHOUT_FSYNC", "true")
    assert "fsync on" not in (said := findings(doctor(), "ok")) and "EXECUTOR_DURABLE_WITHOUT_FSYNC" in said


def test_it_names_a_database_that_is_set_read_only(doctor, database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        statement = sql.SQL("ALTER DATABASE {} SET default_transaction_read_only = on")
        connection.execute(statement.format(sql.Identifier(connection.info.dbname)))
    assert "database: The database is read-only: default_transaction_read_only" in findings(doctor(), "failed")


def test_it_names_a_standby(cli, tmp_path_factory, monkeypatch):
    cluster = Cluster(tmp_path_factory.mktemp("standby"))
    try:
        with Client(database_url=cluster.start()) as client:
            client.migrate()
        cluster.stop()
        (cluster.directory / "postgres/data/standby.signal").touch()
        monkeypatch.setenv("EXECUTOR_DATABASE_URL", cluster.start())
        assert "database: The server is a standby" in findings(cli("doctor", "--json"), "failed")
    finally:
        cluster.stop()


def test_it_names_sequences_that_are_behind(doctor, cli, app):
    app.engine.database.run("SELECT setval('executor.events_id_seq', 1, false)")
    assert "schema: The ledger's sequences are behind" in findings(doctor(), "failed")
    assert (cli("migrate").code, doctor().code) == (0, 0)
