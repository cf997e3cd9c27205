"""Queues in the ledger's own database, through PGMQ's SQL functions.

kombu's transport drops `sslmode` and `?host=` from the URL, obeys DATABASE_URL, and stops for good on a malformed row.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from executor.broker.address import REJECTED_QUEUE, SILENCE_SECONDS
from executor.broker.leased import Lease, Store
from executor.calls import DEFAULT_QUEUE
from executor.errors import ConfigurationError
from executor.ledger.connection import deadlines

if TYPE_CHECKING:
    from sqlalchemy import Connection

_LONGEST_NAME = 47
_IS_INSTALLED = "SELECT 1 WHERE to_regclass('pgmq.meta') IS NOT NULL"
# Looking first spares a lock on a busy queue, and lets a role that may not create tables use one that exists.
_CREATE = "SELECT pgmq.create(%(name)s) WHERE to_regclass('pgmq.q_' || %(name)s) IS NULL"
_DEFAULTS = {
    "connect_timeout": str(SILENCE_SECONDS),
    "keepalives_idle": "10",
    "tcp_user_timeout": "20000",
    "application_name": "executor-broker",
}


def install(connection: "Connection") -> None:
    """Install PGMQ if it is missing, and our queues, as part of the connection's transaction."""
    connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('executor.pgmq'))")
    if not connection.exec_driver_sql(_IS_INSTALLED).first():
        from pgmq import install_pgmq_from_sql

        install_pgmq_from_sql(conn=connection.connection.driver_connection)
    for queue in (DEFAULT_QUEUE, REJECTED_QUEUE):
        connection.exec_driver_sql(_CREATE, {"name": queue})


class PgmqStore(Store):
    """Every statement stands alone and none is prepared, as PgBouncer's transaction mode needs."""

    def __init__(self, url: str) -> None:
        conninfo = make_conninfo("", **{**_DEFAULTS, **conninfo_to_dict(url)})
        self._db = deadlines.Connection.connect(conninfo, autocommit=True, prepare_threshold=None)
        self._db.patience = SILENCE_SECONDS
        if not self._db.execute(_IS_INSTALLED).fetchone():
            self.close()
            raise ConfigurationError("PGMQ is not installed in the ledger's database. Run: executor migrate")

    def create(self, queue: str) -> None:
        self._db.execute(_CREATE, {"name": _name(queue)})

    def put(self, queue: str, envelope: str) -> None:
        self._db.execute("SELECT pgmq.send(%s, %s::jsonb)", (_name(queue), envelope))

    def take(self, queues: Sequence[str], most: int, seconds: int) -> list[Lease]:
        names = {_name(queue): queue for queue in queues}
        # An array, whose length the planner knows. Guessing at a thousand queues, it would compile each poll.
        rows = self._db.execute(
            "SELECT msg_id, name, message::text FROM unnest(%s::text[]) name, pgmq.read(name, %s, %s)",
            (list(names), seconds, most),
        )
        return [Lease(names[name], number, envelope) for number, name, envelope in sorted(rows)]

    def extend(self, leases: Sequence[Lease], seconds: int) -> None:
        for lease in leases:
            self._db.execute(
                "SELECT 1 FROM pgmq.set_vt(%s, %s::bigint, %s::integer)", (_name(lease.queue), lease.receipt, seconds)
            )

    def delete(self, lease: Lease) -> None:
        self._db.execute("SELECT pgmq.delete(%s, %s::bigint)", (_name(lease.queue), lease.receipt))

    def move(self, lease: Lease, queue: str) -> None:
        self.create(queue)
        self._db.execute(
            "SELECT pgmq.send(%s, %s::jsonb), pgmq.delete(%s, %s::bigint)",
            (_name(queue), lease.envelope, _name(lease.queue), lease.receipt),
        )

    def close(self) -> None:
        self._db.close()


def _name(queue: str) -> str:
    """PGMQ makes a table of each queue. Punctuation is replaced as kombu does it, so that producers agree."""
    name = re.sub(r"[^a-z0-9]", "_", queue.lower())
    if len(name) <= _LONGEST_NAME:
        return name
    return name[: _LONGEST_NAME - 12] + hashlib.sha256(name.encode()).hexdigest()[:12]
