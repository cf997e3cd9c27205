"""The third commit: getting an outcome into the ledger, however long the database is away."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from executor.calls import Status
from executor.engine.answering import endings
from executor.engine.answering.endings import Report
from executor.engine.execution.invoke import OUTAGE_PAUSE_SECONDS, persist
from executor.engine.process.engine import Engine
from executor.errors import DatabaseUnavailable, ExecutorError
from executor.ledger.calls import budgets, lookups, scheduling
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged
from executor.ledger.connection.database import Run
from executor.telemetry import metrics
from executor.telemetry.logs import log


async def complete(engine: Engine, claimed: Record, report: Report | None) -> None:
    """The slot stays taken meanwhile, so the lease is renewed and the results in memory are bounded."""
    if report:
        pause = engine.settings.retry_seconds
        await settle(engine, claimed, lambda record: endings.after_attempt(record, claimed.version, report, pause))


async def settle(engine: Engine, record: Record, choose: Callable[[Record], Transition | None]) -> None:
    """Write what `choose` picks for the call as it stands, until that is applied or it picks nothing."""
    transition = choose(record)
    while transition is not None:
        try:
            if transition.record.status == Status.FAILED:
                applied = await _override(engine, transition)
            else:
                applied = await engine.writer.results.submit(transition)
        except DatabaseUnavailable:
            await engine.threads.switch()
            time.sleep(OUTAGE_PAUSE_SECONDS)
        else:
            transition = None if applied.won else choose(applied.record)


async def hand_back(engine: Engine, ref: str, token: int) -> None:
    """After a claim whose fate is not known. If it did commit, say that the tool never started."""
    await engine.threads.switch()
    with suppress(ExecutorError):  # its lease will run out instead
        found = persist(partial(lookups.read_whole, engine.database.run, [ref]), lambda: engine.slots.closed)
        if found:
            await settle(
                engine, found[ref], lambda record: endings.after_attempt(record, token, endings.NOT_STARTED, 0)
            )


async def _override(engine: Engine, transition: Transition) -> Applied:
    """The effect did happen, so the call takes back the intents and the budget that its failure freed."""
    record, transition.code = transition.record, "overrode_failed"

    def work(run: Run) -> list[Applied]:
        scheduling.lock(run, [budgets.lock_name(record.principal)])
        results = apply_if_unchanged(run, [transition])
        if results[0].won:
            scheduling.retake_intents(run, record.ref)
            budgets.forget(run, record.principal)
        return results

    await engine.threads.switch()
    [applied] = results = engine.database.transact(work)
    if applied.won:
        metrics.overrides.inc()
        log().error("late_success_overrode_failed", reference=record.ref, tool=record.tool)
    engine.writer.announce(results)
    return applied
