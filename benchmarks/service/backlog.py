"""10,000 calls queued behind one limit, beside 1,000. Equal rates mean that time grows no faster than the job."""

from benchmarks.service import shop
from benchmarks.speed import ours, work

LIMITS = {"one `serialize_by` value": "debit", "`max_concurrency=2`": "ship"}


def main() -> None:
    shop.prepare()
    with shop.queue() as (client, _):
        for limit, tool in LIMITS.items():
            for calls in (10_000, 1000):
                requests = ours.requests(calls, tool)
                rate = shop.rate(client, requests)
                work.report(f"Each call of a backlog behind {limit}", side=f"{len(requests):,}", per_second=rate)


if __name__ == "__main__":
    main()
