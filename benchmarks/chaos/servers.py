"""The database and the broker of a run, and the harm that can come to them."""

import threading
import time
from contextlib import ExitStack, contextmanager

import psycopg

from executor.calls import DEFAULT_QUEUE
from executor.embedded import Cluster
from tests.support.servers import RabbitServer, RedisServer, free_port

BROKERS = {"pgmq": None, "redis": RedisServer, "rabbitmq": RabbitServer}
# A RabbitMQ node takes a core for many seconds to start, so its other wipes delete the queue instead.
_WIPES_A_NODE = 10


class Servers:
    def __init__(self, cluster, broker):
        self._cluster = cluster
        self._broker = broker
        self._wipes = 0
        self._revival = None
        self.database_url = cluster.start()
        self.broker_url = broker.url if broker else ""  # not None, which a .env file could fill in

    def crash_database(self, seconds):
        self._cluster.crash()
        time.sleep(seconds)
        self._cluster.start()

    def wipe_broker(self):
        """Lose every message, and the queue itself. The run goes on while a server starts again."""
        if self._broker is None:
            with psycopg.connect(self.database_url, autocommit=True) as connection:
                connection.execute("SELECT pgmq.drop_queue(queue_name) FROM pgmq.list_queues()")
        elif isinstance(self._broker, RabbitServer) and self._wipes % _WIPES_A_NODE != 1:
            self._broker.delete_queues(DEFAULT_QUEUE)
        else:
            self._broker.wipe()
            self._revival = threading.Thread(target=self._broker.start)
            self._revival.start()
        self._wipes += 1

    def await_broker(self):
        if self._revival:
            self._revival.join()


@contextmanager
def servers(directory, broker):
    # A small log keeps each recovery short.
    cluster = Cluster(directory / "database", {"max_connections": 200, "max_wal_size": "96MB"}, port=free_port())
    with ExitStack() as stack:
        stack.callback(cluster.stop)
        kind = BROKERS[broker]
        running = Servers(cluster, kind and stack.enter_context(kind(directory / "broker")))
        stack.callback(running.await_broker)
        yield running
