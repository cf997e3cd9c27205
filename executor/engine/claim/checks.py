"""The life of a pending call: allowlist, order, validate, authorize, claim. `attempts.py` takes it from there."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from executor.ascii_json import encode
from executor.calls import DEFAULT_QUEUE, Effect, JsonObject, Status
from executor.engine.answering.endings import end
from executor.engine.claim import claims
from executor.engine.claim.candidate import Candidate, decided_terms, keeps_raw, wait
from executor.engine.claim.plan import MissingContext, Plan, make_plan
from executor.engine.execution.invoke import Invocation, NotStarted
from executor.engine.process import blockers, order
from executor.engine.process.engine import Engine
from executor.engine.process.order import Place
from executor.engine.process.slots import Slot
from executor.engine.runtime.callers import Caller
from executor.engine.worker.rescuer import start_expired, time_to_start
from executor.errors import DatabaseUnavailable, ExecutorError, InvalidArguments
from executor.ledger.calls.records import Record
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Transition
from executor.telemetry.logs import describe_exception, log
from executor.tools import Tool

_CHECK_REFUSED = "not_authorized", "The tool's own check refused it."
_CHECK_FAILED = "authorize_failed", "The tool's own check gave no answer: it raised or timed out."


def next_step(engine: Engine, record: Record, place: Place, by_queue: bool) -> Transition | Delay | Plan:
    """End the call, make it wait, or return the plan under which it may be claimed."""
    tool = engine.catalog.tools.get(record.tool)
    if tool is None:
        return _not_ours(engine, record, by_queue)
    if by_queue and record.queue != (queue := tool.queue or DEFAULT_QUEUE):
        return _reroute(engine, record, queue)
    if place.behind:
        return Delay(record, engine.settings.lease_seconds, place.behind)

    proposed, context = _raw(record)
    redactor = engine.catalog.redactor_for(tool.name)
    redacted = redactor.value(proposed)
    shown = {} if (text := encode(redacted)) == record.arguments or record.approved else {"arguments": text}
    try:
        plan = make_plan(record, tool, proposed, context, engine.policy_cache.snapshot(), engine.settings)
    except InvalidArguments as error:
        if by_queue and _newer_worker_differs(engine, record, tool):
            return wait(record, engine.settings, None)
        return end(record, Status.REJECTED, error.code, redactor.text(error.message), shown)
    except MissingContext as name:
        return end(record, Status.DENIED, "missing_context", f"The application did not give {name}.", shown)
    plan.terms |= shown | {"keep_raw": keeps_raw(engine.catalog, plan, redacted == proposed)}

    if place.spoiled_by:
        message = f"The effect of an earlier call of this turn, {place.spoiled_by}, cannot be relied on."
        return end(record, Status.SKIPPED, "earlier_call_failed", message, shown)
    if _is_too_late(engine, record, place):
        return start_expired(record, engine.settings, shown)
    if doubt := _unsafe_to_repeat(record, tool):
        return end(record, Status.UNKNOWN, *doubt)
    if plan.verdict.decision == "deny":
        code = "denied_by_rule" if plan.verdict.rule else "no_rule"
        message = f"Denied by policy: {plan.verdict.reason}."
        return end(record, Status.DENIED, code, message, decided_terms(record, plan), policy=plan.policy_version)
    return plan


@dataclass(slots=True)
class Progress:
    starved: bool = False  # a call found no slot
    raced: bool = False  # another process moved a call first


def advance(
    engine: Engine,
    records: Sequence[Record],
    caller: Caller,
    *,
    places: Mapping[str, Place] | None = None,
    by_queue: bool = False,
) -> Progress:
    """Take each pending call as far as it can go now. With `by_queue`, a call goes to its tool's own workers."""
    progress = Progress()
    known = places or {}
    places = {**known, **engine.turn_order.look_up([record for record in records if record.ref not in known])}
    if any(record.tool not in engine.catalog.tools for record in records):
        engine.catalog.published()
    while records:
        moves, delays, plans = [], [], []
        for record in records:
            match _contained_step(engine, record, places.get(record.ref, order.FIRST), by_queue):
                case Transition() as move:
                    moves.append(move)
                case Delay() as delay:
                    delays.append(delay)
                case plan:
                    plans.append((record, plan))
        engine.changes.delay(delays)  # first, so that what they wait for finds them when it ends
        lost = [result for result in engine.changes.make(moves) if not result.won]
        candidates, delays = [], []
        for record, plan in plans:
            if slot := _take_slot(engine, record, plan.tool):
                candidate = Candidate(record, plan, slot)
                if plan.tool.authorizer:
                    _Authorization(engine, candidate, caller, by_queue).start(caller)
                else:
                    candidates.append(candidate)
            elif record.crashes and engine.slots.free:
                delays.append(wait(record, engine.settings, None))
            else:
                progress.starved = True
        lost += claims.claim(engine, candidates, caller)
        engine.changes.delay(delays)
        records = claims.undecided(lost)
        progress.raced |= len(lost) > len(records)
        if records:
            engine.policy_cache.refresh()
    return progress


