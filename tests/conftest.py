"""Real servers for every test. Each pytest process starts its own, so tests can run side by side."""

import os
from contextlib import contextmanager

import pytest
import structlog
from hypothesis import HealthCheck, settings

from executor.broker import DEFAULT_QUEUE, REJECTED_QUEUE
from executor.embedded import Cluster
from tests.support.servers import PgBouncer, RabbitServer, RedisServer, ServerMissing, new_database

pytest_plugins = ["tests.support.fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A developer's own settings must never point a test at a real ledger or broker.
for name in list(os.environ):
    if name.upper().startswith(("EXECUTOR_", "CELERY_")) and not name.startswith("EXECUTOR_TEST_"):
        del os.environ[name]


@pytest.fixture(autouse=True)
def _own_logs():
    """Capturing structlog's output leaves it configured, and our logs would then follow that in later tests."""
    yield
    structlog.reset_defaults()


@contextmanager
def running(server_class, *arguments):
    try:
        server = server_class(*arguments)
    except ServerMissing as missing:
        if os.environ.get("CI") == "true":
            pytest.fail(f"{missing}, and no test may be skipped in CI")
        pytest.skip(str(missing))
    with server:
        yield server


@pytest.fixture(scope="session")
def postgres_url(tmp_path_factory):
    if url := os.environ.get("EXECUTOR_TEST_DATABASE_URL"):
        yield url
        return
    cluster = Cluster(tmp_path_factory.mktemp("postgres"), {"max_connections": 300})
    try:
        yield cluster.start()
    finally:
        cluster.stop()


@pytest.fixture
def empty_database_url(postgres_url):
    with new_database(postgres_url) as url:
        yield url


@pytest.fixture
def pgbouncer_url(empty_database_url, tmp_path_factory):
    """The test's database, through transaction pooling."""
    with running(PgBouncer, tmp_path_factory.mktemp("pgbouncer"), empty_database_url) as server:
        yield server.url


@pytest.fixture
def redis_server(tmp_path_factory):
    with running(RedisServer, tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def rabbit_node(tmp_path_factory):
    with running(RabbitServer, tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.fixture
def rabbit_server(rabbit_node):
    """A node takes seconds to start, so tests share one: running, and without our queues. They may kill or wipe it."""
    rabbit_node.start()
    rabbit_node.delete_queues(DEFAULT_QUEUE, REJECTED_QUEUE)
    return rabbit_node


@pytest.fixture(params=["pgmq", "redis", "rabbitmq"])
def broker_url(request):
    """Each broker in turn, empty. None means PGMQ in the test's database."""
    if request.param == "pgmq":
        return None
    return request.getfixturevalue("redis_server" if request.param == "redis" else "rabbit_server").url
