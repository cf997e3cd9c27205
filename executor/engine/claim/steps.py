"""What can be written for a pending call that has its plan: a claim, a question for a person, an ending or a wait."""

import json
from typing import Any, Literal

from executor.calls import Effect, JsonObject, Pause, Status
from executor.engine.answering import endings
from executor.engine.process import blockers
from executor.engine.process.call import Call
from executor.engine.process.engine import Engine
from executor.ledger.calls.records import Record
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Transition
from executor.settings import Settings

Step = Transition | Delay | Literal["leave"]
LEAVE: Literal["leave"] = "leave"  # write nothing: the call stays as it is

_SOONEST_LOOK = 0.05


def is_approved(call: Call) -> bool:
    """An approval is for exactly the arguments that were shown, which a new default could change."""
    return call.record.approved and call.record.arguments_digest == call.plan.terms["arguments_digest"]


def needs_approval(call: Call) -> bool:
    return call.plan.verdict.decision == "approve" and not is_approved(call)


def intents(call: Call) -> list[str]:
    """Those that must be free. A call that is tried again still holds its own."""
    return [*call.plan.intents] if call.record.token is None or call.record.effect == Effect.READ else []


def claim(call: Call, settings: Settings, *, if_first: bool = False, measures: str | None = None) -> Transition:
    record, plan = call.record, call.plan
    changes = plan.terms | {"attempts": record.attempts + 1, "serial": plan.serial or record.serial}
    changes["intents"] = (plan.intents_taken or None) if intents(call) else None
    changes["measures"] = measures
    if record.doubt:  # the other side's memory of the key began with the first attempt
        del changes["key_ttl"]
    due = settings.lease_seconds
    return Transition(record, Status.RUNNING, "started", changes, due, if_first=if_first, **_guards(call))


def plain_claim(call: Call, settings: Settings) -> Transition | None:
    """The claim, if one guarded statement can decide it. Any other is decided under locks: see `limits`."""
    if call.plan.has_limits or needs_approval(call) or call.record.related:
        return None
    return claim(call, settings, if_first=call.record.token is None)


def ask_approval(engine: Engine, call: Call, code: str, rule_id: int | None) -> Transition:
    changes = _decided_terms(call) | {"approved": False, "rule_id": rule_id}
    arguments = call.plan.arguments
    if arguments.values != arguments.explicit:  # the person must see the defaults too
        values = json.loads(json.dumps(arguments.values, default=str), parse_constant=str)
        changes["arguments"] = engine.catalog.shown(call.record.tool, values)
    due = engine.settings.approve_within_seconds
    return Transition(
        call.record, Status.AWAITING_APPROVAL, "approval_requested", changes, due, code=code, **_guards(call)
    )


def end(
    call: Call, status: Status, code: str, message: str, changes: JsonObject | None = None, **more: Any
) -> Transition:
    return endings.end(
        call.record, status, code, message, _decided_terms(call) | (changes or {}), **_guards(call), **more
    )


def wait(record: Record, settings: Settings, name: str | None = None) -> Delay:
    """Look again more seldom as the wait grows. A line may be long, so its calls rely on being woken."""
    age = (record.read_at - record.created_at).total_seconds()
    if blockers.is_line(name) or blockers.is_pause(name):
        return Delay(record, max(4 * age, 10 * settings.lease_seconds), name)
    return Delay(record, min(max(age / 2, _SOONEST_LOOK), settings.lease_seconds), name)


def wait_for_resume(call: Call, pause: Pause, settings: Settings) -> Delay:
    delay = wait(call.record, settings, blockers.pause_name(pause))
    delay.identity = call.plan.identity  # a person may find that it has run
    return delay


def _guards(call: Call) -> JsonObject:
    """Every step of one plan gives the same version, so a transaction that is run again knows its own commit."""
    return {"policy": call.plan.policy_version, "version": call.plan.version}


def _decided_terms(call: Call) -> JsonObject:
    """What to store with a decision that is not a claim. The terms of an earlier claim stay as they are."""
    if call.record.token is None:
        return call.plan.terms
    return {name: call.plan.terms.get(name) for name in ("arguments", "arguments_digest", "rule_id")}
