"""Calls whose time has run out. This needs neither a leader nor the tool: the row holds its own terms."""

from collections.abc import Sequence

from executor.calls import JsonObject, Status
from executor.durations import spell
from executor.engine.answering import endings
from executor.engine.process.engine import Engine
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import Transition
from executor.settings import Settings

_BATCH = 500


def sweep(engine: Engine, status: Status) -> None:
    """Expire every lease, approval or start that is overdue."""
    settings, starts = engine.settings, status is Status.PENDING
    limits = {"by": time_to_start(settings, False), "approved_by": time_to_start(settings, True)} if starts else {}
    while expire(engine, lookups.overdue(engine.database.run, status, tools=None, limit=_BATCH, **limits)) == _BATCH:
        continue


def time_to_start(settings: Settings, approved: bool) -> float:
    """A person's approval holds for as long as it was waited for: with no worker, the application resumes later."""
    return max(settings.start_within_seconds, settings.approve_within_seconds if approved else 0)


def expire(engine: Engine, records: Sequence[Record]) -> int:
    moves = [move for record in records if (move := _expiry(engine, record))]
    for move in moves:
        move.if_overdue = True
    return sum(result.won for result in engine.changes.make(moves))


def start_expired(record: Record, settings: Settings, changes: JsonObject | None = None) -> Transition:
    limit = spell(time_to_start(settings, record.approved))
    message = f"{'Its next attempt' if record.attempts else 'It'} did not start within {limit}."
    return endings.end(record, Status.SKIPPED, "start_expired", message, changes)


def _expiry(engine: Engine, record: Record) -> Transition | None:
    if record.status == Status.PENDING:
        return start_expired(record, engine.settings)
    if record.status == Status.AWAITING_APPROVAL:
        return endings.end(record, Status.SKIPPED, "approval_expired", "Nobody approved it in time.")
    slot = engine.slots.taken.get(record.ref)
    if slot and slot.token == record.token:
        return None  # it is ours and alive; only its renewal is late
    return endings.after_attempt(record, record.version, endings.LEASE_EXPIRED, engine.settings.retry_seconds)
