"""DBOS: a workflow, keyed by its ID. Given `no-step`, it does the work itself, which saves a commit."""

import asyncio
import signal
import sys
from collections.abc import Sequence
from typing import Any

from dbos import DBOS, DBOSClient, EnqueueOptions, SetWorkflowID
from sqlalchemy import create_engine

from benchmarks.speed import work
from benchmarks.speed.work import orders, sized, wanted

FORM = sys.argv[2]
step_or_not = {"one-step": DBOS.step(), "no-step": lambda function: function}[FORM]

POLL_SECONDS = work.POLL_SECONDS  # its default is one second
SLOW_POLL_SECONDS = 0.05  # larger batches give it a better rate

DBOS(
    config={
        "name": "bench",
        "system_database_url": work.DATABASE_URL,
        "application_version": "1",
        "log_level": "ERROR",
        "sys_db_pool_size": work.CALLERS + 8,
    }
)


@step_or_not
def step(order: str, note: str) -> dict[str, str]:
    return work.append_line(order, note)


@DBOS.workflow()
def refund(order: str, note: str = "") -> dict[str, str]:
    return step(order, note)


@step_or_not
async def async_step(order: str) -> dict[str, str]:
    return work.append_line(order)


@DBOS.workflow()
async def refund_async(order: str) -> dict[str, str]:
    return await async_step(order)


def in_process() -> None:
    def call(order: str, note: str = "") -> object:
        with SetWorkflowID(order):
            return refund(order, note)

    async def acall(order: str) -> object:
        with SetWorkflowID(order):
            return await refund_async(order)

    async def tasks() -> None:
        await work.in_tasks("tasks", acall, orders(sized(1500)))

    DBOS.listen_queues([])
    DBOS.launch()
    if wanted("new", "replay", "replay_elsewhere"):
        work.latency("new", call, inputs := orders(sized(1000)))
        work.latency("replay", call, inputs)
        work.latency("replay_elsewhere", call, inputs)  # it keeps nothing in memory
    if wanted("large"):
        work.latency("large", lambda order: call(order, work.BIG), orders(sized(150)))
    if wanted("threads"):
        work.in_threads("threads", call, orders(sized(1500)))
    if wanted("tasks"):
        asyncio.run(tasks())
    DBOS.destroy()


def worker() -> None:
    DBOS.launch()
    DBOS.register_queue("refunds", polling_interval_sec=float(sys.argv[3]), on_conflict="always_update")
    print("ready", flush=True)
    signal.pause()


def queued() -> None:
    def options(order: str) -> EnqueueOptions:
        return {"queue_name": "refunds", "workflow_name": "refund", "workflow_id": order}

    def round_trip(order: str) -> object:
        return client.enqueue(options(order), order).get_result(polling_interval_sec=POLL_SECONDS)

    def stored(keys: Sequence[str]) -> dict[str, Any]:
        found = client.list_workflows(workflow_ids=list(keys), status="SUCCESS", load_input=False)
        return {workflow.workflow_id: workflow.output["order"] for workflow in found}

    DBOS.listen_queues([])
    DBOS.launch()  # only to create its tables
    DBOS.destroy()
    client = DBOSClient(system_database_url=work.DATABASE_URL)
    if wanted("round_trip"):
        with work.process("-m", __spec__.name, "worker", FORM, str(POLL_SECONDS)):
            for order in orders(sized(50)):
                round_trip(order)
            work.latency("round_trip", round_trip, orders(sized(200)))
    if not wanted("rate_1", "rate_8"):
        return
    with work.process("-m", __spec__.name, "worker", FORM, str(SLOW_POLL_SECONDS)):
        for order in orders(sized(10)):
            round_trip(order)
        if wanted("rate_1"):
            with work.rate("rate_1", len(inputs := orders(sized(1500)))) as held:
                for order in inputs:
                    client.enqueue(options(order), order)
                held += work.collect(inputs, stored)
        if wanted("rate_8"):
            engine = create_engine(work.DATABASE_URL.replace("postgresql://", "postgresql+psycopg://"))
            with work.rate("rate_8", len(inputs := orders(sized(1600)))) as held:
                for some in work.batches(inputs, 8):
                    with engine.begin() as connection:
                        for order in some:
                            client.enqueue_in_transaction(connection, options(order), order)
                held += work.collect(inputs, stored)


if __name__ == "__main__":
    {"in_process": in_process, "queued": queued, "worker": worker}[sys.argv[1]]()
