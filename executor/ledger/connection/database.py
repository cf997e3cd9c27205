"""Connections to the ledger's database, and its failures turned into our own errors."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import orjson
import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.json import set_json_loads

from executor.errors import ConfigurationError, DatabaseUnavailable, ExecutorError, SchemaMismatch
from executor.ledger.connection import durability
from executor.ledger.connection.durability import Connection, Standby, Unconfirmed
from executor.ledger.schema.tables import REVISION

T = TypeVar("T")
Rows = list[tuple[Any, ...]]

# Applied unless the URL says otherwise, so that a server that vanished is noticed in seconds.
_CONNECTION_DEFAULTS = {
    "application_name": "executor",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "client_encoding": "UTF8",
}

# The engine's statements are planned once, perhaps on an empty table, and each is a few index lookups at any size.
_ENGINE_SESSION = f"""
    SELECT {durability.FOR_SESSION};
    SET default_transaction_isolation = 'read committed'; SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off"""

# A process that freezes in a transaction must not keep its locks for good.
_TRANSACTION = f"""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED READ WRITE;
    SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;
    SET LOCAL idle_in_transaction_session_timeout = {{idle}}; SELECT {durability.FOR_TRANSACTION}"""

# Another transaction got in the way. Every statement of ours is safe to run again.
_RACES = (psycopg.errors.DeadlockDetected, psycopg.errors.UniqueViolation, psycopg.errors.SerializationFailure)
_AWAY = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.ReadOnlySqlTransaction,  # a primary that has become a replica
    psycopg.errors.IdleInTransactionSessionTimeout,
)
_PATIENCE = 3.0  # seconds for which a statement whose reply was lost or unconfirmed is sent again


class Run(Protocol):
    """Runs one statement, whose parameters are `$1`, `$2`..., and returns its rows."""

    def __call__(self, sql: str, /, *parameters: Any) -> Rows: ...


def as_json(value: Any) -> str:
    """A set of rows travels as one JSON parameter, which is far cheaper to build than an array for each column."""
    return orjson.dumps(value).decode()


def listed(parameter: int) -> str:
    """The texts of the JSON array in that parameter, as an SQL array."""
    return f"ARRAY(SELECT json_array_elements_text(${parameter}::json))"


def transaction_settings(idle_seconds: float) -> str:
    return _TRANSACTION.format(idle=min(max(round(idle_seconds * 1000), 1), 2**31 - 1))


def libpq_url(url: str) -> str:
    """Accept SQLAlchemy's spelling too, and refuse what libpq cannot read without quoting it."""
    url = re.sub(r"^postgres(ql)?(\+\w+)?://", "postgresql://", url.strip())
    # An unescaped @ or / in a password puts part of it in another field, which libpq's errors would quote.
    if re.fullmatch(r"postgresql://([^/?@]*@)?[^@?]*(\?.*)?", url):
        with suppress(psycopg.Error, UnicodeError):
            if re.fullmatch("[0-9,]*", str(conninfo_to_dict(url).get("port", ""))):
                return url
        # Past a user's @, nothing can be a piece of the password that has slipped into the query.
        for name in re.findall(r"[?&](\w{1,40})=", url) if re.fullmatch(r"[^?]*@[^@]*", url) else ():
            if name != "ssl" and name.encode() not in {option.keyword for option in psycopg.pq.Conninfo.parse(b"")}:
                raise ConfigurationError(
                    f"EXECUTOR_DATABASE_URL has the parameter `{name}`, which PostgreSQL does not know. Remove it."
                )
    raise ConfigurationError(
        "EXECUTOR_DATABASE_URL is not a PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST/DATABASE, "
        "with any special characters percent-encoded, or `embedded`."
    )


