"""A migrated ledger for each test, applications on it, and workers."""

import threading

import pytest

from executor import Client, Executor
from executor.broker.worker import Worker
from tests.support.servers import new_database

QUICK = {"lease_seconds": 2, "retry_seconds": 0.02}


@pytest.fixture
def database_url(postgres_url):
    """A migrated ledger with an empty policy."""
    with new_database(postgres_url) as url:
        with Client(database_url=url) as client:
            client.migrate()
        yield url


@pytest.fixture
def make_app(database_url):
    """Makes applications, or with `kind=Client` clients, on the test's ledger."""
    made = []

    def make(kind=Executor, **settings):
        made.append(kind(**{"database_url": database_url} | QUICK | settings))
        return made[-1]

    yield make
    for one in made:
        one.close()


@pytest.fixture
def app(make_app):
    """An application with no tools yet, whose policy allows everything."""
    app = make_app()
    app.policy.add(principal="*", tool="*", decision="allow")
    return app


@pytest.fixture
def start_worker(make_app):
    """Runs a worker for an application on a thread of this process."""
    started = []

    def start(app, *queues):
        worker = Worker(app, queues or ["executor"])
        thread = threading.Thread(target=worker.run, daemon=True)
        thread.start()
        started.append((worker, thread))
        assert worker.ready.wait(10)
        return worker

    yield start
    for worker, _ in started:
        worker.stop()
    for _, thread in started:
        thread.join(30)
        assert not thread.is_alive()
