"""The transaction that a `transactional` tool writes in, and that only we can commit.

It starts by inserting a row that breaks a deferred foreign key. Any commit fails and keeps nothing, whether it comes
through SQLAlchemy, the driver or plain SQL, until we delete that row just before our own.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
import sqlalchemy as sa
from psycopg import sql

from executor.errors import ExecutorError
from executor.ledger.calls import lookups
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged
from executor.ledger.connection import durability, failures, sessions
from executor.ledger.connection.database import Database, driver_of

# What one tool leaves on its session must not reach the next, which may be another tenant's.
_RESET = """
    CLOSE ALL; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; DISCARD TEMP; DISCARD SEQUENCES;
    SELECT pg_advisory_unlock_all()"""
# A pooler sets these for each client, so that there a reset would lose the client's own values.
_FROM_STARTUP = ("application_name", "client_encoding", "DateStyle", "TimeZone", "search_path")
_TERMINATE = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1::int AND backend_xid = $2::xid"


class TransactionEnded(Exception):
    """The tool committed or rolled back, so none of its writes is kept."""


class LedgerTrouble(Exception):
    """The database failed the attempt, through no fault of the tool's. Its writes are kept only with its outcome."""

    def __init__(self, cause: ExecutorError, *, had_begun: bool) -> None:
        self.cause, self.had_begun = cause, had_begun


class ToolTransaction:
    def __init__(self, database: Database, connection: sa.Connection, token: int) -> None:
        self.connection = connection
        self._database = database
        self._driver = driver_of(connection)
        self._token = token
        self._lock = threading.Lock()
        self._backend: tuple[int, str] | None = None  # its process and its transaction
        self._is_over = False

    def begin(self, timeout: float) -> None:
        """The server itself ends a transaction that outlives its tool's timeout, and with it the tool's locks."""
        fresh = f"{_RESET}; {self._session()}; SET LOCAL statement_timeout = {sessions.milliseconds(timeout + 1)}"
        self.connection.begin()
        cursor = self._driver.execute(
            f"""{sessions.transaction(timeout + 1, fresh)};
                INSERT INTO executor.commit_guards VALUES ({self._token:d}, -1)
                RETURNING pg_backend_pid(), pg_current_xact_id()::xid::text"""
        )
        [backend] = cursor.set_result(-1).fetchall()
        self._backend = backend
        self._database.allow_slow(self._driver, backend[0])

    def finish(self, transition: Transition) -> Applied:
        """Write the outcome beside the tool's writes. Commit only if it won."""
        if self.connection.closed:  # by the tool, so the driver's connection may be another call's by now
            raise TransactionEnded
        run = self._database.runner(self._driver, prepare=False)
        idle = sessions.milliseconds(max(self._database.patience, 2))
        # The tool may have taken a role that cannot write the ledger, or changed what a commit waits for.
        cursor = self._driver.execute(
            f"""RESET ROLE; {sessions.STYLES}; SELECT {durability.FOR_TRANSACTION};
                SET LOCAL idle_in_transaction_session_timeout = {idle};
                DELETE FROM executor.commit_guards WHERE token = {self._token:d};
                SET CONSTRAINTS ALL IMMEDIATE"""  # a commit that failed would skip the reset that follows it
        )
        if not cursor.set_result(-2).rowcount:
            raise TransactionEnded
        [applied] = apply_if_unchanged(run, [transition])
        if applied.won:
            return applied
        # Waiters are shown the call as it stands, and no commit will vouch for what this transaction read.
        self._end("ROLLBACK")
        return applied._replace(
            record=lookups.read_whole(self._database.run, [transition.record.ref])[transition.record.ref]
        )

    def commit(self) -> None:
        """Raises if the reply is lost or the standby has not confirmed it, though it may have committed."""
        self._end("COMMIT")
        self._database.note_commit(self._driver)

    def interrupt(self) -> None:
        """From another thread: stop the statement that is running, and free the connection's place in the pool."""
        with self._lock, suppress(psycopg.Error, sa.exc.SQLAlchemyError):
            if not self.connection.closed:
                self.connection.detach()
                self._driver.cancel_safe(timeout=2)

    def is_trouble(self, error: BaseException) -> bool:
        """Whether an error that ended the attempt is the database's doing, and not the tool's."""
        if isinstance(error, psycopg.errors.IdleInTransactionSessionTimeout):
            return True  # a tool that took too long has been reported by now
        return self._driver.broken or self._backend is None or failures.is_servers_trouble(error)

    def close(self) -> None:
        """Roll back whatever was not committed."""
        if self.connection.closed:
            return
        with suppress(psycopg.Error, sa.exc.SQLAlchemyError):
            if not (self._is_over or self._driver.closed):
                self._end("ROLLBACK")
        is_lost = self._driver.closed
        with self._lock, suppress(sa.exc.SQLAlchemyError, psycopg.Error):
            if is_lost:
                self.connection.invalidate()
            self.connection.close()
        if is_lost and self._backend:
            # A server that has not heard would keep the tool's locks, and the next attempt would wait for them.
            with suppress(ExecutorError):
                self._database.run(_TERMINATE, *self._backend)

    def _end(self, verb: str) -> None:
        """A pooler keeps one message on one server connection, so the reset reaches the session that the tool had."""
        self._is_over = True
        self._driver.execute(f"{verb}; {_RESET}; {self._session()}" if self._database.pooled else verb)

    def _session(self) -> str:
        """What to set again after a reset."""
        if not self._database.pooled:
            return "SET default_transaction_read_only = on"
        kept = self.connection.connection.info
        if "session" not in kept:
            values = {name: self._driver.info.parameter_status(name) for name in _FROM_STARTUP}
            sets = (f"set_config('{name}', {sql.quote(value)}, false)" for name, value in values.items() if value)
            kept["session"] = f"SELECT {', '.join(sets)}"
        return str(kept["session"])


@contextmanager
def tool_transaction(database: Database, token: int, timeout: float) -> Iterator[ToolTransaction]:
    try:
        with database.translating():
            transaction = ToolTransaction(database, database.for_tools.connect(), token)
    except ExecutorError as error:
        raise LedgerTrouble(error, had_begun=False) from None
    had_begun = False
    try:
        transaction.begin(timeout)
        had_begun = True
        yield transaction
    except Exception as error:
        cause = getattr(error, "orig", error)
        if had_begun and _ended_by_tool(cause):
            raise TransactionEnded from None
        if transaction.is_trouble(cause):
            cause = cause if isinstance(cause, psycopg.Error) else psycopg.OperationalError("the connection was lost")
            raise LedgerTrouble(database.translate(cause), had_begun=had_begun) from None
        raise
    finally:
        transaction.close()


def _ended_by_tool(error: BaseException) -> bool:
    if isinstance(error, psycopg.errors.ForeignKeyViolation):
        return error.diag.constraint_name == "tool_must_not_commit"
    return isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
