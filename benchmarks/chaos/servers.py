"""The database and the broker of a run, and the harm that can come to them."""

import threading
import time
from contextlib import ExitStack, contextmanager

import psycopg

from benchmarks.chaos import outsiders
from executor.calls import DEFAULT_QUEUE
from executor.embedded import Cluster
from tests.support.servers import PgBouncer, RabbitServer, RedisServer, Replicated, free_port, in_recovery

BROKERS = {"pgmq": None, "redis": RedisServer, "rabbitmq": RabbitServer}
# A RabbitMQ node takes a core for many seconds to start, so its other wipes delete the queue instead.
_WIPES_A_NODE = 10
_STALL_SECONDS = 0.6  # long enough for a tool to start and have its effect, if it were let
_POOLED_CONNECTIONS = 60  # more than the `transactional` tools of all processes can hold


class Servers:
    def __init__(self, database, broker, pooler):
        self._database = database
        self._broker = broker
        self._wipes = 0
        self._revival = None
        self.database_url = database.url
        self.pooled_url = pooler and pooler.url
        self.broker_url = broker.url if broker else ""  # not None, which a .env file could fill in

    def crash_database(self, seconds):
        self._database.primary.crash()
        time.sleep(seconds)
        self._database.primary.start()

    def fail_over(self, interruption):
        """Leave commits on the primary alone, in sight of everyone, and then lose them with it."""
        self._database.stall()
        time.sleep(0.05)
        self._database.interrupt(interruption)
        promote_at = time.monotonic() + _STALL_SECONDS
        while time.monotonic() < promote_at:
            time.sleep(0.05)
            if interruption in ("cancel", "terminate"):
                self._database.interrupt(interruption)
        self._database.fail_over()

    def go_read_only(self, seconds):
        with in_recovery(self._database.primary):
            time.sleep(seconds)
        self._database.resume()

    def fill_connections(self, seconds, ports):
        """Leave no connection free, and take some from the process at `ports`, or from the pooler if there is one."""
        with outsiders.crowd(self.database_url) as crowd:
            crowd.fill()
            crowd.displace(None if self.pooled_url else ports)
            leave_at = time.monotonic() + seconds
            while time.monotonic() < leave_at:
                crowd.fill()
                time.sleep(0.05)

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


class _Alone:
    """A database with no standby."""

    def __init__(self, directory, settings):
        self.primary = Cluster(directory, settings, port=free_port())

    def __enter__(self):
        self.url = self.primary.start()
        return self

    def __exit__(self, *error):
        self.primary.stop()

    def resume(self):
        """It has no standby to wait for."""


@contextmanager
def servers(directory, broker, standby=False, pgbouncer=False):
    settings = {"max_connections": 140, "max_wal_size": "96MB"}  # a small log keeps each recovery short
    settings["track_commit_timestamp"] = "on"  # for the judge
    with ExitStack() as stack:
        database = stack.enter_context((Replicated if standby else _Alone)(directory / "database", settings))
        kind = BROKERS[broker]
        pooler = None
        if pgbouncer:
            pooler = stack.enter_context(PgBouncer(directory / "pgbouncer", database.url, _POOLED_CONNECTIONS))
        running = Servers(database, kind and stack.enter_context(kind(directory / "broker")), pooler)
        stack.callback(running.await_broker)
        yield running
