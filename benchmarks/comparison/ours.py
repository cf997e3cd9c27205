"""This project with its defaults, but for a short lease and `retry_for`."""

from contextlib import contextmanager

from benchmarks.comparison.refund import die_once, pay
from executor import Client, Executor, Retry, ToolContext
from executor.broker.worker import Worker
from executor.engine.runtime import faults
from tests.support.proposals import chat
from tests.support.servers import wait_until

NAME, DISTRIBUTION = "This project", "idempotent-executor"
RESULT_BYTES = b"receipt"


def _settings(urls):
    return {"database_url": urls.database, "broker_url": "", "lease_seconds": 2}


def work(far, urls, ready):
    app, running = Executor(**_settings(urls)), {}

    def attempt(ctx, job, trouble, key):
        running[ctx.reference] = job, trouble
        try:
            return pay(far, job, trouble, key)
        except ConnectionRefusedError:
            raise Retry from None

    @app.tool(effect="external", retry_for="60s")
    def refund(ctx: ToolContext, job: int, cents: int, trouble: str):
        """Pay a refund."""
        return attempt(ctx, job, trouble, None)

    @app.tool(effect="idempotent", retry_for="60s")
    def keyed_refund(ctx: ToolContext, job: int, cents: int, trouble: str):
        """Pay a refund, with a key."""
        return attempt(ctx, job, trouble, ctx.idempotency_key)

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
    def ask(call_id, job, cents, trouble, keyed):
        call = "keyed_refund" if keyed else "refund", {"job": job, "cents": cents, "trouble": trouble}, call_id
        [outcome] = client.submit(chat(call), request_id=f"request-{job}", principal="bot").wait(60).outcomes
        if keyed and outcome.status == "unknown":  # workers go on with its key, so this is not the last answer
            wait_until(lambda: client.outcome(outcome.reference).status != "unknown", 60, "the call to settle")
            outcome = client.outcome(outcome.reference)
        return outcome.status.value, outcome.result

    with Client(**_settings(urls)) as client:
        yield ask
