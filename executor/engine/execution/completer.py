"""The third commit: getting an outcome into the ledger, however long the database is away."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from executor.calls import OPEN, Status
from executor.engine.answering import endings
from executor.engine.answering.endings import Report
from executor.engine.process.engine import Engine
from executor.engine.process.plan import Plan
from executor.engine.runtime.outages import OUTAGE_PAUSE_SECONDS, persist
from executor.errors import DatabaseUnavailable, ExecutorError, NotFound
from executor.ledger.calls import budgets, lookups, scheduling
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged
from executor.ledger.connection.database import Run
from executor.ledger.connection.failures import BadValue, Locked
from executor.telemetry import metrics
from executor.telemetry.logs import describe_exception, log


async def complete(engine: Engine, claimed: Record, report: Report | None, plan: Plan) -> None:
    """The slot stays taken meanwhile, so the lease is renewed and the results in memory are bounded."""

    def choose(record: Record) -> Transition | None:
        assert report
        record = record if record.effect else record._replace(effect=claimed.effect)  # after a restore
        return endings.after_attempt(record, claimed.version, report, engine.settings.retry_seconds)

    if report:
        await settle(engine, claimed, choose, plan)


async def settle(
    engine: Engine, record: Record, choose: Callable[[Record], Transition | None], plan: Plan | None = None
) -> Record:
    """Write what `choose` picks for the call as it stands, until that is applied or it picks nothing.

    A result cannot be had again, so it is kept through any error that a wait or an operator could cure.
    """
    duty, failure = object(), None
    try:
        while transition := choose(record):
            engine.health.begin(duty, "record a result")
            try:
                if is_unclaimed_effect(transition):
                    await engine.threads.switch()
                    applied = override(engine, transition, plan)
                else:
                    applied = await engine.writer.results.submit(transition)
            except ExecutorError as error:
                told = {"reference": record.ref, "status": transition.status} | describe_exception(error)
                if _is_hopeless(engine, error):
                    log().error("result_not_recorded", **told)
                    return record
                if failure != (failure := error.code):
                    log().warning("result_waits", **told)
                engine.health.end(duty) if isinstance(error, Locked) else engine.health.fail(error)
                await engine.threads.switch()
                time.sleep(OUTAGE_PAUSE_SECONDS)
                continue
            record = applied.record
            if applied.won:
                break
        return record
    finally:
        engine.health.end(duty)


def _is_hopeless(engine: Engine, error: ExecutorError) -> bool:
    is_leaving = engine.slots.closed and not isinstance(error, DatabaseUnavailable)
    return is_leaving or isinstance(error, NotFound | BadValue)


async def hand_back(engine: Engine, ref: str, token: int) -> None:
    """After a claim whose fate is not known. If it did commit, say that the tool never started."""
    await engine.threads.switch()
    with suppress(ExecutorError):  # its lease will run out instead
        found = persist(partial(lookups.read_whole, engine.database.run, [ref]), lambda: engine.slots.closed)
        if found:
            await settle(
                engine, found[ref], lambda record: endings.after_attempt(record, token, endings.NOT_STARTED, 0)
            )


def is_unclaimed_effect(transition: Transition) -> bool:
    """It says that a call which holds no intents has had its effect, or may have.

    That call was resolved as `failed`, or the ledger has lost its claim.
    """
    record = transition.record
    if transition.status is Status.SUCCEEDED:
        return record.status == Status.FAILED or record.token is None
    return transition.status is Status.UNKNOWN and record.status in OPEN and record.token is None


def override(engine: Engine, transition: Transition, plan: Plan | None = None) -> Applied:
    """The call takes its intents and its share of the budgets."""
    record, identity = transition.record, plan.identity if plan else {}
    intents = identity.pop("intents", ())  # apart, since another call may hold one by now
    transition.changes |= identity | ({} if record.started_at else {"started_at": 0})
    if had_failed := record.status == Status.FAILED:
        transition.code = "overrode_failed"

    def work(run: Run) -> list[Applied]:
        scheduling.lock(run, [budgets.lock_name(record.principal)])
        results = apply_if_unchanged(run, [transition])
        if results[0].won:
            scheduling.retake_intents(run, record.ref, intents)
            budgets.forget(run, record.principal)
        return results

    [applied] = results = engine.database.transact(work)
    if applied.won and had_failed:
        metrics.overrides.inc()
        log().error("late_success_overrode_failed", reference=record.ref, tool=record.tool)
    engine.writer.announce(results)
    return applied
