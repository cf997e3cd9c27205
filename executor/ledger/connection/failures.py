"""The driver's errors as our own, sorted into those that need a fix and those that are worth another try.

The server's text can quote stored values, so only a failure to connect is quoted.
"""

import psycopg
import sqlalchemy as sa
from psycopg import errors

from executor.errors import ConfigurationError, DatabaseUnavailable, ExecutorError, SchemaMismatch
from executor.ledger.connection import fitness, witness
from executor.ledger.connection.deadlines import Silent
from executor.ledger.connection.durability import Unconfirmed

# Another transaction got in the way. The connection is sound, and every statement of ours is safe to run again.
RACES = (errors.DeadlockDetected, errors.UniqueViolation, errors.SerializationFailure, errors.LockNotAvailable)
# The SQLSTATE classes that blame the statement or its values. Any other state may pass, such as one that a pooler or
# a hosted service has made up.
_BLAMES_STATEMENT = ("21", "22", "23", "3F", "42", "54", "P0")


class Locked(DatabaseUnavailable):
    """Another transaction holds a lock that the statement needs."""

    def __init__(self, message: str = "Another transaction holds a lock in the ledger. See pg_locks.", **code: str):
        super().__init__(message, **code)


class Refused(ExecutorError):
    """The database blames the statement."""

    code = "database_error"


class BadValue(Refused):
    """It blames what was sent, so no repair of the database would help either."""


def is_servers_trouble(error: BaseException) -> bool:
    """For a tool's transaction, where a deadlock or a bad value would be the tool's own doing."""
    state = getattr(error, "sqlstate", None) or ""
    is_of_server = state.startswith(("08", "53100", "53300", "57P", "58", witness.LOST))
    return is_of_server or isinstance(error, Unconfirmed) or fitness.is_from_stale_sequence(error)


def may_pass(error: BaseException) -> bool:
    if isinstance(error, RACES):
        return not fitness.is_from_stale_sequence(error)
    if state := getattr(error, "sqlstate", None):
        return not state.startswith(_BLAMES_STATEMENT)
    # The driver's own errors have no state. Nor has a reply that was cut off, which is a plain `DatabaseError`.
    return not isinstance(error, psycopg.DataError | psycopg.ProgrammingError)


def translate(error: BaseException, password: str | None) -> ExecutorError:
    state = getattr(error, "sqlstate", None)
    match error:
        case sa.exc.TimeoutError():
            return DatabaseUnavailable("No database connection came free in time. The database may be stalled.")
        case Silent():
            return DatabaseUnavailable(
                f"The database gave {error}. It, its synchronous standby or a proxy before it may be stalled."
            )
        case Unconfirmed():
            return DatabaseUnavailable(
                "The wait for the database's synchronous standby was cancelled, so a failover could still undo this. "
                "Check the standby, and try again."
            )
        case errors.LockNotAvailable():
            return Locked()
        case errors.ReadOnlySqlTransaction() | errors.FeatureNotSupported():  # the second is for SET ... READ WRITE
            return DatabaseUnavailable(
                f"The database takes no writes (SQLSTATE {state}). Unless a switchover is under way, "
                "check that EXECUTOR_DATABASE_URL leads to the primary."
            )
        case errors.UndefinedTable() | errors.UndefinedColumn() | errors.InvalidSchemaName():
            return SchemaMismatch(
                "The ledger's tables are not the ones that this version knows. Run `executor migrate`."
            )
        case errors.InsufficientPrivilege():
            return ConfigurationError(f"The database role lacks a privilege: {error.diag.message_primary}.")
        case _ if fitness.is_from_stale_sequence(error):
            return fitness.stale_sequences()
        case _ if not may_pass(error):
            kind = BadValue if isinstance(error, psycopg.DataError) or (state or "").startswith("54") else Refused
            return kind(f"The database refused a statement ({f'SQLSTATE {state}' if state else type(error).__name__}).")
        case _ if state and not state.startswith(("08", "57P")):
            return DatabaseUnavailable(
                f"The database refused a statement for now ({type(error).__name__}, SQLSTATE {state}). See its log."
            )
        case psycopg.errors.ProtocolViolation(diag=said) if not said.source_file:  # a pooler's own words
            return DatabaseUnavailable(f"The pooler cannot reach the database ({said.message_primary}). See its log.")
    cause = f"{type(error).__name__}, SQLSTATE {state}" if state else str(error).partition("\n")[0]
    cause = cause.replace(password, "***") if password else cause
    return DatabaseUnavailable(
        f"Cannot reach the database ({cause}). Check EXECUTOR_DATABASE_URL, and that the server is up."
    )
