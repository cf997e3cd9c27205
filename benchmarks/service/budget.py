"""A call under a budget, with 100,000 of the principal's calls inside the window and with 100."""

import time
from contextlib import ExitStack
from datetime import timedelta

from benchmarks.service import history, shop
from benchmarks.service.timing import compare, each
from benchmarks.speed import ours, work
from benchmarks.speed.work import orders, sized
from executor import Executor
from tests.support.servers import new_database


def ledger(url: str, past: int) -> Executor:
    app = shop.make(url)
    shop.prepare(app)
    for order in orders(4):
        app.execute(**ours.request([order]))
    history.multiply(url, past, span=timedelta(hours=12))
    app.policy.add(principal="bot", tool="refund", decision="allow", limit=10_000_000, per="1d")
    return app


def main() -> None:
    with ExitStack() as stack:
        sides = {}
        for past in (sized(100_000), sized(100)):
            app = stack.enter_context(ledger(stack.enter_context(new_database(work.DATABASE_URL)), past))
            began = time.perf_counter()
            shop.checked(app.execute(**ours.request(orders(1))))
            spent = (time.perf_counter() - began) * 1000
            work.report("The first call under a new budget, which counts its window", side=f"{past:,}", ms=[spent])
            [(charged,)] = app.engine.database.run("SELECT count(*) FROM executor.charges")
            if charged < past:
                raise AssertionError(f"the budget counted {charged} of {past} calls")
            sides[f"{past:,}"] = each(lambda one, app=app: shop.checked(app.execute(**one)), ours.requests(400))
        compare("A call under a budget, by calls in its window", sides)


if __name__ == "__main__":
    main()