class Database:
    """Small pools, each opened on first use: for the engine's statements, other queries, and tools' transactions."""

    def __init__(
        self, url: Callable[[], str], *, pool_size: int = 4, tool_pool_size: int = 10, idle_seconds: float = 30
    ) -> None:
        self._find_url = url
        self._settings = transaction_settings(max(idle_seconds, 2))
        self._engine = self._pool(self._connect_for_engine, pool_size, pool_reset_on_return=None)
        self._queries = self._pool(self._connect_for_queries, pool_size, pool_pre_ping=True)
        self.for_tools = self._pool(self._connect_for_tools, tool_pool_size, pool_pre_ping=True)
        # Claims can wait for locks until the pool is empty, which must hold up neither a result nor a lease.
        self._own = [self._pool(self._connect_for_engine, 1, pool_reset_on_return=None) for _ in range(2)]
        self.for_leases = partial(self._run_on, self._own[0])
        self.pooled = False  # behind PgBouncer or the like, where nothing may be left on a session
        self.standby = Standby()

    @cached_property
    def url(self) -> str:
        return libpq_url(self._find_url())

    def connect(self, *, check_schema: bool = True) -> Connection:
        """A new autocommit connection, to a server that keeps its commits and has the schema that we know."""
        options: dict[str, Any] = _CONNECTION_DEFAULTS | conninfo_to_dict(self.url)
        with self.translating():
            connection = Connection.connect(autocommit=True, prepare_threshold=None, **options)
            try:
                self._inspect(connection, check_schema)
            except BaseException:
                connection.close()
                raise
        set_json_loads(orjson.loads, connection)
        return connection

    def run(self, sql: str, /, *parameters: Any) -> Rows:
        """One statement, committed. It is sent again if its reply is lost or unconfirmed, so it must be guarded."""
        return self._run_on(self._engine, sql, *parameters)

    def for_results(self, sql: str, /, *parameters: Any) -> Rows:
        """`run`, never behind other work. An idle pool is used, since one backend answers sooner than two by turns."""
        pool: Any = self._engine.pool
        is_idle = pool.size() > 1 and not pool.checkedout()
        return self._run_on(self._engine if is_idle else self._own[1], sql, *parameters)

    def transact(self, work: Callable[[Run], T]) -> T:
        """Several statements, committed together. `work` too may be run again."""
        return self._attempt(self._engine, work, None)

    @contextmanager
    def begin(self) -> Iterator[sa.Connection]:
        """A transaction for queries that are built from filters, and for work that is not the engine's."""
        with self.translating(), self._queries.begin() as connection:
            self.standby.begin(driver_of(connection), self._settings)
            yield connection

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            raise self._translate(getattr(error, "orig", error)) from None

    def close(self) -> None:
        for pool in (self._engine, self._queries, self.for_tools, *self._own):
            pool.dispose()

    def _run_on(self, pool: sa.Engine, sql: str, /, *parameters: Any) -> Rows:
        return self._attempt(pool, lambda run: run(sql, *parameters), sql)

    def _attempt(self, pool: sa.Engine, work: Callable[[Run], T], only_statement: str | None) -> T:
        give_up_at = 0.0
        while True:
            try:
                return self._once(pool, work, only_statement)
            except DatabaseUnavailable:  # could not connect, so nothing was sent this time
                if time.monotonic() > give_up_at:
                    raise
                time.sleep(0.1)
            except (*_RACES, *_AWAY) as error:
                if _is_past_a_limit(error):
                    raise self._translate(error) from None
                give_up_at = give_up_at or time.monotonic() + _PATIENCE
                if time.monotonic() > give_up_at:
                    raise self._translate(error) from None
                time.sleep(0.002)
            except (psycopg.Error, sa.exc.TimeoutError) as error:
                raise self._translate(error) from None

    def _once(self, pool: sa.Engine, work: Callable[[Run], T], only_statement: str | None) -> T:
        lent = pool.raw_connection()
        try:
            connection: Connection = lent.driver_connection  # type: ignore[assignment]
            alone, within = lent.info.get("runners") or lent.info.setdefault("runners", self._runners(connection))
            if only_statement and not (self.pooled and durability.reads_ledger(only_statement)):
                result = work(alone)
            else:
                self.standby.begin(connection, f"BEGIN; {self._settings}")
                result = work(within)
                connection.commit()
            connection.check_commit()
            return result
        except _RACES:
            connection.rollback()
            raise
        except BaseException:
            lent.invalidate()
            raise
        finally:
            lent.close()

    def _runners(self, connection: Connection) -> tuple[Run, Run]:
        """For a statement that commits by itself, and for one within a transaction."""
        prepare = not self.pooled
        return runner(connection, prepare=prepare, standby=self.standby if prepare else None), runner(
            connection, prepare=prepare
        )

    def _inspect(self, connection: psycopg.Connection[Any], check_schema: bool) -> None:
        asked_at = time.monotonic()
        [(pid, fsync, migrated, has_standby)] = connection.execute(
            f"""SELECT pg_backend_pid(), current_setting('fsync')::bool,
                    to_regclass('executor.alembic_version') IS NOT NULL, {durability.HAS_STANDBY}"""
        )
        self.standby.note(has_standby, asked_at)
        self.pooled = pid != connection.info.backend_pid  # a pooler makes up the process ID that it announces
        if connection.info.server_version < 150000:
            raise ConfigurationError("The ledger needs PostgreSQL 15 or later. Upgrade the server.")
        if not fsync:
            raise ConfigurationError(
                "The database runs with fsync off, so a crash could lose a commit and repeat an effect. "
                "Set fsync = on and reload the server.",
                code="unsafe_database",
            )
        if not check_schema:
            return
        found = connection.execute("SELECT version_num FROM executor.alembic_version").fetchone() if migrated else None
        if found is None:
            raise SchemaMismatch("The database has no ledger yet. Run `executor migrate`.", code="schema_missing")
        if found[0] != REVISION:
            raise unknown_revision(found[0])

    def _connect_for_engine(self) -> psycopg.Connection[Any]:
        connection = self.connect()
        if not self.pooled:
            connection.execute(_ENGINE_SESSION)
        return connection

    def _connect_for_queries(self) -> psycopg.Connection[Any]:
        connection = self.connect()
        connection.autocommit = False
        return connection

    def _connect_for_tools(self) -> psycopg.Connection[Any]:
        """Read-only unless we say so: a tool that ends our transaction can write nothing in the next one."""
        connection = self.connect()
        if not self.pooled:
            connection.execute("SET default_transaction_read_only = on")
        connection.autocommit = False
        connection.read_only = True
        return connection

    @staticmethod
    def _pool(connect: Callable[[], psycopg.Connection[Any]], size: int, **options: Any) -> sa.Engine:
        return sa.create_engine(
            "postgresql+psycopg://",
            creator=connect,
            pool_size=size,
            max_overflow=0,
            pool_use_lifo=True,
            hide_parameters=True,
            use_native_hstore=False,
            **options,
        )

    def _translate(self, error: BaseException) -> ExecutorError:
        """The server's own text can quote stored values, so only a failure to connect is quoted."""
        if isinstance(error, sa.exc.TimeoutError):
            return DatabaseUnavailable("No database connection came free in time. The database may be stalled.")
        if isinstance(error, Unconfirmed):
            return DatabaseUnavailable(
                "The wait for the database's synchronous standby was cancelled, so a failover could still undo this. "
                "Check the standby, and try again."
            )
        state = getattr(error, "sqlstate", None)
        if isinstance(error, psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn):
            return SchemaMismatch(
                "The ledger's tables are not the ones that this version knows. Run `executor migrate`."
            )
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return ConfigurationError(f"The database role lacks a privilege: {error.diag.message_primary}.")
        if not isinstance(error, (*_AWAY, *_RACES)) or _is_past_a_limit(error):
            return ExecutorError(f"The database refused a statement (SQLSTATE {state}).", code="database_error")
        cause = f"{type(error).__name__}, SQLSTATE {state}" if state else str(error).partition("\n")[0]
        if password := conninfo_to_dict(self.url).get("password"):
            cause = cause.replace(str(password), "***")
        return DatabaseUnavailable(
            f"Cannot reach the database ({cause}). Check EXECUTOR_DATABASE_URL, and that the server is up."
        )


