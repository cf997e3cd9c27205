"""Long turns and large payloads, each beside a smaller job of its kind."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any

from benchmarks.service import shop
from benchmarks.service.timing import compare, each
from benchmarks.speed import ours, work
from benchmarks.speed.work import orders

TURNS = ceil(15 * work.SCALE)


def turns(where: str, run: Callable[[dict[str, Any]], object]) -> None:
    for kind, ordered in (("ordered", True), ("unordered", False)):
        sides = {
            f"{calls} calls": each(run, [ours.request(orders(calls)) | {"ordered": ordered} for _ in range(TURNS)])
            for calls in (128, 8)
        }
        compare(f"A long turn, {kind}, {where}", sides)


def main() -> None:
    shop.prepare()
    turns("in process", shop.execute)
    with shop.queue() as (client, _):
        round_trip = partial(shop.round_trip, client)
        turns("queued", round_trip)
        notes = {"1 MB": work.BIG * 10, "100 KB": work.BIG}
        sides = {size: each(round_trip, ours.requests(30, note=note)) for size, note in notes.items()}
        compare("Large arguments and result, queued", sides)


if __name__ == "__main__":
    main()
