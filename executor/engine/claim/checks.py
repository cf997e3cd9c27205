"""What stands between a pending call and its claim: the allowlist, its turn's order, validation and authorization."""

import json
from collections.abc import Callable
from typing import Any

from executor.ascii_json import encode
from executor.calls import DEFAULT_QUEUE, Effect, JsonObject, Status
from executor.engine.answering.endings import end, start_expired, time_to_start, tried_for
from executor.engine.claim import steps
from executor.engine.claim.steps import Step
from executor.engine.execution.invoke import Invocation, NotStarted, Overran
from executor.engine.process import blockers
from executor.engine.process.call import Call
from executor.engine.process.engine import Engine
from executor.engine.process.plan import MissingContext, make_plan
from executor.errors import ExecutorError, InvalidArguments
from executor.ledger.calls.records import Record
from executor.ledger.calls.scheduling import Delay
from executor.settings import Settings
from executor.telemetry.logs import describe_exception, log
from executor.tools import Tool

_SOON = 0.05


def check(engine: Engine, call: Call, given: tuple[JsonObject, JsonObject] | None = None) -> Step | None:
    """How the call ends or waits, or None once it has its plan. `given` is its arguments and context, if at hand."""
    try:
        return _check(engine, call, given)
    except ExecutorError:
        raise
    except Exception as error:
        log().error("call_undecidable", reference=call.record.ref, **describe_exception(error))
        return end(call.record, Status.REJECTED, "undecidable", f"Checking it raised {type(error).__name__}.")


def _check(engine: Engine, call: Call, given: tuple[JsonObject, JsonObject] | None) -> Step | None:
    record, place, settings = call.record, call.place, engine.settings
    tool = engine.catalog.tools.get(record.tool)
    if tool is None or (call.is_workers and engine.catalog.is_foreign(record)):
        return _not_ours(engine, call)
    if call.is_workers and record.queue != (queue := tool.queue or DEFAULT_QUEUE):
        # At once the first time. After that with a pause, since two deploys may each think it the other's.
        pause = 0 if record.due_at == record.created_at else steps.wait(record, settings).seconds
        return Delay(record, pause, queue=queue)
    if place.behind:
        return Delay(record, settings.lease_seconds, place.behind)

    proposed, context = given or _raw(record)
    redactor = engine.catalog.redactor_for(tool.name)
    # The process that stored it may not have known which of this tool's fields are secret.
    redacted = record.arguments if given else encode(redactor.value(proposed))
    shown = {} if redacted == record.arguments or record.approved else {"arguments": redacted}
    try:
        plan = call.checked = make_plan(record, tool, proposed, context, engine.policy_cache.snapshot(), settings)
    except InvalidArguments as error:
        if call.is_workers and _newer_worker_differs(engine, record, tool):
            return steps.wait(record, settings)
        return end(record, Status.REJECTED, error.code, redactor.text(error.message), shown)
    except MissingContext as name:
        return end(record, Status.DENIED, "missing_context", f"The application did not give {name}.", shown)
    # An `unknown` ending keeps the raw call for its reconciler, or for a later deploy's if nothing in it is secret.
    is_plain = (record.raw or "").startswith(redacted or "", 1) and (not context or redactor.value(context) == context)
    can_be_unknown = tool.effect in (Effect.IDEMPOTENT, Effect.EXTERNAL)
    plan.terms["application"] = engine.catalog.owners(tool.name)[0]
    plan.terms |= shown | {"keep_raw": can_be_unknown and (tool.reconciler is not None or is_plain)}

    if plan.pause and plan.pause.after_loss:  # it may have run, so nothing may end it as one that had no effect
        return steps.wait_for_resume(call, plan.pause, settings)
    if place.spoiled_by:
        message = f"The effect of an earlier call of this turn, {place.spoiled_by}, cannot be relied on."
        return end(record, Status.SKIPPED, "earlier_call_failed", message, shown, policy=plan.policy_version)
    if not plan.pause and _is_too_late(engine, call):
        return start_expired(record, settings, shown, policy=plan.policy_version)
    if doubt := unsafe_to_repeat(record, tool, settings):
        return end(record, Status.UNKNOWN, *doubt)
    if plan.verdict.decision == "deny":
        code = "denied_by_rule" if plan.verdict.rule else "no_rule"
        return steps.end(call, Status.DENIED, code, f"Denied by policy: {plan.verdict.reason}.")
    return steps.wait_for_resume(call, plan.pause, settings) if plan.pause else None


def take_slot(engine: Engine, call: Call) -> Step | None:
    """Before the claim, so that whatever is claimed can start at once."""
    record = call.record
    call.slot = engine.slots.take(
        record.ref,
        transactional=call.plan.tool.effect is Effect.TRANSACTIONAL,
        suspect=record.crashes > 0,
        last_chance=record.attempts + 1 >= (record.max_attempts or 0),
    )
    if call.slot:
        call.slot.reserved = call.is_workers
        return None
    if record.crashes and engine.slots.free:
        return steps.wait(record, engine.settings)
    if call.origin.watch:
        engine.slots.on_release(call.origin.watch.mark_stale)
    return _leave(call)


