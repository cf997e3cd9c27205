"""50,000 calls while another session holds a snapshot, as a long report does, so that no dead row can be removed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import psycopg

from benchmarks.service import shop
from benchmarks.service.timing import compare, each
from benchmarks.speed import ours, work

CALLS = 50_000


@contextmanager
def snapshot_held(url: str) -> Iterator[None]:
    """It has written nothing, so it holds back no other database."""
    with psycopg.connect(url) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        look = "SELECT pg_current_snapshot()::text"
        first = connection.execute(look).fetchone()
        yield
        if connection.execute(look).fetchone() != first:
            raise AssertionError("the snapshot was not held")


def main() -> None:
    calls = f"{work.sized(CALLS):,} calls"
    with (
        shop.ledger() as held_url,
        shop.ledger() as plain_url,
        shop.queue(database_url=held_url) as (held, _),
        shop.queue(database_url=plain_url) as (plain, _),
        snapshot_held(held_url),
    ):
        clients = {"held": held, "none": plain}
        for side, client in clients.items():
            rate = shop.rate(client, ours.requests(CALLS))
            work.report(f"With a snapshot held open: rate over {calls}", side=side, per_second=rate)
        sides = {side: each(partial(shop.round_trip, client), ours.requests(200)) for side, client in clients.items()}
        compare(f"With a snapshot held open: submit and wait after {calls}", sides)


if __name__ == "__main__":
    main()
