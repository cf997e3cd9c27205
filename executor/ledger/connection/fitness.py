"""Whether a database can be trusted with the ledger. Each new connection asks."""

from typing import Any

import psycopg

from executor.errors import ConfigurationError, SchemaMismatch
from executor.ledger.schema.tables import REVISION, metadata

# Each table that numbers its rows, with that column.
NUMBERED = {table.name: column.name for table in metadata.tables.values() for column in table.c if column.identity}

_BEHIND = " OR ".join(
    f"""CASE WHEN has_sequence_privilege('executor.{table}_{column}_seq', 'USAGE, SELECT') THEN
        (SELECT max({column}) FROM executor.{table})
            > coalesce(pg_sequence_last_value('executor.{table}_{column}_seq'), 0) END"""
    for table, column in NUMBERED.items()
)


def check_server(version: int, is_durable: bool) -> None:
    if version < 150000:
        raise ConfigurationError("The ledger needs PostgreSQL 15 or later. Upgrade the server.")
    if not is_durable:
        raise ConfigurationError(
            "The database runs with fsync off, so a crash could lose a commit and repeat an effect. "
            "Set fsync = on and reload the server. If its storage keeps every commit without fsync, as Neon's does, "
            "set EXECUTOR_DURABLE_WITHOUT_FSYNC=true.",
            code="unsafe_database",
        )


def check_ledger(connection: psycopg.Connection[Any], is_migrated: bool) -> None:
    found = connection.execute("SELECT version_num FROM executor.alembic_version").fetchone() if is_migrated else None
    if found is None:
        raise SchemaMismatch("The database has no ledger yet. Run `executor migrate`.", code="schema_missing")
    if found[0] != REVISION:
        raise unknown_revision(found[0])
    if connection.execute(f"SELECT 1 WHERE {_BEHIND}").fetchone():
        raise stale_sequences()


def unknown_revision(found: str) -> SchemaMismatch:
    advice = "Stop every process that uses it" if found < REVISION else "Upgrade this package"
    return SchemaMismatch(
        f"The ledger's schema is at revision {found}, and this version knows {REVISION}. "
        f"{advice}, then run `executor migrate`."
    )


def is_from_stale_sequence(error: BaseException) -> bool:
    if not isinstance(error, psycopg.errors.UniqueViolation):
        return False
    return NUMBERED.get(error.diag.table_name or "") == "id" and (error.diag.constraint_name or "").endswith("_pkey")


def stale_sequences() -> ConfigurationError:
    return ConfigurationError(
        "The ledger's sequences are behind its rows, as they are after logical replication. "
        "Run `executor migrate`, which moves them on.",
        code="sequences_behind",
    )