def _contained_step(engine: Engine, record: Record, place: Place, by_queue: bool) -> Transition | Delay | Plan:
    """One call that cannot be decided must not hold up the others."""
    try:
        return next_step(engine, record, place, by_queue)
    except ExecutorError:
        raise
    except Exception as error:
        log().error("call_undecidable", reference=record.ref, **describe_exception(error))
        return end(record, Status.REJECTED, "undecidable", f"Checking it raised {type(error).__name__}.")


def _reroute(engine: Engine, record: Record, queue: str) -> Delay:
    """At once the first time. After that with a pause, since two deploys may each think it the other's."""
    first = record.due_at == record.created_at
    return Delay(record, 0 if first else wait(record, engine.settings, None).seconds, queue=queue)


def _raw(record: Record) -> tuple[JsonObject, JsonObject]:
    assert record.raw
    proposed, context = json.loads(record.raw)
    return proposed, context


def _not_ours(engine: Engine, record: Record, by_queue: bool) -> Transition | Delay:
    listing = engine.catalog.find(record.tool)
    if listing and (listing.live or (by_queue and listing.queue != record.queue)):  # its worker may be restarting
        return Delay(record, 0, queue=listing.queue)
    shown = {"arguments": engine.catalog.shown(record.tool, _raw(record)[0])} if record.effect is None else {}
    name = engine.catalog.redactor.text(record.tool)
    return end(record, Status.REJECTED, "unknown_tool", f"There is no tool named {name!r}.", shown)


def _newer_worker_differs(engine: Engine, record: Record, tool: Tool[Any, Any]) -> bool:
    """In a rolling deploy, models are given the newest schema. That worker gets some time to take the call."""
    if (record.read_at - record.ready_at).total_seconds() > 10 * engine.settings.lease_seconds:
        return False
    newest = engine.catalog.newest(tool.name)
    return newest is not None and newest.live and newest.parameters != tool.spec.parameters


def _is_too_late(engine: Engine, record: Record, place: Place) -> bool:
    if record.related:  # it only waits to share another call's ending
        return False
    in_line_until = record.due_at if blockers.is_line(record.waiting_for) else None
    free_since = max(filter(None, (record.ready_at, place.free_since, in_line_until)))
    if (record.read_at - free_since).total_seconds() <= time_to_start(engine.settings, record.approved):
        return False
    return not blockers.waits_for_person(engine.database.run, record, {})


def _unsafe_to_repeat(record: Record, tool: Tool[Any, Any]) -> tuple[str, str] | None:
    """An earlier attempt was made on terms that may no longer hold."""
    if record.attempts and tool.effect != record.effect and (record.doubt or record.effect == Effect.READ):
        return "effect_changed", f"It was tried as {record.effect}, and the tool is now {tool.effect}."
    if record.doubt and record.started_at:
        key_ttl = min(record.key_ttl or 0, tool.key_ttl)
        if (record.read_at - record.started_at).total_seconds() >= key_ttl:
            return "key_expired", "The other side no longer remembers its key, so it cannot be tried again safely."
    return None


def _take_slot(engine: Engine, record: Record, tool: Tool[Any, Any]) -> Slot | None:
    return engine.slots.take(
        record.ref,
        transactional=tool.effect is Effect.TRANSACTIONAL,
        suspect=record.crashes > 0,
        last_chance=record.attempts + 1 >= (record.max_attempts or 0),
    )


class _Authorization(Invocation):
    """The tool's own check. It gets its own copy of the arguments, so all that it can do is refuse."""

    def __init__(self, engine: Engine, candidate: Candidate, caller: Caller, by_queue: bool) -> None:
        record, tool = candidate.record, candidate.plan.tool
        self._proposed, context = _raw(record)
        assert tool.authorizer
        super().__init__(engine, candidate.slot, record, tool, tool.authorizer, candidate.plan.arguments, context)
        self._candidate = candidate
        self._caller = caller
        self._by_queue = by_queue

    def call(self, db: Any = None) -> Any:
        self.arguments = self.tool.validate(
            self._proposed, self.record.defaults or self._candidate.plan.terms["defaults"]
        )
        return super().call(db)

    def ended(self, value: Any, error: BaseException | None, may_block: bool) -> None:
        if self._caller.loop and (self.cancelled or isinstance(error, NotStarted)):
            self.release()  # its caller's loop has ended, which is no answer
            return
        if error is not None:
            log().warning("authorize_raised", reference=self.record.ref, **describe_exception(error))
        self.engine.threads.run(lambda: self._go_on(value is True, failed=error is not None))

    def _go_on(self, allowed: bool, failed: bool) -> None:
        engine, candidate = self.engine, self._candidate
        try:
            with suppress(DatabaseUnavailable):  # the call is still pending, and is looked at again
                if not allowed:
                    try:
                        refusal = candidate.end(Status.DENIED, *(_CHECK_FAILED if failed else _CHECK_REFUSED))
                        lost = list(engine.changes.make([refusal]))
                    finally:
                        engine.slots.release(self.slot)
                elif engine.slots.closed:
                    return engine.slots.release(self.slot)
                else:
                    lost = claims.claim(engine, [candidate], self._caller)
                if again := claims.undecided(lost):
                    engine.policy_cache.refresh()
                    advance(engine, again, self._caller, by_queue=self._by_queue)
        finally:
            engine.watchers.nudge(self.record.ref)
