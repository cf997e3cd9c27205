"""PgQueuer on asyncpg and uvloop, with durable tables. It keeps no results and stops no repeats."""

import sys

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

from benchmarks.speed import work
from benchmarks.speed.work import orders, sized

BATCH = 200


async def worker() -> None:
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(work.DATABASE_URL))))

    @manager.entrypoint("refund")
    async def refund(job: Job) -> None:
        work.append_line((job.payload or b"").decode())

    await manager.run(batch_size=BATCH)


async def main() -> None:
    queries = Queries(AsyncpgDriver(await asyncpg.connect(work.DATABASE_URL)))
    if not await queries.has_table("pgqueuer"):
        await queries.install()

    async def enqueue(inputs: list[str]) -> None:
        for some in work.batches(inputs, 1000):
            await queries.enqueue(["refund"] * len(some), [order.encode() for order in some], [0] * len(some))

    with work.process("-m", __spec__.name, "worker"):
        await enqueue(orders(sized(1000)))
        work.await_effects()
        with work.rate("bulk", len(inputs := orders(sized(15_000)))):
            await enqueue(inputs)


if __name__ == "__main__":
    uvloop.run(worker() if sys.argv[1:] == ["worker"] else main())
