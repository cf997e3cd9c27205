"""Getting an outcome into the ledger, however long the database is away and whatever the call has become."""

from collections.abc import Callable
from contextlib import suppress

from executor.calls import Status
from executor.engine.answering import endings
from executor.engine.execution.invoke import persist
from executor.engine.process.engine import Engine
from executor.engine.process.slots import Slot
from executor.errors import ExecutorError
from executor.ledger.calls import budgets, lookups, scheduling
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged
from executor.ledger.connection.database import Run
from executor.telemetry import metrics
from executor.telemetry.logs import log

Choose = Callable[[Record], Transition | None]


def record_until_settled(engine: Engine, record: Record, choose: Choose, first: Transition | None = None) -> None:
    """Make the move that `choose` picks for the call as it stands, until one is made or none is left to make."""
    move = first or choose(record)
    while move is not None:
        won, record, _ = persist(lambda move=move: _make(engine, move))  # type: ignore[misc]
        move = None if won else choose(record)


def give_back(engine: Engine, slot: Slot, token: int) -> None:
    """After a claim whose fate is not known. If it did commit, say that the tool never started."""

    def choose(record: Record) -> Transition | None:
        return endings.after_attempt(record, token, endings.NOT_STARTED, 0)

    def work() -> None:
        try:
            with suppress(ExecutorError):  # its lease will run out instead
                found = persist(
                    lambda: lookups.read_whole(engine.database.run, [slot.ref]), lambda: engine.slots.closed
                )
                if found:
                    record_until_settled(engine, found[slot.ref], choose)
        finally:
            engine.slots.release(slot)  # held until now, so that a long outage cannot pile these up
            engine.watchers.nudge(slot.ref)

    engine.threads.run(work)


def _make(engine: Engine, move: Transition) -> Applied:
    if move.record.status != Status.FAILED:
        return engine.changes.make([move])[0]
    moved = engine.database.transact(lambda run: _override(run, move))
    if moved.won:
        metrics.overrides.inc()
        log().error("late_success_overrode_failed", reference=move.record.ref, tool=move.record.tool)
    engine.changes.note([move], [moved])
    engine.changes.spread([moved])
    return moved


def _override(run: Run, move: Transition) -> Applied:
    """The effect did happen, so the call takes back the intents and the budget that its failure freed."""
    scheduling.lock(run, [budgets.lock_name(move.record.principal)])
    move.code = "overrode_failed"
    [moved] = apply_if_unchanged(run, [move])
    if moved.won:
        scheduling.retake_intents(run, move.record.ref)
        budgets.forget(run, move.record.principal)
    return moved
