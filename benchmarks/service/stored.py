"""Calls, queries, recovery and the console with 1,000,000 calls stored, beside 100,000.

Both ledgers have seen the same traffic, one for ten times as long, and the same number of calls wait for a person.
"""

import random
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from functools import partial
from math import inf
from typing import Any

import httpx2
import psycopg

from benchmarks.service import history, shop
from benchmarks.service.timing import Step, compare, each
from benchmarks.speed import ours, work
from benchmarks.speed.work import orders, sized
from executor import Outcome, Status
from executor.engine.worker import rescuer
from executor.testing import propose
from executor.web import keys
from tests.support.servers import new_database

AGENTS = 50
PATIENCE = 3  # seconds for each query or page
EXPIRED = 20  # leases in each sweep


class Ledger:
    def __init__(self, url: str, calls: int, span: timedelta) -> None:
        self.url, self.calls, self.app = url, calls, shop.make(url)
        self.app.configure(log_level="error")  # or each unknown call is a line on the terminal
        shop.prepare(self.app)
        self._run_real_calls()
        history.multiply(url, calls, span=span, agents=AGENTS)
        for number in range(30):
            for tool in ("wire", "vanish"):
                self.app.execute(**ours.request([f"{tool}-{number}"], tool))
        with psycopg.connect(url) as connection:
            [(self.last_event,)] = connection.execute("SELECT max(id) FROM executor.events")
            refs = connection.execute(
                "SELECT ref FROM executor.calls WHERE labels ? 'ticket' AND tenant IS NOT NULL ORDER BY ref LIMIT %s",
                [sized(200)],
            ).fetchall()
        self.samples = random.Random(0).choices([self.app.outcome(ref) for (ref,) in refs], k=sized(200))

    def _run_real_calls(self) -> None:
        """A hundred: mostly pairs of a read and a refund, and a few that fail, are denied or repeat."""
        for number, order in enumerate(orders(45)):
            labels = {"ticket": order, "channel": "mail" if number % 3 else "chat"}
            response = propose(("track", {"order": order}), ("refund", {"order": order}))
            self.app.execute(response, request_id=order, principal="bot", labels=labels)
            if number % 9 == 0:
                response = propose((("decline", "erase", "refund")[number // 9 % 3], {"order": order}, "again"))
                self.app.execute(response, request_id=order, principal="bot")
                self.app.execute(propose(("track", {"order": order}, "once more")), request_id=order, principal="bot")

    def new_calls(self) -> Iterator[Step]:
        self.requests = ours.requests(500)
        return self.replays()

    def replays(self) -> Iterator[Step]:
        return each(lambda request: shop.checked(self.app.execute(**request)), self.requests)

    def query(self, ask: Callable[["Ledger", Outcome], Any]) -> Iterator[Step]:
        def asked(sample: Outcome) -> None:
            if not ask(self, sample):
                raise AssertionError("the query found nothing")

        return each(asked, self.samples)

    def page(self, **filters: Any) -> list[Outcome]:
        return self.app.page(newest_first=True, **filters).items

    def events(self, **filters: Any) -> list[Any]:
        return list(self.app.events(limit=100, **filters))

    def sweeps(self) -> Iterator[Step]:
        """Each finds calls whose worker died between its claim and the tool."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            for sweep in range(sized(50)):
                self.app.submit_many(ours.request([f"lost-{sweep}-{number}"]) for number in range(EXPIRED))
                claimed = connection.execute(
                    """UPDATE executor.jobs SET status = 'running', token = version, attempts = 1, max_attempts = 3,
                           effect = 'external', started_at = now(), due_at = now()
                       WHERE status = 'pending' AND due_at IS NOT NULL"""
                )
                yield partial(rescuer.sweep, self.app.engine, Status.RUNNING)
                if claimed.rowcount != EXPIRED or self.page(status="running"):
                    raise AssertionError("the sweep did not recover every lease")

    @contextmanager
    def signed_in(self) -> Iterator[None]:
        _, key = keys.create(self.app, principal="ada", role="operator", actor="benchmark")
        with (
            shop.server(self.url) as port,
            httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as self.browser,
        ):
            hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', self.browser.get("/sign-in").text)
            self.browser.post("/sign-in", data=dict(hidden, key=key))
            yield

    def visits(self, path: str) -> Iterator[Step]:
        paths = [path.format(call=sample) for sample in self.samples]
        return each(lambda one: self.browser.get(one).raise_for_status(), paths)  # a redirect to sign in raises too


def _around(call: Outcome) -> dict[str, datetime]:
    return {"since": call.created_at - timedelta(hours=6), "until": call.created_at + timedelta(hours=6)}


QUERIES: dict[str, Callable[[Ledger, Outcome], Any]] = {
    "by reference": lambda ledger, call: ledger.app.outcome(call.reference),
    "by request": lambda ledger, call: ledger.page(request_id=call.request_id),
    "by principal": lambda ledger, call: ledger.page(principal=call.principal),
    "by tool": lambda ledger, call: ledger.page(tool="decline"),
    "by status": lambda ledger, call: ledger.page(status="denied"),
    "by two statuses": lambda ledger, call: ledger.page(status=["failed", "unknown"]),
    "by principal and status": lambda ledger, call: ledger.page(principal=call.principal, status="denied", limit=10),
    "by a label of one request": lambda ledger, call: ledger.page(labels={"ticket": call.labels["ticket"]}),
    "by a label of a third of the calls": lambda ledger, call: ledger.page(labels={"channel": "chat"}),
    "by time": lambda ledger, call: ledger.page(**_around(call)),
    "a turn": lambda ledger, call: ledger.app.turn(
        request_id=call.request_id, principal=call.principal, tenant=call.tenant
    ),
    "a call's audit": lambda ledger, call: ledger.app.audit(call.reference),
    "the newest events": lambda ledger, call: ledger.events(after=ledger.last_event - 100),
    "events by request": lambda ledger, call: ledger.events(request_id=call.request_id),
    "events by principal": lambda ledger, call: ledger.events(principal="newcomer"),
    "events by time": lambda ledger, call: ledger.events(**_around(call)),
}

PAGES = {
    "metrics scrape": "/metrics",
    "console, inbox": "/",
    "console, calls": "/calls",
    "console, search": "/calls?q={call.principal}",
    "console, one call": "/calls/{call.reference}",
    "console, overview of an hour": "/overview",
    "console, overview of a month": "/overview?period=30d",
    "console, policy": "/policy",
    "console, tools": "/tools",
}


def main() -> None:
    with ExitStack() as stack:
        ledgers = []
        for calls, days in ((1_000_000, 30), (100_000, 3)):
            url = stack.enter_context(new_database(work.DATABASE_URL))
            ledgers.append(Ledger(url, sized(calls), timedelta(days=days)))
            stack.enter_context(ledgers[-1].app)

        def row(name: str, steps: Callable[..., Iterable[Step]], *arguments: Any, patience: float = inf) -> None:
            compare(f"Stored calls: {name}", {f"{one.calls:,}": steps(one, *arguments) for one in ledgers}, patience)

        row("new call", Ledger.new_calls)
        row("replay", Ledger.replays)
        for name, ask in QUERIES.items():
            row(f"query, {name}", Ledger.query, ask, patience=PATIENCE)
        for ledger in ledgers:
            stack.enter_context(ledger.signed_in())
        for name, path in PAGES.items():
            row(name, Ledger.visits, path, patience=PATIENCE)
        row(f"recovering {EXPIRED} leases", Ledger.sweeps)


if __name__ == "__main__":
    main()
