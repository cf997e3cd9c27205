"""The tools under test, one or two of each effect class. None protects itself against a second run."""

import asyncio
import os
import random
import time
from contextlib import contextmanager

import psycopg
from sqlalchemy import text

from executor import Client, Executor, Retry, ToolContext, ToolError

ACCOUNTS = 50
_LONGEST_PAUSE = 0.03  # before the effect and again after it, so that faults fall on both sides


def install(settings):
    with Client(**settings) as client:
        client.migrate()
        client.policy.add(principal="*", tool="*", decision="allow")
    with psycopg.connect(settings["database_url"]) as connection:
        connection.execute("CREATE TABLE bookings (job int, ref text, receipt bigint GENERATED ALWAYS AS IDENTITY)")


def make_app(far, settings):
    app = Executor(**settings)

    @contextmanager
    def working(ctx, mood):
        with far.visit(ctx.reference):
            time.sleep(random.uniform(0, _LONGEST_PAUSE))
            if mood == "refuse":
                raise ToolError("The shop says no.")
            if mood == "busy" and ctx.attempt == 1:
                raise Retry
            yield
            time.sleep(random.uniform(0, _LONGEST_PAUSE))

    def act(ctx, job, mood):
        with working(ctx, mood):
            return {"receipt": far.ask("act", job, ctx.reference, os.getpid())}

    @app.tool(effect="read")
    def look(ctx: ToolContext, job: int, mood: str):
        """Look something up."""
        with working(ctx, mood):
            return {"receipt": far.ask("read", job, ctx.reference, os.getpid())}

    @app.tool(effect="transactional")
    def book(ctx: ToolContext, job: int, mood: str):
        """Add a row."""
        insert = text("INSERT INTO bookings (job, ref) VALUES (:job, :ref) RETURNING receipt")
        with working(ctx, mood):
            return {"receipt": ctx.db.scalar(insert, {"job": job, "ref": ctx.reference})}

    @app.tool(effect="idempotent")
    def charge(ctx: ToolContext, job: int, mood: str):
        """Charge a card, with a key that the far side remembers."""
        with working(ctx, mood):
            if receipt := far.ask("provide", job, ctx.reference, os.getpid(), ctx.idempotency_key):
                return {"receipt": receipt}
            raise TimeoutError("The provider did not answer.")

    @app.tool(effect="external", retry_for="60s")
    def ship(ctx: ToolContext, job: int, mood: str):
        """Ship a parcel, with a provider that plainly refuses while it is down."""
        with working(ctx, mood):
            if receipt := far.ask("provide", job, ctx.reference, os.getpid(), None):
                return {"receipt": receipt}
            raise Retry

    @app.tool(effect="transactional", serialize_by=("account",))
    def transfer(ctx: ToolContext, job: int, mood: str, account: int):
        """Add a row, one call at a time for each account."""
        return book(ctx, job, mood)

    @app.tool(effect="external")
    def send(ctx: ToolContext, job: int, mood: str):
        """Send a letter. Nobody can be asked afterwards whether it went."""
        return act(ctx, job, mood)

    @app.tool(effect="external", once_per=("job",))
    async def refund(ctx: ToolContext, job: int, mood: str):
        """Pay a refund, once across all requests."""
        return await asyncio.to_thread(act, ctx, job, mood)

    @refund.reconcile
    def find_refund(ctx: ToolContext, job: int, mood: str):
        receipt = far.ask("receipt", ctx.reference)
        return receipt and {"receipt": receipt}

    return app
