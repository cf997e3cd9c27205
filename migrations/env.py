"""Alembic's way in. `executor migrate` hands over its connection; the `alembic` command gets one here."""

import sys

from alembic import context
from sqlalchemy import Connection

from executor.errors import ExecutorError
from executor.ledger.schema.migrate import ALEMBIC_OPTIONS, migrating
from executor.ledger.schema.tables import SCHEMA, metadata
from executor.settings import load_settings
from executor.wiring import install_queue, open_database


def run(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=metadata,
        include_schemas=True,
        include_name=lambda name, kind, _parents: kind != "schema" or name == SCHEMA,
        **ALEMBIC_OPTIONS,
    )
    context.run_migrations()


if context.is_offline_mode():
    sys.exit("These migrations need a connection to the database; run them without --sql.")
elif "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    try:
        settings = load_settings()
        with migrating(open_database(settings)) as connection:
            run(connection)
            install_queue(settings, connection)
    except ExecutorError as error:
        sys.exit(error.message)
