"""This project with its defaults, but for a short lease."""

from contextlib import contextmanager

from benchmarks.comparison.refund import die_once, pay
from executor import Client, Executor, ToolContext
from executor.broker.worker import Worker
from executor.engine.runtime import faults
from tests.support.proposals import chat

NAME, DISTRIBUTION = "This project", "idempotent-executor"


def _settings(urls):
    return {"database_url": urls.database, "broker_url": "", "lease_seconds": 2}


def work(far, urls, ready):
    app, running = Executor(**_settings(urls)), {}

    @app.tool(effect="external")
    def refund(ctx: ToolContext, job: int, cents: int, crash: str):
        """Pay a refund."""
        running[ctx.reference] = job, crash
        return pay(far, job, crash, None)

    @app.tool(effect="idempotent")
    def keyed_refund(ctx: ToolContext, job: int, cents: int, crash: str):
        """Pay a refund, with a key."""
        running[ctx.reference] = job, crash
        return pay(far, job, crash, ctx.idempotency_key)

    def hook(point, reference):
        if point == "recorded" and reference in running:
            die_once(*running[reference], "stored")

    faults.hook = hook
    app.migrate()
    app.policy.add(principal="*", tool="*", decision="allow")
    ready.touch()
    Worker(app).run()


@contextmanager
def caller(urls):
    def ask(call_id, job, cents, crash, keyed):
        call = "keyed_refund" if keyed else "refund", {"job": job, "cents": cents, "crash": crash}, call_id
        [outcome] = client.submit(chat(call), request_id=f"request-{job}", principal="bot").wait(60).outcomes
        return outcome.status.value, outcome.result

    with Client(**_settings(urls)) as client:
        yield ask
