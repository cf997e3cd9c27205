"""Running statements on the ledger's database: each with a deadline, and again if its reply is lost."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import orjson
import psycopg
import sqlalchemy as sa
from psycopg.types.json import set_json_loads

from executor.errors import DatabaseUnavailable, ExecutorError
from executor.ledger.connection import address, durability, failures, fitness, sessions, witness
from executor.ledger.connection.deadlines import Silent
from executor.ledger.connection.durability import Connection, Standby
from executor.ledger.connection.pool import Pool, Share, share
from executor.ledger.connection.witness import Witness

T = TypeVar("T")
Rows = list[tuple[Any, ...]]

_RETRY_SECONDS = 3.0  # for which a statement that failed for a passing reason is sent again
_LONGEST_PAUSE = 0.25
_LEAST_PATIENCE = 0.5
_FIRST_PATIENCE = 1.5  # a new backend is slow at first
_LONG_SILENCE = 8.0  # a statement gets three tries, and more until one has been silent for this long
_LONGEST_CONNECT = 5  # the driver makes it two seconds at least
_POOL_SECONDS = 30.0

_IS_WORKING = """
    SELECT 1 FROM pg_stat_activity WHERE pid = $1::int AND state NOT LIKE 'idle%'
        AND coalesce(wait_event, '') NOT IN ('ClientRead', 'ClientWrite', 'SyncRep')"""
_TERMINATE = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid IN (SELECT json_array_elements_text($1::json)::int) AND wait_event = 'ClientRead'
        AND backend_xid IS NOT NULL AND application_name = current_setting('application_name')"""


class Run(Protocol):
    """Runs one statement, whose parameters are `$1`, `$2`..., and returns its rows."""

    def __call__(self, sql: str, /, *parameters: Any) -> Rows: ...


def as_json(value: Any) -> str:
    """A set of rows travels as one JSON parameter, which is far cheaper to build than an array for each column."""
    return orjson.dumps(value).decode()


def listed(parameter: int) -> str:
    """The texts of the JSON array in that parameter, as an SQL array."""
    return f"ARRAY(SELECT json_array_elements_text(${parameter}::json))"


class _Haste(threading.local):
    gives_up_on_locks = False


