"""A web application for gunicorn. BEFORE_FORK holds what it does at import."""

import asyncio
import os
import time
from contextvars import ContextVar

import sqlalchemy as sa

from executor import Executor, ToolContext
from executor.errors import ExecutorError
from tests.support.proposals import chat

app = Executor()
visitor = ContextVar("visitor", default=None)


def pay(order):
    assert visitor.get() in (None, order)
    with open("paid", "a") as paid:
        paid.write(f"{order}\n")


@app.tool(effect="external")
def refund(order: str) -> None:
    time.sleep(0.2)
    pay(order)


@app.tool(effect="external")
async def refund_async(order: str) -> None:
    await asyncio.sleep(0.01)
    await asyncio.to_thread(lambda: (time.sleep(0.2), pay(order)))


@app.tool(effect="transactional")
def book(ctx: ToolContext, order: str) -> None:
    ctx.db.execute(sa.text("SELECT pg_advisory_xact_lock(1)"))  # others wait in the driver while this one sleeps
    time.sleep(0.01)
    pay(order)


def call(way, tool, order, timeout=30):
    visitor.set(order)
    response, names = chat((tool, {"order": order})), {"request_id": order, "principal": "bot"}
    if way == "submit":
        return app.submit(response, **names).wait(timeout=timeout)
    if way == "aexecute":
        return asyncio.run(app.aexecute(response, timeout=timeout, **names))
    return app.execute(response, timeout=timeout, **names)


def web(environ, start_response):
    try:
        answer = call(*environ["PATH_INFO"].split("/")[1:]).outcomes[0].status
    except ExecutorError as error:
        answer = error.message
    start_response("200 OK", [])
    return [str(answer).encode()]


exec(os.environ.get("BEFORE_FORK", ""))
