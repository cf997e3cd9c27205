"""What the model is told about a call, and the outcome that the application reads from the same bytes."""

import json
from typing import Any

from executor.ascii_json import encode
from executor.calls import OPEN, Answer, CallError, Outcome, ProposedCall, Status
from executor.ledger.records import Record

TRUNCATED = "result_truncated"


_NOTES = {
    Status.PENDING: "Accepted, and it will run. Do not call again.",
    Status.AWAITING_APPROVAL: "A person must approve this first; it then runs. Do not call again.",
    Status.RUNNING: "Still running. Do not call again.",
    Status.SUCCEEDED: "It succeeded. Do not call again.",
    Status.FAILED: "It had no effect.",
    Status.REJECTED: "Nothing ran. You may correct the call and make it again.",
    Status.DENIED: "Nothing ran, and the same call would be denied again.",
    Status.SKIPPED: "Nothing ran.",
    Status.DUPLICATE: "This was already requested, so it did not run again. Do not call again.",
    Status.CONFLICT: "This call did not run, and the earlier one is unchanged.",
    Status.UNKNOWN: "It may or may not have happened, and that will be checked. Do not call again.",
}


def refusal(ref: str, status: Status, code: str, message: str, **more: Any) -> str:
    """The stored answer of a call that did not succeed."""
    error = {"code": code, "message": message}
    return encode({"status": status, "error": error, "note": _NOTES[status], "reference": ref, **more})


def shown_result(holder: Record) -> dict[str, Any]:
    """What a duplicate may repeat of the call that holds its intent."""
    return {"result": json.loads(holder.answer)} if holder.status == Status.SUCCEEDED and holder.answer else {}


def answer(call: ProposedCall, record: Record) -> Answer:
    status = Status(record.status)
    content = record.answer or encode(
        {"status": status, "note": _NOTES[status], "reference": record.ref}
        | ({"erased": True} if record.pruned_at else {})
    )
    return Answer(call, content, not (status in OPEN or went_well(record)))


def went_well(record: Record) -> bool:
    """Whether the effect that it asked for has happened."""
    status = record.related_status if record.status == Status.DUPLICATE else record.status
    return status == Status.SUCCEEDED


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
