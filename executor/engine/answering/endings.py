"""What becomes of a call after each thing that can happen to it. Each function returns a transition to be applied."""

import random
from enum import Enum, auto
from typing import Any, NamedTuple

from executor.calls import OPEN, Effect, JsonObject, Status
from executor.durations import spell
from executor.engine.answering import answers
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import Transition
from executor.settings import Settings

LONGEST_PAUSE = 3600.0
FIRST_CHECK_SECONDS = 0.5  # before a reconciler is asked: the late result is often just behind
_MOST_INTERRUPTIONS = 8  # after so many, it is likely the tool that breaks its connection, and attempts are spent


class Kind(Enum):
    """What an attempt proves about its effect."""

    HAPPENED = auto()
    REFUSED = auto()  # it did not happen, and another attempt would not help
    POSTPONED = auto()  # it did not happen; try again
    NOT_STARTED = auto()
    INTERRUPTED = auto()  # the database failed under a transactional tool, and kept none of its writes
    UNSURE = auto()


class Report(NamedTuple):
    kind: Kind
    code: str | None
    text: str  # the redacted result as JSON, or the redacted message
    after: float | None = None  # the pause that it asks for
    retry_for: float = 0  # since the first attempt, for how long it may be tried past its attempts


NOT_STARTED = Report(Kind.NOT_STARTED, "not_started", "It was claimed, but the tool never started.")
LEASE_EXPIRED = Report(Kind.UNSURE, "lease_expired", "The process that was running it went silent.")


def end(
    record: Record,
    status: Status,
    code: str,
    message: str,
    changes: JsonObject | None = None,
    *,
    kind: str | None = None,
    shown: JsonObject | None = None,
    retry_after: float | None = None,  # given if workers may go on with it
    **options: Any,
) -> Transition:
    """Every ending but success. If an earlier attempt may have had its effect, the only honest one is `unknown`."""
    if record.doubt and record.status != Status.UNKNOWN and status is not Status.UNKNOWN:
        status, message = Status.UNKNOWN, f"{message} An earlier attempt may have had its effect."
    changes = {**(changes or {}), "answer": answers.refusal(record.ref, status, code, message, **(shown or {}))}
    if status is Status.UNKNOWN:
        changes["retrying"] = retry_after is not None and bool(record.retrying)
        if record.keep_raw or changes["retrying"]:
            options["due"] = max(FIRST_CHECK_SECONDS, retry_after or 0)
    return Transition(record, status, kind or status.value, changes | {"code": code}, **options)


def time_to_start(settings: Settings, approved: bool) -> float:
    """A person's approval holds for as long as it was waited for: with no worker, the application resumes later."""
    return max(settings.start_within_seconds, settings.approve_within_seconds if approved else 0)


def start_expired(record: Record, settings: Settings, changes: JsonObject | None = None, **guards: Any) -> Transition:
    limit = spell(time_to_start(settings, record.approved))
    message = f"{'Its next attempt' if record.attempts else 'It'} did not start within {limit}."
    return end(record, Status.SKIPPED, "start_expired", message, changes, **guards)


def succeed(record: Record, report: Report, kind: str = "succeeded", **options: Any) -> Transition:
    answer = "" if record.pruned_at else report.text  # what was erased must not come back with a late result
    return Transition(record, Status.SUCCEEDED, kind, {"answer": answer, "code": report.code}, **options)


