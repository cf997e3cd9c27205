"""The pytest plugin. Each fixture imports what it needs, so a run that uses none pays for none."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import pytest

from executor.errors import ExecutorError

if TYPE_CHECKING:
    from executor.testing.ledger import Ledger

_VARIABLE = "EXECUTOR_TEST_DATABASE_URL"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("executor").addoption(
        "--executor-database-url",
        metavar="URL",
        help=f"PostgreSQL server on which to create test ledgers (default: {_VARIABLE}, else an embedded cluster)",
    )


@pytest.fixture(scope="session")
def executor_server_url(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The PostgreSQL server that holds the test ledgers. Override it to supply your own."""
    url = request.config.getoption("executor_database_url") or os.environ.get(_VARIABLE)
    if url and url.strip() != "embedded":
        yield url
        return
    from executor import embedded

    directory = tmp_path_factory.mktemp("executor-postgres")
    try:
        with _plain_errors():
            url = embedded.start(directory)
        yield url
    finally:
        embedded.release(directory)


@pytest.fixture(scope="session")
def _executor_template(executor_server_url: str) -> Iterator[str]:
    """The name of a migrated database: copying it is far quicker than migrating for each test."""
    from executor.testing.databases import template

    with ExitStack() as stack:
        with _plain_errors():
            name = stack.enter_context(template(executor_server_url))
        yield name


@pytest.fixture
def executor_ledger(executor_server_url: str, _executor_template: str) -> Iterator["Ledger"]:
    """A migrated ledger with an empty policy, in a database that only this test has."""
    from executor.testing.databases import new_database
    from executor.testing.ledger import Ledger

    with new_database(executor_server_url, _executor_template) as database, Ledger(database.url) as ledger:
        yield ledger


@contextmanager
def _plain_errors() -> Iterator[None]:
    """pytest's traceback would print each frame's arguments, and so the URL's password."""
    try:
        yield
    except ExecutorError as error:
        message = f"No test ledger, from --executor-database-url, {_VARIABLE} or an embedded cluster: {error.message}"
        raise pytest.fail.Exception(message, pytrace=False) from None
