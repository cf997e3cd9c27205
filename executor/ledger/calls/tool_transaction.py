"""The transaction that a `transactional` tool writes in, and that only we can commit.

It starts by inserting a row that breaks a deferred foreign key. Any commit fails and keeps nothing, whether it comes
through SQLAlchemy, the driver or plain SQL, until we delete that row just before our own.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
import sqlalchemy as sa

from executor.ledger.calls import lookups
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged
from executor.ledger.connection import durability
from executor.ledger.connection.database import Database, driver_of, runner, transaction_settings

# What one tool sets on its session must not reach the next, which may be another tenant's.
_FRESH_SESSION = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED READ WRITE;
    RESET ALL; RESET ROLE; DISCARD TEMP; SET default_transaction_read_only = on; SELECT pg_advisory_unlock_all();"""


class TransactionEnded(Exception):
    """The tool committed or rolled back, so none of its writes is kept."""


class ToolTransaction:
    def __init__(self, database: Database, connection: sa.Connection, token: int, timeout: float, lease: float) -> None:
        self.connection = connection
        self._database = database
        self._driver = driver_of(connection)
        self._token = token
        self._lease = lease
        self._lock = threading.Lock()
        # The server itself ends a transaction that outlives its tool's timeout, and with it the tool's locks.
        limit = min(round(timeout * 1000) + 1000, 2**31 - 1)
        connection.exec_driver_sql(
            f"{'' if database.pooled else _FRESH_SESSION} {transaction_settings(limit / 1000)};"
            f" SET LOCAL statement_timeout = {limit};"
            f" INSERT INTO executor.commit_guards VALUES ({token:d}, -1)"
        )

    def finish(self, transition: Transition) -> Applied:
        """Write the outcome beside the tool's writes. Commit only if it won."""
        run = runner(self._driver, prepare=False)
        run("RESET ROLE")  # the tool may have taken one that cannot write the ledger
        if not run(f"DELETE FROM executor.commit_guards WHERE token = {self._token:d} RETURNING 1"):
            raise TransactionEnded
        idle = min(round(max(self._lease, 2) * 1000), 2**31 - 1)
        # The tool may also have changed what a commit waits for.
        run(f"SELECT set_config('idle_in_transaction_session_timeout', '{idle}', true), {durability.FOR_TRANSACTION}")
        [applied] = apply_if_unchanged(run, [transition])
        if applied.won:
            return applied
        # Waiters are shown the call as it stands, and no commit will vouch for what this transaction read.
        self._driver.rollback()
        return applied._replace(
            record=lookups.read_whole(self._database.run, [transition.record.ref])[transition.record.ref]
        )

    def commit(self) -> None:
        """Raises if the reply is lost or the standby has not confirmed it, though it may have committed."""
        self._driver.commit()

    def interrupt(self) -> None:
        """From another thread: stop the statement that is running, and free the connection's place in the pool."""
        with self._lock, suppress(psycopg.Error, sa.exc.SQLAlchemyError):
            if not self.connection.closed:
                self.connection.detach()
                self._driver.cancel_safe(timeout=2)

    def close(self) -> None:
        with self._lock:
            self.connection.close()


@contextmanager
def tool_transaction(database: Database, token: int, timeout: float, lease: float) -> Iterator[ToolTransaction]:
    """Rolls back on the way out whatever was not committed."""
    connection = database.for_tools.connect()
    transaction = None
    try:
        yield (transaction := ToolTransaction(database, connection, token, timeout, lease))
    except BaseException as error:
        if _ended_by_tool(getattr(error, "orig", error)):
            connection.invalidate()
            raise TransactionEnded from None
        raise
    finally:
        with suppress(sa.exc.SQLAlchemyError, psycopg.Error):
            (transaction or connection).close()


def _ended_by_tool(error: BaseException) -> bool:
    if isinstance(error, psycopg.errors.ForeignKeyViolation):
        return error.diag.constraint_name == "tool_must_not_commit"
    return isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