def after_attempt(record: Record, token: int, report: Report, first_pause: float) -> Transition | None:
    """Record how the attempt with this token ended, unless the call has moved on and it proves nothing new."""
    if record.status != Status.RUNNING or record.token != token:
        return _late(record, token, report)
    if report.kind is Kind.HAPPENED:
        return succeed(record, report)
    assert report.code
    if report.kind is Kind.REFUSED:
        return end(record, Status.FAILED, report.code, report.text)
    if report.kind is Kind.NOT_STARTED:
        unspent = {"attempts": record.attempts - 1}
        return Transition(record, Status.PENDING, "released", unspent, due=0, code=report.code)
    if report.kind is Kind.INTERRUPTED and record.checks < _MOST_INTERRUPTIONS:
        unspent = {"attempts": record.attempts - 1, "checks": record.checks + 1}
        seconds = pause(first_pause, record.checks + 1)
        return Transition(record, Status.PENDING, "released", unspent, due=seconds, ready=seconds, code=report.code)
    changes: JsonObject = {"crashes": record.crashes + 1} if report is LEASE_EXPIRED else {}
    if report.kind is Kind.UNSURE and record.effect in (Effect.EXTERNAL, Effect.IDEMPOTENT):
        changes["doubt"] = True
    seconds = pause(first_pause, record.attempts) if report.after is None else report.after
    if record.attempts >= (record.max_attempts or 0) or (record.effect == Effect.EXTERNAL and "doubt" in changes):
        # A call in doubt goes on as `unknown`, so that its caller is not kept waiting.
        left = 0 if record.doubt and record.retrying else report.retry_for - tried_for(record)
        if left <= (report.after or 0):
            status = Status.UNKNOWN if "doubt" in changes else Status.FAILED
            return end(record, status, report.code, report.text, changes, retry_after=report.after or 0)
        seconds = min(max(seconds, first_pause), left)
    return Transition(record, Status.PENDING, "retry_scheduled", changes, due=seconds, ready=seconds, code=report.code)


def tried_for(record: Record) -> float:
    return (record.read_at - (record.started_at or record.read_at)).total_seconds()


def still_unknown(record: Record, kind: str, changes: JsonObject, due: float | None, **options: Any) -> Transition:
    unchanged = {"answer": record.answer, "code": record.code}
    return Transition(record, Status.UNKNOWN, kind, changes | unchanged, due, **options)


def stop_retrying(record: Record, code: str) -> Transition | None:
    """From here on only a reconciler or a person can settle it."""
    if record.status != Status.UNKNOWN or not record.retrying:
        return None
    due = FIRST_CHECK_SECONDS if record.keep_raw else None
    return still_unknown(record, "retries_ended", {"retrying": False}, due, code=code)


def after_retry(record: Record, report: Report) -> Transition | None:
    """Record a further attempt at an `unknown` call. A refusal says nothing of the attempts before it."""
    if report.kind is Kind.HAPPENED and record.status in (Status.UNKNOWN, Status.FAILED):
        return succeed(record, report)
    return stop_retrying(record, "tool_error") if report.kind is Kind.REFUSED else None


def after_check(record: Record, report: Report) -> Transition | None:
    """Record what a reconciler found."""
    if record.status == Status.UNKNOWN and report.kind is Kind.REFUSED:
        return end(record, Status.FAILED, "reconciled", report.text, kind="reconciled")
    if record.status in (Status.UNKNOWN, Status.FAILED) and report.kind is Kind.HAPPENED:
        return succeed(record, report, "reconciled")
    return None


def pause(first: float, tries: int) -> float:
    """Doubles with each try. The jitter keeps calls that failed together from coming back together."""
    return min(first * 2.0 ** min(tries - 1, 40), LONGEST_PAUSE) * random.uniform(0.5, 1)


def _late(record: Record, token: int, report: Report) -> Transition | None:
    if report.kind is Kind.HAPPENED:
        # A read's `failed` is true whatever comes later, and so stays the answer.
        overrides = record.status == Status.FAILED and record.effect != Effect.READ
        if overrides or record.status in OPEN or record.status == Status.UNKNOWN:
            return succeed(record, report, "late_success")
    is_waiting = record.status in (Status.PENDING, Status.AWAITING_APPROVAL) and not record.doubt
    if report.kind is Kind.UNSURE and is_waiting and record.effect in (Effect.EXTERNAL, Effect.IDEMPOTENT):
        assert report.code  # the ledger has lost this attempt's claim, and the call must not look unstarted
        return end(record, Status.UNKNOWN, report.code, report.text, {"doubt": True})
    # An attempt that had no effect settles the call only if no other attempt can have had one.
    alone = record.token == token and (record.effect == Effect.EXTERNAL or record.attempts == 1)
    unheard = record.status == Status.UNKNOWN and record.code in ("timeout", "lease_expired")
    if report.kind is not Kind.UNSURE and unheard and alone:
        assert report.code
        return end(record, Status.FAILED, report.code, report.text, kind="late_failure")
    return None
