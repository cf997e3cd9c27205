"""Calls whose time has run out. This needs neither a leader nor the tool: the row holds its own terms."""

from collections.abc import Sequence
from functools import partial

from executor.calls import Status
from executor.engine.answering import endings
from executor.engine.process import blockers
from executor.engine.process.engine import Engine
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Transition

_BATCH = 500


def sweep(engine: Engine, status: Status) -> None:
    """Expire every lease, approval or start that is overdue."""
    waits = status is Status.PENDING
    by, approved_by = (endings.time_to_start(engine.settings, one) if waits else 0 for one in (False, True))
    overdue = partial(lookups.overdue, engine.database.run, status, by=by, approved_by=approved_by, limit=_BATCH)
    while (records := overdue()) and (_expire_pending if waits else expire)(engine, records):
        continue


def expire(engine: Engine, records: Sequence[Record], policy: int | None = None) -> int:
    if any(record.status == Status.AWAITING_APPROVAL for record in records):
        snapshot = engine.policy_cache.refresh()
        records = [one for one in records if one.status == Status.RUNNING or not snapshot.holds(one)]
        policy = snapshot.version
    transitions = [transition for record in records if (transition := _expiry(engine, record))]
    for transition in transitions:
        transition.if_overdue, transition.policy = True, policy
    return sum(result.won for result in engine.writer.write(transitions))


def _expire_pending(engine: Engine, records: Sequence[Record]) -> int:
    """The time to start does not run for a paused call."""
    snapshot, paused, late = engine.policy_cache.refresh(), [], []
    for record in records:
        if pause := snapshot.pause_of(record.tool, record.effect):
            paused.append(Delay(record, 0, blockers.pause_name(pause)))  # still due, so that its own worker checks it
        else:
            late.append(record)
    return len(paused and engine.writer.delay(paused)) + expire(engine, late, snapshot.version)


def _expiry(engine: Engine, record: Record) -> Transition | None:
    if record.status == Status.PENDING:
        return endings.start_expired(record, engine.settings)
    if record.status == Status.AWAITING_APPROVAL:
        return endings.end(record, Status.SKIPPED, "approval_expired", "Nobody approved it in time.")
    slot = engine.slots.taken.get(record.ref)
    if slot and slot.token == record.token:
        return None  # it is ours and alive; only its renewal is late
    return endings.after_attempt(record, record.version, endings.LEASE_EXPIRED, engine.settings.retry_seconds)
