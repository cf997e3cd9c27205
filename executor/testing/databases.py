"""Databases that are made for a test and dropped after it. The one that the server's URL names is never written."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import psycopg

from executor.client import Client
from executor.errors import ConfigurationError
from executor.ledger.connection.address import libpq_url
from executor.ledger.connection.database import Database

PGMQ = ""  # as a `broker_url`. None would let the user's own broker in, from a variable or `.env`
_ADMINISTER_LEASE = 3600  # so that a copy or a drop, which waits for a checkpoint, has minutes


class Scratch(NamedTuple):
    name: str
    url: str


@contextmanager
def new_database(server_url: str, copy_of: str | None = None) -> Iterator[Scratch]:
    name = f"executor_test_{secrets.token_hex(6)}"
    _administer(server_url, f"CREATE DATABASE {name}" + (f" TEMPLATE {copy_of}" if copy_of else ""))
    try:
        yield Scratch(name, _with_database(server_url, name))
    finally:
        _administer(server_url, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@contextmanager
def template(server_url: str) -> Iterator[str]:
    with new_database(server_url) as database:
        with Client(database_url=database.url, broker_url=PGMQ) as client:
            client.migrate()
        yield database.name


def _administer(server_url: str, statement: str) -> None:
    server = Database(lambda: server_url, lease=_ADMINISTER_LEASE, needs_fsync=False)  # the ledger's client checks
    with server.translating(), server.connect(check_schema=False) as connection:
        try:
            connection.execute(statement)
        except psycopg.errors.InsufficientPrivilege:
            raise ConfigurationError("The role may not create databases. Run: ALTER ROLE name CREATEDB") from None


def _with_database(server_url: str, name: str) -> str:
    """A `dbname` in the query would beat the path, and lead back to the URL's own database."""
    parts = urlsplit(libpq_url(server_url), allow_fragments=False)
    query = "&".join(pair for pair in parts.query.split("&") if unquote(pair.partition("=")[0]) != "dbname")
    return f"postgresql://{parts.netloc}/{name}" + (f"?{query}" if query else "")
