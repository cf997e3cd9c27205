"""Our Celery application, which keeps clear of any other, and how to send on its broker or a team's."""

import importlib.metadata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import kombu
from amqp.exceptions import NotFound
from celery import Celery
from celery.loaders.base import BaseLoader

from executor.broker import leased
from executor.broker.address import SILENCE_SECONDS, broker_kind

WAKE = "executor.wake"
# What a first connection or send would import, at a moment when nothing holds a fork back.
_IMPORTED_LATE = ("email.parser", "encodings.idna", "hashlib")
_ON_THEIR_BROKER = {
    "confirm_publish": True,
    "socket_timeout": SILENCE_SECONDS,
    "socket_connect_timeout": SILENCE_SECONDS,
}


class _Loader(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        """CELERY_CONFIG_MODULE is meant for the user's own application."""


class Application(Celery):  # type: ignore[misc]
    backend_cls = "disabled"  # results are in the ledger, whatever CELERY_RESULT_BACKEND says

    def __init__(self, broker_url: str | None, database_url: Callable[[], str], queues: Sequence[str] = ()) -> None:
        super().__init__("executor", loader=_Loader, set_as_current=False, fixups=[])
        self._make_connection = _connector(broker_url, database_url)
        declared = [kombu.Queue(queue, routing_key=queue, no_declare=True) for queue in queues]  # see `ensure_queue`
        self.conf.update(task_queues=declared, worker_enable_remote_control=False)
        self.amqp, self.backend, self.events.Dispatcher, self.tasks  # noqa: B018 - each imports more on first use
        for module in _IMPORTED_LATE:
            importlib.import_module(module)
        importlib.metadata.version("celery")  # the Redis client reads its own version, which imports a parser

    def connection_for_read(self, url: None = None, heartbeat: int = 0, **options: Any) -> Any:
        """Celery's own would prefer CELERY_BROKER_URL to our setting."""
        return self._make_connection(heartbeat)

    connection_for_write = connection_for_read

    def send_wake(self, connection: Any, queue: str, urgent: bool) -> None:
        options = {"declare": [], "retry": False, "ignore_result": True, "confirm_timeout": SILENCE_SECONDS}
        self.send_task(WAKE, connection=connection, queue=kombu.Queue(queue), headers={"urgent": urgent}, **options)


def open_connection(app: Celery, heartbeat: int = 0) -> Any:
    """Connect, trying each of the application's addresses once."""
    connection = app.connection_for_write(heartbeat=heartbeat, transport_options=_ON_THEIR_BROKER)
    if connection.transport.driver_name == "py-amqp":
        from executor.broker import rabbitmq

        connection.transport.Connection = rabbitmq.Transport.Connection  # a team's would wait for ever for a reply
    others = max(len(connection.alt) - 1, 0)
    try:
        return connection.ensure_connection(max_retries=others, interval_start=0, reraise_as_library_errors=False)
    except BaseException:
        discard(connection)
        raise


def check(app: Celery) -> None:
    with open_connection(app) as connection:
        if connection.transport.driver_type == "redis":  # kombu's own, to a team's broker
            from executor.broker.redis import refuse_cluster

            refuse_cluster(connection.default_channel.client)


def ensure_queue(app: Celery, connection: Any, name: str) -> None:
    """RabbitMQ refuses a second, different declaration. So keep a queue that exists, or make it as its worker would."""
    if connection.transport.driver_type != "amqp":
        connection.default_channel.queue_declare(name)
        return
    with connection.channel() as probe, suppress(NotFound):  # a failed look closes its channel
        probe.queue_declare(name, passive=True)
        return
    quorum = kombu.Queue(name, queue_arguments={"x-queue-type": "quorum"})
    queue = quorum if isinstance(app, Application) else app.amqp.Queues(app.conf.task_queues, create_missing=True)[name]
    queue(connection.default_channel).declare()


def discard(connection: Any) -> None:
    """Close a connection that may be broken, without waiting for the other side."""
    with suppress(Exception):
        if isinstance(connection.transport, leased.Transport):
            connection.transport.close_store()
        connection.collect()


def _connector(broker_url: str | None, database_url: Callable[[], str]) -> Callable[[int], Any]:
    """Import only the client that this broker needs."""
    if not broker_url:
        from executor.broker.pgmq import PgmqStore

        return lambda heartbeat: leased.connection(lambda: PgmqStore(database_url()))
    if broker_kind(broker_url) == "redis":
        from executor.broker.redis import RedisStore

        return lambda heartbeat: leased.connection(lambda: RedisStore(broker_url))
    from executor.broker import rabbitmq

    return partial(rabbitmq.connection, broker_url)
