"""Calls whose time has run out. This needs neither a leader nor the tool: the row holds its own terms."""

from collections.abc import Sequence
from functools import partial

from executor.calls import Status
from executor.engine.answering import endings
from executor.engine.process.engine import Engine
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import Transition

_BATCH = 500


def sweep(engine: Engine, status: Status) -> None:
    """Expire every lease, approval or start that is overdue."""
    by, approved_by = (
        endings.time_to_start(engine.settings, one) * (status is Status.PENDING) for one in (False, True)
    )
    overdue = partial(lookups.overdue, engine.database.run, status, by=by, approved_by=approved_by, limit=_BATCH)
    while expire(engine, overdue()) == _BATCH:
        continue


def expire(engine: Engine, records: Sequence[Record]) -> int:
    transitions = [transition for record in records if (transition := _expiry(engine, record))]
    for transition in transitions:
        transition.if_overdue = True
    return sum(result.won for result in engine.writer.write(transitions))


def _expiry(engine: Engine, record: Record) -> Transition | None:
    if record.status == Status.PENDING:
        return endings.start_expired(record, engine.settings)
    if record.status == Status.AWAITING_APPROVAL:
        return endings.end(record, Status.SKIPPED, "approval_expired", "Nobody approved it in time.")
    slot = engine.slots.taken.get(record.ref)
    if slot and slot.token == record.token:
        return None  # it is ours and alive; only its renewal is late
    return endings.after_attempt(record, record.version, endings.LEASE_EXPIRED, engine.settings.retry_seconds)
