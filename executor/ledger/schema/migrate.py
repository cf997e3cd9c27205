"""Bringing the schema up to date, from `executor migrate` and from `alembic upgrade head` alike."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from executor.ledger.connection import sessions
from executor.ledger.connection.database import Database, Rows, driver_of
from executor.ledger.connection.fitness import NUMBERED, unknown_revision
from executor.ledger.schema.tables import SCHEMA

_IN_WHEEL = Path(__file__).with_name("migrations")
_SCRIPTS = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "migrations"

ALEMBIC_OPTIONS = {"version_table_schema": SCHEMA}


@contextmanager
def migrating(database: Database) -> Iterator[sa.Connection]:
    """One transaction under a lock: a second migration waits, and then finds nothing to do."""

    def ask(sql: str, /, *parameters: Any) -> Rows:
        """The engine's own connections refuse a schema that is not up to date."""
        with database.translating(), database.connect(check_schema=False) as other:
            return database.runner(other, prepare=False)(sql, *parameters)

    engine = sa.create_engine(
        "postgresql+psycopg://", creator=lambda: database.connect(check_schema=False), poolclass=sa.NullPool
    )
    with database.translating(), engine.execution_options(isolation_level="READ COMMITTED").begin() as connection:
        driver = driver_of(connection)
        database.allow_slow(driver, database.standby.begin(driver, sessions.transaction(600, sessions.STYLES)), run=ask)
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtextextended('executor migrate', 0))")
        # IF NOT EXISTS would still ask for the right to create schemas.
        if not sa.inspect(connection).has_schema(SCHEMA):
            connection.execute(sa.schema.CreateSchema(SCHEMA))
        yield connection


def upgrade(database: Database, also: Callable[[sa.Connection], None]) -> str | None:
    """Migrate, and run `also` in the same transaction. Returns the revision that was there before."""
    config = Config()
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    with migrating(database) as connection:
        found = MigrationContext.configure(connection, opts=ALEMBIC_OPTIONS).get_current_revision()
        if found and found not in {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}:
            raise unknown_revision(found)
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        _advance_sequences(connection)
        also(connection)
    return found


def _advance_sequences(connection: sa.Connection) -> None:
    """Logical replication copies rows, and leaves sequences where they were."""
    for table, column in NUMBERED.items():
        sequence = f"'executor.{table}_{column}_seq'"
        connection.exec_driver_sql(
            f"""SELECT setval({sequence}, max({column})) FROM executor.{table}
                HAVING max({column}) > coalesce(pg_sequence_last_value({sequence}), 0)"""
        )
