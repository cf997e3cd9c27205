"""One worker with 200 slots of a slow tool: its share of the ideal rate, and the connections that it takes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from benchmarks.service import shop
from benchmarks.speed import ours, work

SLOTS = 200
IDEAL = SLOTS / shop.SLOW_SECONDS

_CONNECTIONS = """SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""


@contextmanager
def counting_connections() -> Iterator[list[int]]:
    """Everyone's but the counter's own. Pools keep theirs open, so ten looks a second miss none."""
    counts, done = [], threading.Event()

    def count() -> None:
        with psycopg.connect(work.DATABASE_URL, autocommit=True) as connection:
            while not done.wait(0.1):
                counts.extend(connection.execute(_CONNECTIONS).fetchone())

    counter = threading.Thread(target=count)
    counter.start()
    try:
        yield counts
    finally:
        done.set()
        counter.join()


def main() -> None:
    with shop.app:
        shop.prepare()
    for kind, tool in (("plain", "slow"), ("async", "slow_async")):
        if not work.wanted(kind):
            continue
        with shop.queue("--concurrency", str(SLOTS)) as (client, _), counting_connections() as counts:
            rate = shop.rate(client, ours.requests(4000, tool), at_once=SLOTS)
        work.report(
            f"{SLOTS} slots of a {shop.SLOW_SECONDS} s tool, {kind}",
            text=f"{rate:.0f}/s, {rate / IDEAL:.0%} of the ideal, on {max(counts)} connections",
        )


if __name__ == "__main__":
    main()
