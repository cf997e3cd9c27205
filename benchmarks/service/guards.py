"""The other paths that a call can take, each beside a plain new call, in process."""

from collections.abc import Iterable
from typing import Any

import psycopg

from benchmarks.service import shop
from benchmarks.service.timing import compare, each
from benchmarks.speed import ours, work
from executor.testing import propose

CALLS = 400


def row(name: str, requests: Iterable[dict[str, Any]], status: str = "succeeded") -> None:
    measured = each(lambda request: shop.checked(shop.app.execute(**request), status), requests)
    compare(name, {"this": measured, "a plain call": each(shop.execute, ours.requests(CALLS))})


def repeat(order: str) -> dict[str, Any]:
    """Run a call, and return the same again under a new call ID."""
    shop.execute(request := ours.request([order]))
    return request | {"response": propose(("refund", {"order": order}, "again"))}


def main() -> None:
    shop.prepare()
    number = work.sized(CALLS)
    row("A duplicate", [repeat(order) for order in work.orders(number)], "duplicate")
    row("A denied call", [ours.request([f"denied-{at}"], "erase") for at in range(number)], "denied")
    row("A call with `serialize_by`", ours.requests(CALLS, "debit"))
    with psycopg.connect(work.DATABASE_URL, autocommit=True) as connection:
        connection.execute("CREATE TABLE bookings (name text)")
        row("A transactional tool", ours.requests(CALLS, "book"))
        if (kept := connection.execute("TABLE bookings").rowcount) != number:
            raise AssertionError(f"{kept} rows were committed for {number} calls")


if __name__ == "__main__":
    main()
