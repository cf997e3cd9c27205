"""The longest that an event loop stands still while an `async` tool's result is redacted and stored."""

import asyncio
import time
from typing import Any

from benchmarks import guards
from benchmarks.service import shop
from benchmarks.speed import ours, work

TICK_SECONDS = 0.001
RESULTS = {"0.9 MB": guards.orders(900_000, secret_every=1), "2 KB": guards.orders(2000, secret_every=1)}


@shop.app.tool(effect="external")
async def export(order: str, size: str) -> list[dict[str, object]]:
    work.append_line(order)
    return RESULTS[size]


async def longest_stall_ms(request: dict[str, Any], records: list[dict[str, object]]) -> float:
    call, longest = asyncio.ensure_future(shop.app.aexecute(**request)), 0.0
    while not call.done():
        began = time.perf_counter()
        await asyncio.sleep(TICK_SECONDS)
        longest = max(longest, time.perf_counter() - began - TICK_SECONDS)
    [outcome] = call.result().outcomes
    if outcome.truncated or len(outcome.result) != len(records) or outcome.result[-1] == records[-1]:
        raise AssertionError("the result was not stored whole and redacted")
    return longest * 1000


async def main() -> None:
    shop.prepare()
    for size, records in RESULTS.items():
        stalls = [await longest_stall_ms(request, records) for request in ours.requests(21, "export", size=size)]
        # The first call also connects and imports.
        work.report("The event loop's longest stall in a call, by its result", side=size, ms=stalls[1:])


if __name__ == "__main__":
    asyncio.run(main())
