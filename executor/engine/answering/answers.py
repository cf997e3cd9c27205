"""What the model is told about a call, and the outcome that the application reads from the same bytes."""

import json
from datetime import UTC
from typing import Any

from executor.ascii_json import encode
from executor.calls import OPEN, OVERTAKEN, Answer, CallError, Effect, JsonObject, Outcome, ProposedCall, Status
from executor.engine.answering import notes
from executor.ledger.access import pauses
from executor.ledger.calls.records import Record

TRUNCATED = "result_truncated"


def refusal(ref: str, status: Status, code: str, message: str, **more: Any) -> str:
    """The stored answer of a call that did not succeed."""
    error = {"code": code, "message": message}
    return encode({"status": status, "error": error, "note": notes.of_status(status, code), "reference": ref} | more)


def duplicate(first: Record, code: str, *, with_result: bool, runs_again: bool) -> tuple[str, JsonObject]:
    """The message for a call that repeats `first`, and the rest of its answer."""
    assert first.finished_at
    status, when = Status(first.status), first.finished_at.astimezone(UTC).isoformat(timespec="seconds")
    message = f"Operation {first.ref} already asked for this, and its status has been {status} since {when}."
    shown: JsonObject = {
        "note": notes.of_duplicate(status, code, runs_again),
        "duplicate_of": {"reference": first.ref, "status": status, "finished_at": when},
    }
    if code == OVERTAKEN:  # the old result would read as the present state
        return f"{message} Other side effects have been asked for since.", shown
    if with_result and first.answer and status is Status.SUCCEEDED:
        shown["result"] = json.loads(first.answer)
    elif with_result and first.answer and status is Status.FAILED:
        shown["duplicate_of"]["error"] = json.loads(first.answer)["error"]
    return message, shown


def answer(call: ProposedCall, record: Record) -> Answer:
    status = Status(record.status)
    if record.answer:
        content = record.answer
    elif record.pruned_at:
        note = notes.of_erased(status, record.code, reads=record.effect == Effect.READ)
        content = encode({"status": status, "note": note, "reference": record.ref, "erased": True})
    else:
        content = encode({"status": status, "note": f"{standing(record)} Do not call again.", "reference": record.ref})
    return Answer(call, content, not (status in OPEN or went_well(record)))


def standing(record: Record) -> str:
    """What an open call is doing."""
    if record.status == Status.PENDING and (record.waiting_for or "").startswith(pauses.WAITING):
        return notes.PAUSED
    return notes.WAITS_WITH_FIRST if record.related else notes.of_status(Status(record.status))


def went_well(record: Record) -> bool:
    """Whether the effect that it asked for has happened, and nothing is known that may have undone it."""
    status = record.related_status if record.status == Status.DUPLICATE else record.status
    return status == Status.SUCCEEDED and record.code != OVERTAKEN


def outcome(record: Record, replayed: bool = False) -> Outcome:
    status = Status(record.status)
    stored = json.loads(record.answer) if record.answer else None
    result, error = None, None
    if status is Status.SUCCEEDED:
        result = stored
    elif stored:
        result, error = stored.get("result"), CallError(**stored["error"])
    elif record.code and status not in OPEN:
        error = CallError(record.code, "The details were erased.")
    return Outcome(
        reference=record.ref,
        request_id=record.request_id,
        call_id=record.call_id,
        principal=record.principal,
        tenant=record.tenant,
        turn=record.turn,
        tool=record.tool,
        arguments=json.loads(record.arguments) if record.arguments else None,
        status=status,
        result=result,
        error=error,
        replayed=replayed,
        attempts=record.attempts,
        labels=dict(record.labels or ()),
        related=record.related,
        related_status=Status(record.related_status) if record.related_status else None,
        rule_id=record.rule_id,
        truncated=record.code == TRUNCATED,
        pruned=record.pruned_at is not None,
        created_at=record.created_at,
        started_at=record.started_at,
        finished_at=record.finished_at,
    )