class Database:
    """Small pools, each opened on first use: for the engine's statements, other queries, and tools' transactions."""

    def __init__(
        self,
        url: Callable[[], str],
        *,
        pool_size: int = 4,
        tool_pool_size: int = 10,
        lease: float = 30,
        needs_fsync: bool = True,
    ) -> None:
        self.patience = max(lease / 6, _LEAST_PATIENCE)  # so a renewal or a result can be sent again within its lease
        self.pooled = False  # behind PgBouncer or the like, where nothing may be left on a session
        self.standby = Standby()
        self.witness: Witness | None = None
        self.on_lost_commit: Callable[[Witness], None] = lambda _: None
        self._find_url = url
        self._needs_fsync = needs_fsync
        self._engine_transaction = sessions.engine_transaction(max(self.patience, 1))
        self._query_transaction = sessions.query_transaction(max(lease, 10))
        self._haste = _Haste()
        self._abandoned: list[int] = []  # the backends of connections that went silent
        self._pool, self._common = Pool(self._connect_for_engine), share(pool_size)
        self._queries = _sqlalchemy_pool(self._connect_for_queries, pool_size)
        self.for_tools = _sqlalchemy_pool(self._connect_for_tools, tool_pool_size)
        # One statement, committed. It is sent again if its reply is lost or unconfirmed, so it must be guarded.
        self.run: Run = partial(self._run, self._common)
        # The same. Claims can use up their share, which must hold up neither a result nor a lease.
        self.for_results: Run = partial(self._run, share(1))
        self.for_leases: Run = partial(self._run, share(1))

    @cached_property
    def url(self) -> str:
        return address.libpq_url(self._find_url())

    def connect(self, *, check_schema: bool = True) -> Connection:
        """A new autocommit connection, to a server that keeps its commits and has the schema that we know."""
        with self.translating():
            options = address.options(self.url)
            options.setdefault("connect_timeout", math.ceil(min(self.patience, _LONGEST_CONNECT)))
            connection = Connection.connect(autocommit=True, prepare_threshold=None, **options)
            connection.patience = max(self.patience, _FIRST_PATIENCE)
            try:
                self._inspect(connection, check_schema)
            except BaseException:
                connection.close()
                raise
        connection.patience = self.patience
        set_json_loads(orjson.loads, connection)
        return connection

    def transact(self, work: Callable[[Run], T]) -> T:
        """Several statements, committed together. `work` too may be run again."""
        return self._attempt(self._common, work, None)

    @contextmanager
    def begin(self) -> Iterator[sa.Connection]:
        """A transaction for queries that are built from filters, and for work that is not the engine's."""
        with self.translating(), self._queries.begin() as connection:
            driver = driver_of(connection)
            self.allow_slow(driver, self.standby.begin(driver, self._query_transaction))
            yield connection

    def allow_slow(self, connection: Connection, backend: int, run: Run | None = None) -> None:
        """Until it goes back to its pool, silence counts only while that backend is not at work."""

        def is_working() -> bool:
            try:
                return bool((run or self.run)(_IS_WORKING, backend))
            except ExecutorError:
                return False

        connection.is_working = is_working

    def without_waiting(self, work: Callable[[], T]) -> T:
        """Its statements raise `Locked` the first time that they meet a lock which is not soon released."""
        self._haste.gives_up_on_locks = True
        try:
            return work()
        finally:
            self._haste.gives_up_on_locks = False

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            raise self.translate(getattr(error, "orig", error)) from None

    def translate(self, error: BaseException) -> ExecutorError:
        return failures.translate(error, address.options(self.url).get("password"))

    def runner(self, connection: Connection, *, prepare: bool, commits: bool = False) -> Run:
        """Statements straight on the driver's connection, each with a cursor of its own that remembers its types."""
        cursors: dict[str, psycopg.RawCursor[Any]] = {}
        connection.prepare_threshold = 1_000_000 if prepare else None  # nothing is prepared unless asked for below

        def run(sql: str, /, *parameters: Any) -> Rows:
            cursor = cursors.get(sql)
            if cursor is None:
                cursor = cursors[sql] = psycopg.RawCursor(connection)
            if is_witnessed := bool(parameters) and parameters[-1] is witness.LATEST:
                parameters = (*parameters[:-1], *(self.witness or (None, None)))
            if commits and prepare:
                self.standby.execute(cursor, sql, parameters or None)
            else:
                cursor.execute(sql, parameters or None, prepare=prepare)
            rows = [] if cursor.rownumber is None else cursor.fetchall()
            if is_witnessed and rows:
                connection.latest_event = Witness(*rows[-1][:2])
            return rows

        return run

    def note_commit(self, connection: Connection) -> None:
        """Raises unless the standby has confirmed it."""
        event, connection.latest_event = connection.latest_event, None
        connection.check_commit()
        if event and (self.witness is None or self.witness.at < event.at):
            self.witness = event

    def refresh_witness(self) -> None:
        """Check the witness, and take anyone's latest event as the next."""
        self.run(witness.REFRESH, witness.LATEST)

    def close(self) -> None:
        self._pool.empty()
        self._queries.dispose()
        self.for_tools.dispose()

    def _run(self, places: Share, sql: str, /, *parameters: Any) -> Rows:
        return self._attempt(places, lambda run: run(sql, *parameters), sql)

    def _attempt(self, places: Share, work: Callable[[Run], T], only_statement: str | None) -> T:
        give_up_at, pause, patience = 0.0, 0.001, self.patience
        while True:
            try:
                return self._once(places, work, only_statement, patience)
            except DatabaseUnavailable:  # could not connect, so nothing was sent this time
                if time.monotonic() > give_up_at:
                    raise
            except Silent as error:
                if patience >= max(4 * self.patience, _LONG_SILENCE):
                    raise self.translate(error) from None
                patience *= 2  # it may only have been slow
            except psycopg.Error as error:
                if error.sqlstate == witness.LOST and self.witness:
                    self.on_lost_commit(self.witness)
                    continue
                give_up_at = give_up_at or time.monotonic() + _RETRY_SECONDS
                is_in_haste = self._haste.gives_up_on_locks and isinstance(error, psycopg.errors.LockNotAvailable)
                if is_in_haste or time.monotonic() > give_up_at or not failures.may_pass(error):
                    raise self.translate(error) from None
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    def _once(self, places: Share, work: Callable[[Run], T], only_statement: str | None, patience: float) -> T:
        connection, is_sound = self._pool.take(places, _POOL_SECONDS), False
        try:
            connection.patience, connection.latest_event = patience, None
            alone, within = connection.runners
            if self._abandoned:
                self._end_abandoned(alone)
            if only_statement and not (self.pooled and durability.reads_ledger(only_statement)):
                result = work(alone)
            else:
                self.standby.begin(connection, self._engine_transaction)
                result = work(within)
                connection.commit()
            self.note_commit(connection)
            is_sound = True
            return result
        except failures.RACES as error:
            connection.rollback()
            is_sound = failures.may_pass(error)
            raise
        except psycopg.Error:
            if connection.went_silent:  # in a pipeline, the driver's next error hides it
                self._pool.empty()  # whatever stopped one connection may have stopped them all
                self._abandoned += [] if self.pooled else [connection.backend]
                raise Silent(f"no answer within {patience:g} s") from None
            raise
        finally:
            self._pool.give_back(places, connection, is_sound=is_sound)

    def _end_abandoned(self, run: Run) -> None:
        """A backend that got only half of a pipeline keeps its locks, and neither a cancel nor a timeout ends that."""
        backends, self._abandoned = self._abandoned, []
        with suppress(psycopg.errors.InsufficientPrivilege):
            run(_TERMINATE, as_json(backends))

    def _inspect(self, connection: Connection, check_schema: bool) -> None:
        asked_at = time.monotonic()
        [(pid, fsync, is_migrated, has_standby)] = connection.execute(
            f"""SELECT pg_backend_pid(), current_setting('fsync')::bool,
                    to_regclass('executor.alembic_version') IS NOT NULL, {durability.HAS_STANDBY}"""
        )
        self.standby.note(has_standby, asked_at)
        connection.backend = pid
        self.pooled = pid != connection.info.backend_pid  # a pooler makes up the process ID that it announces
        fitness.check_server(connection.info.server_version, fsync or not self._needs_fsync)
        if check_schema:
            fitness.check_ledger(connection, is_migrated)

    def _connect_for_engine(self) -> Connection:
        connection = self.connect()
        prepare = not self.pooled
        if prepare:
            with self.translating():
                connection.execute(sessions.ENGINE_SESSION)
        connection.runners = [self.runner(connection, prepare=prepare, commits=alone) for alone in (True, False)]
        return connection

    def _connect_for_queries(self) -> Connection:
        connection = self.connect()
        connection.autocommit = False
        return connection

    def _connect_for_tools(self) -> Connection:
        """Read-only unless we say so: a tool that ends our transaction can write nothing in the next one."""
        connection = self.connect()
        if not self.pooled:
            connection.execute("SET default_transaction_read_only = on")
        connection.autocommit = False
        connection.read_only = True
        return connection


def _sqlalchemy_pool(connect: Callable[[], Connection], size: int) -> sa.Engine:
    pool = sa.create_engine(
        "postgresql+psycopg://",
        creator=connect,
        pool_size=size,
        max_overflow=0,
        pool_use_lifo=True,
        pool_pre_ping=True,
        hide_parameters=True,
        use_native_hstore=False,
    )
    sa.event.listen(pool, "checkin", _forget_transaction)
    return pool


def _forget_transaction(connection: Connection | None, _: object) -> None:
    if connection:
        connection.is_working = connection.latest_event = None


def driver_of(connection: sa.Connection) -> Connection:
    return connection.connection.driver_connection  # type: ignore[return-value]
