"""The bytes that a call adds to the schema's tables and indexes, before any vacuum and after a plain one."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from benchmarks.service import shop
from benchmarks.speed import ours, work

CALLS = 10_000

_TABLES = "FROM pg_class WHERE relnamespace = 'executor'::regnamespace AND relkind IN ('r', 'm')"


@contextmanager
def weighing(where: str, url: str, calls: int) -> Iterator[None]:
    with psycopg.connect(url, autocommit=True) as connection:

        def size() -> int:
            [(total,)] = connection.execute(f"SELECT sum(pg_total_relation_size(oid))::bigint {_TABLES}")
            return total

        for (table,) in connection.execute(f"SELECT oid::regclass::text {_TABLES}").fetchall():
            connection.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
        empty = size()
        yield
        written = (size() - empty) / calls
        connection.execute("VACUUM")
        vacuumed = (size() - empty) / calls
    work.report(f"Stored for a call, {where}", text=f"{written:,.0f} bytes, and {vacuumed:,.0f} after `VACUUM`")


def main() -> None:
    if work.wanted("in_process"):
        requests = ours.requests(CALLS)
        with shop.ledger() as url, weighing("in process", url, len(requests)), shop.make(url) as app:
            for request in requests:
                shop.checked(app.execute(**request))
    if work.wanted("queued"):
        requests = ours.requests(CALLS)
        with (
            shop.ledger() as url,
            shop.queue(database_url=url) as (client, _),
            weighing("through a worker", url, len(requests)),
        ):
            ours.collect(ours.submit_all(client, requests))


if __name__ == "__main__":
    main()
