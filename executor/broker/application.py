"""Our Celery application, which keeps clear of any other in the same process or environment."""

import importlib.metadata
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import kombu
from celery import Celery
from celery.backends.base import DisabledBackend
from celery.loaders.base import BaseLoader

from executor.broker import leased
from executor.broker.address import broker_kind
from executor.broker.protocol import WAKE

# What a first connection or send would import, at a moment when nothing holds a fork back.
_IMPORTED_LATE = ("email.parser", "encodings.idna", "hashlib")


class _Loader(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        """CELERY_CONFIG_MODULE is meant for the user's own application."""


class Application(Celery):  # type: ignore[misc]
    def __init__(self, broker_url: str | None, database_url: Callable[[], str], queues: Sequence[str] = ()) -> None:
        super().__init__("executor", loader=_Loader, set_as_current=False, fixups=[])
        self._make_connection = _connector(broker_url, database_url)
        self.conf.update(
            # Our channels make the queues. Celery reads the type only to choose a prefetch that quorum queues accept.
            task_queues=[
                kombu.Queue(queue, no_declare=True, queue_arguments={"x-queue-type": "quorum"}) for queue in queues
            ],
            worker_enable_remote_control=False,
        )
        self.amqp, self.events.Dispatcher, self.tasks  # noqa: B018 - each imports more of Celery on first use
        for module in _IMPORTED_LATE:
            importlib.import_module(module)
        importlib.metadata.version("celery")  # the Redis client reads its own version, which imports a parser

    def _get_backend(self) -> Any:
        """Results are in the ledger. Celery's own would obey CELERY_RESULT_BACKEND."""
        return DisabledBackend(self)

    def connection_for_read(self, url: None = None, heartbeat: int = 0, **options: Any) -> Any:
        """Celery's own would prefer CELERY_BROKER_URL to our setting."""
        return self._make_connection(heartbeat)

    connection_for_write = connection_for_read

    def open_connection(self, heartbeat: int = 0) -> Any:
        """Connect, trying once."""
        connection = self.connection_for_read(heartbeat=heartbeat)
        try:
            connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
        except BaseException:
            discard(connection)
            raise
        return connection

    def send_wake(self, connection: Any, queue: str) -> None:
        self.send_task(
            WAKE,
            producer=kombu.Producer(connection.default_channel, auto_declare=False),
            queue=kombu.Queue(queue),
            declare=[],
            retry=False,
            ignore_result=True,
            confirm_timeout=10,
        )


def discard(connection: Any) -> None:
    """Close a connection that may be broken, without waiting for the other side."""
    if isinstance(connection.transport, leased.Transport):
        connection.transport.close_connection(connection)
    else:
        connection.collect()


def _connector(broker_url: str | None, database_url: Callable[[], str]) -> Callable[[int], Any]:
    """Import only the client that this broker needs."""
    kind = broker_kind(broker_url)
    open_store: Callable[[], leased.Store]
    if not broker_url:
        from executor.broker.pgmq import PgmqStore

        def open_store() -> leased.Store:
            return PgmqStore(database_url())

    elif kind == "redis":
        from executor.broker.redis import RedisStore

        open_store = partial(RedisStore, broker_url)
    else:
        from executor.broker import rabbitmq

        return partial(rabbitmq.connection, broker_url)
    return lambda heartbeat: kombu.Connection(transport=leased.Transport, transport_options={"open_store": open_store})
