"""One call's wait behind another tenant's 50,000, beside its wait for an idle worker."""

import time

from benchmarks.service import shop
from benchmarks.speed import ours, work
from executor import Client

BACKLOG = 50_000
TRIES = 20


def wait_ms(client: Client) -> float:
    request = ours.request(work.orders(1)) | {"tenant": "small"}
    began = time.perf_counter()
    shop.round_trip(client, request)
    return (time.perf_counter() - began) * 1000


def main() -> None:
    with shop.app:
        shop.prepare()
    with shop.queue() as (client, _):
        idle = [wait_ms(client) for _ in range(TRIES)]
    with Client(database_url=work.DATABASE_URL, broker_url="") as client:
        # With no worker yet, so that the whole backlog stands in front of the first try.
        backlog = ours.submit_all(client, [one | {"tenant": "large"} for one in ours.requests(BACKLOG)])
        with shop.workers(1):
            backlog[0].wait()
            behind = [wait_ms(client)]
            while len(behind) < TRIES and work.effects_missing() > len(backlog) / 2:
                behind.append(wait_ms(client))
            ours.collect(backlog)
    name = f"One call behind another tenant's {len(backlog):,}"
    work.report(name, side="behind them", ms=behind)
    work.report(name, side="alone", ms=idle)


if __name__ == "__main__":
    main()
