"""A ledger that a release wrote opens whole, replays the same bytes, and goes on from where it stood."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from executor.errors import SchemaMismatch
from tests.ledger.released import history
from tests.support.docs import ROOT

WRITTEN = json.loads(Path(history.__file__).with_name("0001.json").read_text())


@pytest.fixture
def done():
    return []


@pytest.fixture
def app(empty_database_url, done):
    environment = os.environ | {"EXECUTOR_DATABASE_URL": empty_database_url}
    subprocess.run([sys.executable, "-m", "alembic", "upgrade", "0001"], cwd=ROOT, env=environment, check=True)
    with psycopg.connect(empty_database_url) as connection:
        for name, rows in WRITTEN["tables"].items():
            connection.execute(
                f"""INSERT INTO executor.{name} OVERRIDING SYSTEM VALUE
                    SELECT * FROM json_populate_recordset(NULL::executor.{name}, %s)""",
                [json.dumps(rows)],
            )
        for name, column in (("calls", "seq"), ("events", "id"), ("rules", "id")):
            sequence = f"pg_get_serial_sequence('executor.{name}', '{column}')"
            connection.execute(f"SELECT setval({sequence}, max({column})) FROM executor.{name}")
        # As if the file had just been written, but for the lease, which has run out.
        connection.execute(
            """UPDATE executor.calls SET ready_at = now(),
                   due_at = now() + CASE WHEN status = 'awaiting_approval' THEN interval '1h' ELSE '0s' END
               WHERE status <= 'running';
               UPDATE executor.charges SET expires_at = now() + interval '1h'"""
        )
    with history.application(empty_database_url, done) as app:
        with pytest.raises(SchemaMismatch, match="executor migrate"):
            app.execute(**history.ENDED[0])
        assert app.migrate() == "0001"
        yield app


def statuses(app, request):
    return [outcome.status for outcome in app.execute(**request).outcomes]


def test_everything_is_there_and_replays_the_same_bytes(app, done):
    assert len({outcome["status"] for outcome in WRITTEN["outcomes"]}) == 11
    assert [outcome.to_dict() for outcome in app.outcomes()] == WRITTEN["outcomes"]
    assert [event.to_dict() for event in app.events()] == WRITTEN["events"]
    assert [app.execute(**request).results for request in history.ENDED] == WRITTEN["answers"]
    assert (done, len(list(app.outcomes()))) == ([], len(WRITTEN["outcomes"]))


def test_intents_budgets_denials_and_unknowns_still_hold(app, done):
    assert statuses(app, history.request("later", ("refund", "A", "new"))) == ["duplicate"]
    assert statuses(app, history.request("erased", ("send", "I", "new"))) == ["duplicate"]
    assert statuses(app, history.request("later", ("spend", "N", "newer"))) == ["denied"]
    assert statuses(app, history.request("denied", ("wire", "J", "new"))) == ["denied"]
    assert statuses(app, history.request("unsure", ("bump", "unsure", "new"))) == ["duplicate"]
    assert done == []


def test_open_calls_go_on(app, done):
    assert statuses(app, history.APPROVED) == ["succeeded", "succeeded"]
    assert statuses(app, history.QUEUED) + statuses(app, history.RUNNING) == ["succeeded", "unknown"]
    assert done == ["wire L", "send L", "send M"]


@pytest.mark.parametrize("denied", [0, 1, None])
def test_two_cards_for_one_payment_pay_only_if_neither_is_denied(app, done, denied):
    for place, twin in enumerate(history.TWINS):
        (app.deny if place == denied else app.approve)(app.execute(**twin).references[0], **history.PERSON)
    for twin in history.TWINS:
        assert app.execute(**twin).settled
    assert done == (["wire K"] if denied is None else [])
