"""From settings to a database, with the queue's tables if it is the broker too."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from executor.errors import ConfigurationError, SchemaMismatch
from executor.ledger.connection.database import Database
from executor.settings import EMBEDDED, Settings, origin

if TYPE_CHECKING:
    from sqlalchemy import Connection


def open_database(settings: Settings, on_start: Callable[[], None] = lambda: None) -> Database:
    """Opens no connection, and starts no embedded cluster, until it is first used."""
    url = settings.database_url
    if not url:
        raise _no_url()

    def start() -> str:
        found = _start_embedded(settings) if url.strip() == EMBEDDED else url
        on_start()
        return found

    return Database(
        start,
        pool_size=settings.pool_size,
        tool_pool_size=settings.tool_pool_size,
        lease=settings.lease_seconds,
        needs_fsync=not settings.durable_without_fsync,
    )


def migrate(settings: Settings, database: Database) -> str | None:
    """Bring the schema up to date, and return the revision that it had."""
    from executor.ledger.schema.migrate import upgrade

    return upgrade(database, lambda connection: install_queue(settings, connection))


def install_queue(settings: Settings, connection: "Connection") -> None:
    if not settings.broker_url:
        from executor.broker import pgmq

        pgmq.install(connection)


def embedded_folder(settings: Settings) -> Path:
    from executor.embedded.location import locate

    return locate(settings.data_dir, origin())


def _no_url() -> ConfigurationError:
    above = next((folder for folder in Path.cwd().parents if os.path.isfile(folder / ".env")), None)
    unread = f"{above / '.env'} is read only by a program started in {above}. Start there, or set" if above else "Set"
    return ConfigurationError(
        f"EXECUTOR_DATABASE_URL is not set. {unread} it to postgresql://USER:PASSWORD@HOST/DATABASE, "
        "or to `embedded` for a private ledger on this machine alone."
    )


def _start_embedded(settings: Settings) -> str:
    """A new cluster is given its schema. An existing one is only ever changed by `executor migrate`."""
    from executor import embedded

    folder = embedded_folder(settings)
    url = embedded.start(folder)
    database = Database(lambda: url)
    try:
        database.connect().close()
    except SchemaMismatch as error:
        if error.code == "schema_missing" and migrate(settings, database) is None:
            # Not a log line, which a level could hide: an empty ledger knows of no earlier effect.
            print(f"Created a new, empty ledger in {str(folder)!r}.", file=sys.stderr)
    return url
