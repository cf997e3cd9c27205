"""The plugin as a user meets it: found through its entry point, in a pytest process of their own."""

import os
import subprocess
import sys

import psycopg
import pytest

from executor import Client, Executor
from executor.errors import InvalidRequest
from executor.testing import Ledger, propose
from executor.testing.databases import new_database
from tests.support.docs import blocks

USES_A_LEDGER = "def test_it(executor_ledger): pass"


@pytest.fixture
def run_pytest(tmp_path):
    def run(source, *options, **variables):
        (tmp_path / "test_it.py").write_text(source)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("EXECUTOR_", "PYTEST_"))}
        # Ours alone, by its entry point's name: other installed plugins load libraries of their own.
        command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "executor", *options]
        return subprocess.run(command, cwd=tmp_path, env=inherited | variables, capture_output=True, text=True).stdout

    return run


def test_starting_pytest_loads_no_database_library(run_pytest):
    source = """
import sys
def test_it():
    assert "executor.testing.plugin" in sys.modules
    assert not {"psycopg", "sqlalchemy", "celery", "pydantic", "executor.client"} & sys.modules.keys()
"""
    assert "1 passed" in run_pytest(source)


def test_the_manual_runs_on_an_embedded_cluster_and_leaves_the_real_ledger_alone(run_pytest, tmp_path, database_url):
    shop, *tests = blocks("docs/testing.md", "python")
    (tmp_path / "shop.py").write_text(shop)
    (tmp_path / ".env").write_text("EXECUTOR_BROKER_URL=refused-if-it-is-ever-used://\n")
    said = run_pytest("\n".join(tests), f"--basetemp={tmp_path / 'temp'}", EXECUTOR_DATABASE_URL=database_url)
    assert "2 passed" in said, said
    with Client(database_url=database_url) as real:
        assert list(real.events()) == []
    assert list(tmp_path.glob("temp/*/postgres/data/PG_VERSION"))
    assert not list(tmp_path.glob("temp/*/postgres/data/postmaster.pid"))


def test_the_option_beats_the_variable(run_pytest, postgres_url):
    said = run_pytest(USES_A_LEDGER, f"--executor-database-url={postgres_url}", EXECUTOR_TEST_DATABASE_URL="wrong")
    assert "1 passed" in said, said


def test_a_wrong_url_is_named_without_its_password(run_pytest, tmp_path):
    url = f"postgresql://me:hunter2@/db?host={tmp_path}"  # a folder with no server's socket in it
    said = run_pytest(USES_A_LEDGER, EXECUTOR_TEST_DATABASE_URL=url)
    assert "No test ledger" in said
    assert "hunter2" not in said


def test_a_database_is_new_even_if_the_url_names_one_in_its_query_and_is_dropped(postgres_url):
    with new_database(postgres_url + ("&" if "?" in postgres_url else "?") + "dbname=postgres") as made:
        connection = psycopg.connect(made.url)
        assert connection.info.dbname == made.name
    connection.close()
    with psycopg.connect(postgres_url) as server:
        assert not server.execute("SELECT FROM pg_database WHERE datname = %s", [made.name]).rowcount


def test_an_application_goes_back_to_its_own_ledger(executor_ledger, app):
    app.tool(effect="read", name="ping", queue="slow")(lambda: "pong")
    before = app.settings
    with Ledger(executor_ledger.url) as ledger:
        ledger.use(app, allow_all=True, max_attempts=1)
        ledger.start_worker(app)
        [outcome] = app.submit(propose(("ping", {})), request_id="r", principal="p").wait(20).outcomes
        assert outcome.result == "pong"
    app.configure()
    assert (app.settings, list(app.outcomes())) == (before, [])


def test_the_policy_starts_empty_and_the_ledger_cannot_be_swapped(executor_ledger):
    assert executor_ledger.use(Executor()).policy.rules() == []
    with pytest.raises(InvalidRequest, match="Leave out database_url"):
        executor_ledger.use(Executor(), database_url="embedded")
