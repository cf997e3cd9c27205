"""PgQueuer on asyncpg and uvloop, with durable tables. It keeps no results, so it is timed until its jobs are done."""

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
    connection = await asyncpg.connect(work.DATABASE_URL)
    queries = Queries(AsyncpgDriver(connection))
    if not await queries.has_table("pgqueuer"):
        await queries.install()

    async def run(inputs: list[str]) -> list[int]:
        jobs = []
        for some in work.batches(inputs, work.BULK):
            jobs += await queries.enqueue(["refund"] * len(some), [order.encode() for order in some], [0] * len(some))
        # One statement logs a job as done and takes it off the queue, so this is the cheapest way to know.
        for _ in work.polls():
            if not await connection.fetch("SELECT id FROM pgqueuer ORDER BY id DESC LIMIT 1"):
                break
        return jobs

    with work.process("-m", __spec__.name, "worker"):
        await run(orders(sized(1000)))
        with work.rate("bulk", len(inputs := orders(sized(15_000)))) as done:
            done += await run(inputs)


if __name__ == "__main__":
    uvloop.run(worker() if sys.argv[1:] == ["worker"] else main())