async def authorize(engine: Engine, call: Call, on_overrun: Callable[[Invocation], None] | None = None) -> Step | None:
    """The tool's own check. It gets its own copy of the arguments, so all that it can do is refuse."""
    record, plan, caller = call.record, call.plan, call.origin.caller
    if plan.tool.authorizer is None:
        return None
    proposed, context = _raw(record)
    arguments = plan.tool.validate(proposed, record.defaults or plan.terms["defaults"])
    hook = Invocation(engine, record, plan.tool, plan.tool.authorizer, arguments, context)
    allowed, error = await hook.run(caller)
    if on_overrun and isinstance(error, Overran):
        on_overrun(hook)
    if engine.slots.closed or isinstance(error, NotStarted) or (caller.loop and hook.cancelled):
        return _leave(call)  # the hook never ran, or its process or its caller's loop is ending: that is no answer
    if error is not None:
        log().warning("authorize_raised", reference=record.ref, **describe_exception(error))
        message = "The tool's own check gave no answer: it raised or timed out."
        return steps.end(call, Status.DENIED, "authorize_failed", message)
    if allowed is not True:
        return steps.end(call, Status.DENIED, "not_authorized", "The tool's own check refused it.")
    return None


def _leave(call: Call) -> Step:
    """Not now. A worker gives up its reservation, so that another may take the call."""
    return Delay(call.record, _SOON, call.record.waiting_for) if call.is_workers else steps.LEAVE


def _raw(record: Record) -> tuple[JsonObject, JsonObject]:
    assert record.raw
    proposed, context = json.loads(record.raw)
    return proposed, context


def _not_ours(engine: Engine, call: Call) -> Step:
    record, settings = call.record, engine.settings
    listing = None if record.tool in engine.catalog.tools else engine.catalog.find(record.tool)
    # Its worker may be restarting.
    if listing and (listing.live or (call.is_workers and listing.queue != record.queue)):
        return Delay(record, 0, queue=listing.queue)
    if call.is_workers and _is_another_applications(engine, record):
        snapshot = engine.policy_cache.snapshot()
        if snapshot.pause_of(record.tool, record.effect) or not _is_too_late(engine, call):
            return steps.wait(record, settings)
        return start_expired(record, settings, policy=snapshot.version)
    shown = {"arguments": engine.catalog.shown(record.tool, _raw(record)[0])} if record.effect is None else {}
    name = engine.catalog.redactor.text(record.tool)
    return end(record, Status.REJECTED, "unknown_tool", f"There is no tool named {name!r}.", shown)


def _is_another_applications(engine: Engine, record: Record) -> bool:
    """If not, its tool is one that a deploy has removed, or that a model has made up.

    Two applications can have one name. So a call that its tool's code has checked is never rejected for want of it.
    """
    catalog, listing = engine.catalog, engine.catalog.find(record.tool)
    is_listed_elsewhere = listing is not None and listing.application not in catalog.applications
    return is_listed_elsewhere or record.tool in catalog.tools or record.arguments_digest is not None


def _newer_worker_differs(engine: Engine, record: Record, tool: Tool[Any, Any]) -> bool:
    """In a rolling deploy, models are given the newest schema. That worker gets some time to take the call."""
    if (record.read_at - record.ready_at).total_seconds() > 10 * engine.settings.lease_seconds:
        return False
    newest = engine.catalog.newest(tool.name)
    return newest is not None and newest.live and newest.parameters != tool.spec.parameters


def _is_too_late(engine: Engine, call: Call) -> bool:
    record = call.record
    if record.related:  # it only waits to share another call's ending
        return False
    in_line_until = record.due_at if blockers.is_line(record.waiting_for) else None
    free_since = max(filter(None, (record.ready_at, call.place.free_since, in_line_until)))
    if (record.read_at - free_since).total_seconds() <= time_to_start(engine.settings, record.approved):
        return False
    return not blockers.waits_for_person(engine.database.run, record, {})


def unsafe_to_repeat(record: Record, tool: Tool[Any, Any], settings: Settings) -> tuple[str, str] | None:
    """An earlier attempt was made on terms that may no longer hold."""
    if record.attempts and tool.effect != record.effect and (record.doubt or record.effect == Effect.READ):
        return "effect_changed", f"It was tried as {record.effect}, and the tool is now {tool.effect}."
    if record.doubt and record.started_at:
        key_ttl = min(record.key_ttl or 0, tool.key_ttl)
        on_its_way = min(tool.timeout or settings.tool_timeout_seconds, key_ttl / 10)
        if tried_for(record) + on_its_way >= key_ttl:
            return "key_expired", "The other side may no longer remember its key, so it cannot be tried again safely."
    return None
