"""What a person can decide about a call."""

import time
from collections.abc import Callable
from typing import Any

from executor.calls import Status
from executor.engine.admin import searches
from executor.engine.answering import endings
from executor.engine.execution import completer, reports
from executor.engine.process import blockers
from executor.engine.process.engine import Engine
from executor.engine.requests import read_name
from executor.engine.worker import rescuer
from executor.errors import Forbidden, InvalidRequest, WrongState
from executor.ledger.calls import permits
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import Transition

_LONGEST_REASON = 4096
_RETRY_SECONDS = 5.0
_WAITING = [Status.PENDING, Status.AWAITING_APPROVAL]

_Decide = Callable[[Record, str, str], Transition]


def approve(engine: Engine, reference: str, actor: str, reason: str) -> Record:
    def decide(record: Record, actor: str, reason: str) -> Transition:
        if actor.strip().casefold() == record.principal.strip().casefold():
            raise Forbidden("A principal cannot approve its own call. Ask someone else.")
        return Transition(
            record, Status.PENDING, "approved", {"approved": True}, due=0, ready=0, actor=actor, reason=reason
        )

    return _decide(engine, reference, actor, reason, "approved", [Status.AWAITING_APPROVAL], decide)


def deny(engine: Engine, reference: str, actor: str, reason: str) -> Record:
    def decide(record: Record, actor: str, reason: str) -> Transition:
        message = f"A person denied it: {reason}"
        return endings.end(
            record, Status.DENIED, "denied_by_person", message, kind="denied", actor=actor, reason=reason
        )

    return _decide(engine, reference, actor, reason, "denied", [Status.AWAITING_APPROVAL], decide)


def cancel(engine: Engine, reference: str, actor: str, reason: str) -> Record:
    def decide(record: Record, actor: str, reason: str) -> Transition:
        message = f"It was cancelled: {reason}"
        return endings.end(record, Status.SKIPPED, "cancelled", message, kind="cancelled", actor=actor, reason=reason)

    return _decide(engine, reference, actor, reason, "cancelled", _WAITING, decide)


def resolve(engine: Engine, reference: str, actor: str, reason: str, status: str, result: Any) -> Record:
    if status not in (Status.SUCCEEDED, Status.FAILED):
        raise InvalidRequest('status must be "succeeded" or "failed".')
    if status == Status.FAILED and result is not None:
        raise InvalidRequest("A failed call has no result. Leave it out, and say what happened in the reason.")

    def decide(record: Record, actor: str, reason: str) -> Transition:
        if record.status != Status.UNKNOWN:
            _check_it_can_have_run(engine, record, status)
        if status == Status.FAILED:
            _await_retry(engine, record)
            message = f"A person found that it did not happen: {reason}"
            return endings.end(record, Status.FAILED, "resolved", message, kind="resolved", actor=actor, reason=reason)
        report = reports.result(result, engine.catalog.redactor_for(record.tool), engine.settings.max_result_bytes)
        if report.kind is not endings.Kind.HAPPENED:
            raise InvalidRequest(f"{report.text} Finish that work, and pass its values.")
        return endings.succeed(record, report, "resolved", actor=actor, reason=reason)

    return _decide(engine, reference, actor, reason, "resolved", list(Status), decide)


def read_decision(engine: Engine, actor: str, reason: str) -> tuple[str, str]:
    return read_name("actor", actor, engine.limits.id_length), read_name("reason", reason, _LONGEST_REASON)


def _await_retry(engine: Engine, record: Record) -> None:
    """A retry that is on its way could still have the effect. One that starts later changes the call's version."""
    give_up_at = time.monotonic() + _RETRY_SECONDS
    while permits.of_call(engine.database.run, record.ref).is_retried:
        if time.monotonic() > give_up_at:
            raise WrongState(
                f"A worker is trying {record.ref} again just now, so it may yet happen. Wait for that attempt to end, "
                f"and look again. To stop further ones, run `executor pause {record.tool}`."
            )
        time.sleep(0.02)


def _is_checked(record: Record) -> bool:
    """A paused call is then stored with the intents that it would take."""
    return blockers.is_pause(record.waiting_for) and record.arguments_digest is not None


def _check_it_can_have_run(engine: Engine, record: Record, status: str) -> None:
    """After a loss of commits, a paused call that looks as if it had not started may have had its effect."""
    is_paused = engine.policy_cache.refresh().pause_of(record.tool, record.effect)
    if not (is_paused and record.status in _WAITING):
        raise _wrong_state(record, "resolved", [Status.UNKNOWN])
    if status != Status.SUCCEEDED:
        raise WrongState(f"{record.ref} is paused. Resolve it as succeeded if it has happened, or else cancel it.")
    if record.status == Status.AWAITING_APPROVAL:
        raise WrongState(f"Approve {record.ref} first, and then resolve it. The pause keeps it from starting.")
    if not _is_checked(record):
        raise WrongState(
            f"No worker has checked {record.ref} since the pause, so its repeats would not be known as such. "
            "Settle the earlier calls of its turn, and have a worker running. "
            "The pause keeps it from starting. Then resolve it."
        )


def _decide(
    engine: Engine, reference: str, actor: str, reason: str, verb: str, statuses: list[Status], decide: _Decide
) -> Record:
    actor, reason = read_decision(engine, actor, reason)
    while True:
        record = searches.call(engine, reference)
        engine.database.refresh_witness()
        snapshot = engine.policy_cache.refresh()
        is_held = record.status in _WAITING and snapshot.holds(record)
        if record.status == Status.AWAITING_APPROVAL and record.overdue and not is_held:
            rescuer.expire(engine, [record])
            continue
        if record.status not in statuses:
            raise _wrong_state(record, verb, statuses)
        if record.tool not in engine.catalog.tools:
            engine.catalog.published()
        record = record._replace(doubt=True) if is_held else record
        transition = decide(record, actor, engine.catalog.redactor_for(record.tool).text(reason))
        if is_held and transition.status is Status.UNKNOWN and not _is_checked(record):
            raise WrongState(
                f"Every side effect is held, and {record.ref} may have run in the time that the database lost. "
                "If it has, resolve it as succeeded. If not, a pending call can be cancelled once a worker has checked "
                "it, and one that awaits approval can be decided after the resume."
            )
        if completer.is_unclaimed_effect(transition):
            applied = completer.override(engine, transition)
        else:
            [applied] = engine.writer.write([transition])
        if applied.won:
            engine.notifier.wake_waiters([record.ref])
            if applied.record.status == Status.PENDING:
                engine.notifier.wake_workers([record.queue])
            return applied.record


def _wrong_state(record: Record, verb: str, statuses: list[Status]) -> WrongState:
    fitting = " or ".join(statuses)
    return WrongState(f"{record.ref} is {record.status} now, and only a call that is {fitting} can be {verb}.")
