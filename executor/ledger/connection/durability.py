"""An answer from the database counts only once a failover to its synchronous standby could not undo it.

PostgreSQL commits on the primary first, and then waits for the standby. If that wait is cancelled, or its backend or
the server ends, everyone can read a commit that the standby lacks. So where there is a standby, every transaction of
ours writes to the log, even one that only reads. Its commit then waits, and since the log is sent in order, a wait
that ends well vouches for all that the transaction saw. A wait that is cut short is treated as a lost reply.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import psycopg

from executor.ledger.connection import deadlines
from executor.ledger.connection.witness import Witness

# Only the settings that wait for less than a flush are raised; `remote_apply` and the like stay.
# The only sign of a cancelled wait is a warning, so warnings must reach us.
_SETTINGS = """
    set_config('synchronous_commit', CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
        THEN 'on' ELSE current_setting('synchronous_commit') END, {local}),
    set_config('client_min_messages', 'warning', {local})"""
FOR_SESSION = _SETTINGS.format(local="false")
FOR_TRANSACTION = _SETTINGS.format(local="true")

HAS_STANDBY = "current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery()"
# A transaction ID alone would not make the commit wait. This needs no table and no grant, and leaves nothing to vacuum.
_WRITE_TO_LOG = "pg_logical_emit_message(true, 'executor', '')"

_LOOK_SECONDS = 1.0  # a reload can name a standby while our connections are open


class Unconfirmed(psycopg.OperationalError):
    """The transaction committed on the primary, and the standby may not have it."""


class Connection(deadlines.Connection):
    """The driver's connection, which would otherwise take a commit whose wait was cancelled for a success."""

    backend = 0  # its process on the server, unless there is a pooler
    runners: Sequence[Callable[..., Any]] = ()  # for a statement that commits by itself, and for one in a transaction
    latest_event: Witness | None = None  # that its present transaction has written or read

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._cancelled_waits: list[None] = []
        self.add_notice_handler(partial(_note_cancelled_wait, self._cancelled_waits))

    def commit(self) -> None:
        super().commit()
        self.check_commit()

    def check_commit(self) -> None:
        """For the commits that do not go through `commit`."""
        if self._cancelled_waits:
            self._cancelled_waits.clear()
            raise Unconfirmed


def _note_cancelled_wait(waits: list[None], notice: psycopg.errors.Diagnostic) -> None:
    # The warning has no code of its own and its text is translated, so it is known by where the server raised it.
    if notice.severity_nonlocalized == "WARNING" and (notice.source_file or "").endswith("syncrep.c"):
        waits.append(None)


class Standby:
    """Whether the server has a synchronous standby. Finding out takes no round trip of its own."""

    def __init__(self) -> None:
        self.present = False
        self._absent_until = -math.inf

    def note(self, present: bool, asked_at: float) -> None:
        self.present = present
        self._absent_until = -math.inf if present else asked_at + _LOOK_SECONDS

    def begin(self, connection: psycopg.Connection[Any], settings: str) -> int:
        """Open one of `sessions`' transactions, so that its commit waits for any standby. Returns its backend."""
        expected, asked_at = self.present, time.monotonic()
        cursor = connection.execute(f"{settings}, {self._probe(expected)}")
        [(backend, *_, present)] = cursor.set_result(-1).fetchall()
        self.note(present, asked_at)
        if present and not expected:
            connection.execute(f"SELECT {_WRITE_TO_LOG}")
        return int(backend)

    def execute(self, cursor: psycopg.RawCursor[Any], sql: str, parameters: Sequence[Any] | None) -> None:
        """A prepared statement that commits by itself, and waits for any standby."""
        expected, asked_at = self.present, time.monotonic()
        if asked_at < self._absent_until or not reads_ledger(sql):
            cursor.execute(sql, parameters, prepare=True)
            return
        failure = None
        # Two statements of one pipeline share a transaction and a round trip.
        try:
            with cursor.connection.pipeline():
                try:
                    cursor.execute(sql, parameters, prepare=True)
                    probe = cursor.connection.execute(f"SELECT {self._probe(expected)}", prepare=False)
                except psycopg.Error as error:  # if it left the block, the driver would log the errors that follow it
                    failure = error
        except psycopg.Error as error:
            failure = failure or error
        if failure:
            raise failure
        self.note(present := probe.fetchall()[0][-1], asked_at)
        if present and not expected:
            raise Unconfirmed

    @staticmethod
    def _probe(expected: bool) -> str:
        # Left out with no standby, since naming the function takes the right to call it.
        return f"CASE WHEN {HAS_STANDBY} THEN {_WRITE_TO_LOG} END, {HAS_STANDBY}" if expected else HAS_STANDBY


def reads_ledger(sql: str) -> bool:
    """Anything else need not wait. A NOTIFY must not: it would hold a lock on the whole cluster meanwhile."""
    return "executor." in sql


def standby_answers(connection: Connection, seconds: float) -> bool:
    """Whether a commit is confirmed in that time."""
    connection.patience = seconds
    try:
        connection.execute(f"SELECT {FOR_TRANSACTION}, {_WRITE_TO_LOG}")
        connection.check_commit()
    except (Unconfirmed, deadlines.Silent):
        return False
    return True
