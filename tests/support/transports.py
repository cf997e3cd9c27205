"""The far side of the transport tests: a consumer in its own process, and a producer that is plain Celery."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import sqlalchemy
from celery import Celery
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from executor.broker import Consumer, leased
from executor.broker.pgmq import install
from executor.errors import DatabaseUnavailable, SchemaMismatch
from executor.telemetry import logs
from tests.support.servers import wait_until


def engine(url):
    return sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:", 1), poolclass=sqlalchemy.NullPool)


def with_pgmq(url):
    with engine(url).begin() as connection:
        install(connection)
    return url


def outside_producer(broker_url, database_url, **settings):
    app = Celery("outside", broker=broker_url or "pgmq://", set_as_current=False)
    options = {"confirm_publish": True}
    if not broker_url:
        # Given a URL, the stock transport loses `?host=` and falls back to localhost. It reads key=value form.
        options = {"conn_string": make_conninfo(**conninfo_to_dict(database_url)), "init_extension": False}
    app.conf.update(
        {"task_default_queue": "executor", "task_default_queue_type": "quorum", "broker_pool_limit": 0} | settings,
        broker_transport_options=options,
    )
    return app


def send(producer, *many_kwargs):
    with producer.connection_for_write() as connection:
        for kwargs in many_kwargs:
            producer.send_task("executor.execute", queue="executor", kwargs=kwargs, connection=connection)


def drain(producer, queue):
    """Take all that waits in a queue."""
    with producer.connection_for_write() as connection:
        channel = connection.default_channel
        return list(map(channel.message_to_python, iter(lambda: channel.basic_get(queue, no_ack=True), None)))


class ConsumerProcess:
    """Runs `consume`. Those that share a directory share their record of events."""

    def __init__(self, broker_url, database_url, directory, **environment):
        self._directory = directory
        (directory / "events").touch()
        with open(directory / "output", "a") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-m", __name__, broker_url or "", database_url, directory],
                cwd=Path(__file__).parents[2],
                env=os.environ | environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        try:
            self.process.communicate(timeout=15)
        finally:
            self.process.kill()

    @property
    def output(self):
        return (self._directory / "output").read_text()

    def events(self, kind):
        lines = (self._directory / "events").read_text().split("\n")[:-1]
        return [kwargs for seen, kwargs in map(json.loads, lines) if seen == kind]

    def wait_for(self, kind, count=1):
        wait_until(lambda: len(self.events(kind)) >= count, 60, f"{count} x {kind}")
        return self.events(kind)


def consume(broker_url, database_url, directory):
    """Append each event to a file. While the file `away` exists, the ledger is said to be unavailable."""
    logging.basicConfig(level=logging.DEBUG)
    logs.set_level("info")
    leased.LEASE_SECONDS = int(os.environ.get("MESSAGE_LEASE_SECONDS", leased.LEASE_SECONDS))
    events = os.open(directory / "events", os.O_WRONLY | os.O_APPEND)

    def record(kind, kwargs=None):
        os.write(events, json.dumps([kind, kwargs]).encode() + b"\n")

    def execute(kwargs):
        if (directory / "away").exists():
            record("tried", kwargs)
            raise SchemaMismatch("run migrate") if kwargs.get("old_schema") else DatabaseUnavailable("it is away")
        if "raise" in kwargs:
            raise ValueError(kwargs["raise"])
        record("executed", kwargs)

    consumer = Consumer(
        broker_url, database_url, ["executor", "slow-lane"], on_wake=lambda: record("woken"), on_execute=execute
    )
    consumer.start()
    sys.stdin.read()
    consumer.stop()


if __name__ == "__main__":
    consume(sys.argv[1] or None, sys.argv[2], Path(sys.argv[3]))
