"""The tools that these works call, with default settings. Each effect is one line in the effects file."""

import asyncio
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from subprocess import Popen
from typing import Any

import sqlalchemy as sa

from benchmarks.speed import ours, work
from benchmarks.speed.ours import checked
from executor import Client, Executor, ToolContext, ToolError, Unknown
from tests.support.servers import free_port, new_database, wait_until

SLOW_SECONDS = 0.5
AUTHORIZED = Path(work.EFFECTS + ".authorized")  # a byte for each run of the hook


def make(database_url: str) -> Executor:
    app = Executor(database_url=database_url, broker_url=work.BROKER_URL)

    @app.tool(effect="external")
    def refund(order: str, note: str = "") -> dict[str, str]:
        return work.append_line(order, note)

    @app.tool(effect="external")
    def slow(order: str) -> dict[str, str]:
        time.sleep(SLOW_SECONDS)
        return work.append_line(order)

    @app.tool(effect="external")
    async def slow_async(order: str) -> dict[str, str]:
        await asyncio.sleep(SLOW_SECONDS)
        return work.append_line(order)

    @app.tool(effect="external", serialize_by=("account",))
    def debit(order: str, account: str = "shared") -> dict[str, str]:
        return work.append_line(order)

    @app.tool(effect="external", max_concurrency=2)
    def ship(order: str) -> dict[str, str]:
        return work.append_line(order)

    @app.tool(effect="transactional")
    def book(ctx: ToolContext, order: str) -> dict[str, str]:
        ctx.db.execute(sa.text("INSERT INTO bookings VALUES (:order)"), {"order": order})
        return work.append_line(order)

    @app.tool(effect="read")
    def track(order: str) -> dict[str, str]:
        return {"order": order, "history": work.BIG[:400]}

    @app.tool(effect="external")
    def decline(order: str) -> None:
        raise ToolError("The card was declined.")

    @app.tool(effect="external")
    def vanish(order: str) -> None:
        raise Unknown("The line went dead.")

    @app.tool(effect="external")
    def wire(order: str) -> None:
        """Needs approval, and never gets it."""

    @app.tool(effect="external")
    def erase(order: str) -> None:
        """Is denied."""

    @app.tool(effect="external")
    def guarded(order: str) -> dict[str, str]:
        return work.append_line(order)

    @guarded.authorize
    def count_and_allow(order: str) -> bool:
        with AUTHORIZED.open("a") as file:
            file.write(".")
        return True

    return app


app = make(work.DATABASE_URL)


def prepare(ledger: Executor = app) -> None:
    ledger.migrate()
    ledger.policy.add(principal="*", tool="*", decision="allow")
    ledger.policy.add(principal="*", tool="wire", decision="approve")
    ledger.policy.add(principal="*", tool="erase", decision="deny")


def execute(request: dict[str, Any]) -> list[Any]:
    return checked(app.execute(**request))


def round_trip(client: Client, request: dict[str, Any]) -> list[Any]:
    return checked(client.submit(**request).wait())


def rate(client: Client, requests: Sequence[dict[str, Any]], at_once: int = work.BULK) -> float:
    """Calls a second, from the first `submit_many` until every result is in hand."""
    began = time.perf_counter()
    held = ours.collect(ours.submit_all(client, requests, at_once))
    return len(held) / (time.perf_counter() - began)


@contextmanager
def workers(number: int, *options: str, **environment: str) -> Iterator[list[Popen[bytes]]]:
    """Workers that have each said that they are ready."""
    log = Path(work.LOG)
    log.touch()
    earlier = log.read_bytes().count(b"worker_ready")
    command = ("-m", "executor", "worker", "--app", f"{__name__}:app", *options)
    with ExitStack() as stack:
        started = [stack.enter_context(work.process(*command, **environment)) for _ in range(number)]
        wait_until(lambda: log.read_bytes().count(b"worker_ready") == earlier + number, 120, "the workers")
        yield started


@contextmanager
def queue(
    *options: str, database_url: str = work.DATABASE_URL, broker_url: str = ""
) -> Iterator[tuple[Client, Popen[bytes]]]:
    """A client with no tools, and a worker that has run its first calls."""
    with (
        Client(database_url=database_url, broker_url=broker_url) as client,
        workers(1, *options, BENCH_DATABASE_URL=database_url, BENCH_BROKER_URL=broker_url) as [worker],
    ):
        for request in ours.requests(50):
            round_trip(client, request)
        yield client, worker


@contextmanager
def ledger() -> Iterator[str]:
    """The URL of a further ledger on the same server, with the rules and no calls."""
    with new_database(work.DATABASE_URL) as url:
        with make(url) as fresh:
            prepare(fresh)
        yield url


@contextmanager
def listening(*arguments: str, **environment: str) -> Iterator[int]:
    """A server process, and the port that it was given as its last argument."""
    port = free_port()
    with work.process(*arguments, str(port), **environment):
        wait_until(lambda: _accepts(port), 60, "the server")
        yield port


def server(database_url: str = work.DATABASE_URL) -> AbstractContextManager[int]:
    return listening("-m", "executor", "serve", "--app", f"{__name__}:app", "--port", BENCH_DATABASE_URL=database_url)


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
