"""agent-ledger on an autocommit pool. It is `async` only, so it has no entry for threads."""

import asyncio
from typing import Any

import structlog
from agent_ledger import EffectLedger, EffectLedgerOptions, ToolCall
from agent_ledger.stores.postgres import SCHEMA_SQL, PostgresStore
from psycopg_pool import AsyncConnectionPool

from benchmarks.speed import work
from benchmarks.speed.work import orders, sized, wanted


async def main() -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    async with AsyncConnectionPool(work.DATABASE_URL, min_size=16, kwargs={"autocommit": True}, open=False) as pool:
        async with pool.connection() as connection:
            await connection.execute(SCHEMA_SQL)
        await pool.wait()
        ledger = EffectLedger(EffectLedgerOptions(store=PostgresStore(pool=pool)))

        async def call(order: str, note: str = "") -> object:
            async def handler(_: Any) -> dict[str, str]:
                return work.append_line(order, note)

            arguments = {"order": order, "note": note}
            return await ledger.run(ToolCall(workflow_id=order, tool="refund", args=arguments), handler=handler)

        if wanted("new", "replay", "replay_elsewhere"):
            await work.async_latency("new", call, inputs := orders(sized(1500)))
            await work.async_latency("replay", call, inputs)
            await work.async_latency("replay_elsewhere", call, inputs)  # it keeps nothing in memory
        if wanted("large"):
            await work.async_latency("large", lambda order: call(order, work.BIG), orders(sized(150)))
        if wanted("tasks"):
            await work.in_tasks("tasks", call, orders(sized(3000)))


if __name__ == "__main__":
    asyncio.run(main())