def _is_past_a_limit(error: BaseException) -> bool:
    """The driver files these with outages, but waiting cures none of them."""
    return str(getattr(error, "sqlstate", "")).startswith("54")


def driver_of(connection: sa.Connection) -> Connection:
    return connection.connection.driver_connection  # type: ignore[return-value]


def runner(connection: psycopg.Connection[Any], *, prepare: bool, standby: Standby | None = None) -> Run:
    """Statements straight on the driver's connection, each with a cursor of its own that remembers its types.

    Give `standby` if each commits by itself.
    """
    cursors: dict[str, psycopg.RawCursor[Any]] = {}
    connection.prepare_threshold = 1_000_000 if prepare else None  # nothing is prepared unless asked for below

    def run(sql: str, /, *parameters: Any) -> Rows:
        cursor = cursors.get(sql)
        if cursor is None:
            cursor = cursors[sql] = psycopg.RawCursor(connection)
        if standby:
            standby.execute(cursor, sql, parameters or None)
        else:
            cursor.execute(sql, parameters or None, prepare=prepare)
        return [] if cursor.rownumber is None else cursor.fetchall()

    return run


def unknown_revision(found: str) -> SchemaMismatch:
    advice = "Stop every process that uses it" if found < REVISION else "Upgrade this package"
    return SchemaMismatch(
        f"The ledger's schema is at revision {found}, and this version knows {REVISION}. "
        f"{advice}, then run `executor migrate`."
    )
