"""This product, with its default settings: policy, redaction, audit and logs are all on."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from benchmarks.speed import work
from benchmarks.speed.work import orders, sized, wanted
from executor import Client, Executor, Turn
from executor.testing import propose

SETTINGS = {"database_url": work.DATABASE_URL, "broker_url": work.BROKER_URL}
app = Executor(**SETTINGS)


@app.tool(effect="external")
def refund(order: str, note: str = "") -> dict[str, str]:
    return work.append_line(order, note)


@app.tool(effect="external")
async def refund_async(order: str, note: str = "") -> dict[str, str]:
    return work.append_line(order, note)


def prepare() -> None:
    app.migrate()
    app.policy.add(principal="bot", tool="refund*", decision="allow")


def request(some: Sequence[str], tool: str = "refund", **arguments: str) -> dict[str, Any]:
    """Built before the clock starts, as a model's SDK would have built it."""
    response = propose(*[(tool, {"order": order, **arguments}) for order in some])
    return {"response": response, "request_id": some[0], "principal": "bot"}


def requests(number: int, tool: str = "refund", **arguments: str) -> list[dict[str, Any]]:
    return [request([order], tool, **arguments) for order in orders(sized(number))]


def worker(module: str = "benchmarks.speed.ours", *options: str) -> AbstractContextManager[Any]:
    return work.process("-m", "executor", "worker", "--app", f"{module}:app", *options)


def checked(turn: Turn, status: str = "succeeded") -> list[Any]:
    """The turn's results. A time means nothing if its calls ended some other way."""
    if strays := [outcome for outcome in turn.outcomes if outcome.status != status]:
        raise AssertionError(f"expected {status}: {strays[0]}")
    return turn.results


def submit_all(client: Client, inputs: Sequence[dict[str, Any]], at_once: int = work.BULK) -> list[Turn]:
    return [turn for some in work.batches(inputs, at_once) for turn in client.submit_many(some)]


def collect(turns: Sequence[Turn]) -> list[Any]:
    """Every call's result. Turns that are awaited together share their reads."""

    async def gather() -> list[Any]:
        held = []
        for some in work.batches(turns, 100):  # more at once only feed the garbage collector
            await some[-1]
            for turn in await asyncio.gather(*(turn.async_wait() for turn in some)):
                held += checked(turn)
        return held

    return asyncio.run(gather())


def in_process() -> None:
    def execute(one: dict[str, Any]) -> object:
        return app.execute(**one).results

    async def aexecute(one: dict[str, Any]) -> object:
        return (await app.aexecute(**one)).results

    if wanted("new", "replay", "replay_elsewhere"):
        work.latency("new", execute, inputs := requests(1500))
        work.latency("replay", execute, inputs)
        app.close()  # which forgets what it has seen
        work.latency("replay_elsewhere", execute, inputs)
    if wanted("large"):
        work.latency("large", execute, requests(150, note=work.BIG))
    if wanted("threads"):
        work.in_threads("threads", execute, requests(4000))
    if wanted("tasks"):
        asyncio.run(work.in_tasks("tasks", aexecute, requests(4000, "refund_async")))


def queued() -> None:
    with Client(**SETTINGS) as client, worker():
        for one in requests(100):
            client.submit(**one).wait()
        if wanted("round_trip"):
            work.latency("round_trip", lambda one: client.submit(**one).wait().results, requests(600))
        if wanted("rate_1"):
            inputs = requests(3000)
            with work.rate("rate_1", len(inputs)) as held:
                held += collect([client.submit(**one) for one in inputs])
        if wanted("rate_8"):
            everything = orders(sized(6000))
            inputs = [request(some) for some in work.batches(everything, 8)]
            with work.rate("rate_8", len(everything)) as held:
                held += collect([client.submit(**one, ordered=False) for one in inputs])
        if wanted("bulk"):
            inputs = requests(15_000)
            with work.rate("bulk", len(inputs)) as held:
                held += collect(submit_all(client, inputs))


if __name__ == "__main__":
    prepare()
    {"in_process": in_process, "queued": queued}[sys.argv[1]]()
