"""Behind PgBouncer's transaction pooling, beside a direct connection. Each side has a ledger of its own."""

import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.service import shop
from benchmarks.service.timing import compare, each
from benchmarks.speed import ours, work
from tests.support.servers import PgBouncer, ServerMissing


def in_process(urls: Mapping[str, str]) -> None:
    with ExitStack() as stack:
        sides = {}
        for side, url in urls.items():
            app = stack.enter_context(shop.make(url))
            sides[side] = each(lambda one, app=app: shop.checked(app.execute(**one)), ours.requests(1000))
        compare("Behind PgBouncer: a new call, in process", sides)


def queued(urls: Mapping[str, str]) -> None:
    with ExitStack() as stack:
        clients = {side: stack.enter_context(shop.queue(database_url=url))[0] for side, url in urls.items()}
        if work.wanted("round_trip"):
            sides = {side: each(partial(shop.round_trip, one), ours.requests(300)) for side, one in clients.items()}
            compare("Behind PgBouncer: submit and wait", sides)
        for side, client in clients.items():
            if work.wanted("rate_1"):
                requests = ours.requests(3000)
                began = time.perf_counter()
                held = ours.collect([client.submit(**one) for one in requests])
                rate = len(held) / (time.perf_counter() - began)
                work.report("Behind PgBouncer: rate, one call a submit", side=side, per_second=rate)
            if work.wanted("bulk"):
                rate = shop.rate(client, ours.requests(10_000))
                work.report("Behind PgBouncer: rate, submit_many", side=side, per_second=rate)


def main() -> None:
    folder = Path(tempfile.mkdtemp(dir=Path(work.EFFECTS).parent))
    with shop.ledger() as behind, shop.ledger() as direct, PgBouncer(folder, behind) as pooler:
        urls = {"pooled": pooler.url, "direct": direct}
        if work.wanted("new"):
            in_process(urls)
        if work.wanted("round_trip", "rate_1", "bulk"):
            queued(urls)


if __name__ == "__main__":
    try:
        main()
    except ServerMissing as missing:
        print(f"skipped: {missing}", file=sys.stderr)
