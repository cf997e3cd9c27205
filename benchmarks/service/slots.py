"""One worker with 200 slots of a slow tool: its share of the ideal rate, and the connections that it takes."""

import threading
import time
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
        with shop.queue("--concurrency", str(SLOTS)) as (client, _), counting_connections() as counts:
            requests = ours.requests(4000, tool)
            began = time.perf_counter()
            for some in work.batches(requests, SLOTS):  # so that the submitter is not what limits the rate
                client.submit_many(some)
            work.await_effects()
            rate = len(requests) / (time.perf_counter() - began)
        work.report(
            f"{SLOTS} slots of a {shop.SLOW_SECONDS} s tool, {kind}",
            text=f"{rate:.0f}/s, {rate / IDEAL:.0%} of the ideal, on {max(counts)} connections",
        )


if __name__ == "__main__":
    main()
