"""A valid call, the policy's verdict on it, and the terms under which it would run."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from executor import keys
from executor.calls import Effect, JsonObject, Pause
from executor.engine.process.markers import refuse_markers
from executor.engine.process.policy_cache import PolicySnapshot
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import new_version
from executor.policy import Facts, Verdict
from executor.settings import Settings
from executor.tools import Arguments, Tool
from executor.tools.defaults import as_sent


class MissingContext(Exception):
    """`once_per` or `serialize_by` names a fact that the application did not give. Its text is the name."""


class Intent(NamedTuple):
    once_per: bool  # so a holder with other arguments is a conflict
    window: float | None  # seconds after which a success no longer holds it
    taken: bool = True  # else it only has to be free


_FOR_GOOD = Intent(False, None)


@dataclass(slots=True)
class Plan:
    tool: Tool[Any, Any]
    arguments: Arguments
    context: JsonObject
    verdict: Verdict
    policy_version: int
    terms: JsonObject  # the columns that a decision or a claim stores
    digests: set[str]  # of its arguments; an equal call shares one
    intents: dict[str, Intent]  # by hash
    serial: str | None
    pause: Pause | None
    version: int = field(default_factory=new_version)  # that the call gets when this plan is decided

    @property
    def intents_taken(self) -> list[str]:
        return [hash_ for hash_, intent in self.intents.items() if intent.taken]

    @property
    def identity(self) -> JsonObject:
        """The columns by which an equal call knows this one, for a call that may succeed with no claim on record."""
        digests = {name: self.terms[name] for name in ("arguments_digest", "explicit_digest")}
        return {name: value for name, value in (digests | {"intents": self.intents_taken}).items() if value}

    @property
    def has_limits(self) -> bool:
        """Whether its claim depends on what other calls are doing, beyond the intents that it takes."""
        if self.serial or self.tool.max_concurrency or self.verdict.budgets:
            return True
        return bool(self.tool.once_per) and not all(intent.taken for intent in self.intents.values())


def make_plan(
    record: Record,
    tool: Tool[Any, Any],
    proposed: JsonObject,
    context: JsonObject,
    snapshot: PolicySnapshot,
    settings: Settings,
) -> Plan:
    """Raises `InvalidArguments` or `MissingContext`."""
    arguments = tool.validate(proposed, record.defaults)
    if tool.effect is not Effect.READ and not tool.allow_redacted:
        refuse_markers(proposed)
    verdict = snapshot.policy.decide(Facts(record.principal, record.tenant, tool.name, arguments.values, context))
    # With no defaults, all of them, and those that were spelled out: so a deploy that adds, drops or changes a
    # default cannot hide an earlier equal call.
    whole = explicit = keys.digest(arguments.values)
    digests = {whole}
    if arguments.explicit != arguments.values:
        explicit = keys.digest(arguments.explicit)
        sent = as_sent(arguments.values, proposed, arguments.explicit)
        digests |= {explicit, explicit if sent == arguments.explicit else keys.digest(sent)}
    intents: dict[str, Intent] = {}
    serial = None
    if tool.effect is not Effect.READ and not tool.repeatable:
        for digest in digests:
            intents[keys.intent(record.tenant, record.principal, record.request_id, tool.name, digest)] = _FOR_GOOD
            if window := record.intent_window:
                intents[keys.intent(record.tenant, record.principal, None, tool.name, digest)] = Intent(False, window)
    if tool.once_per:
        scope = _scope(tool.once_per, record, arguments, context)
        intents[keys.once_per(record.tenant, tool.name, scope)] = Intent(True, tool.within)
        # A deploy may have added a name that has a default, so look for a holder from before it.
        shorter = {name: scope[name] for name in scope if name in arguments.explicit or name not in arguments.values}
        if shorter and shorter != scope:
            intents[keys.once_per(record.tenant, tool.name, shorter)] = Intent(True, tool.within, taken=False)
    if tool.serialize_by:
        serial = keys.serial(record.tenant, _scope(tool.serialize_by, record, arguments, context))
    terms = {
        "defaults": None if record.defaults else tool.defaults(arguments),
        "effect": tool.effect.value,
        "max_attempts": tool.attempts or settings.max_attempts,
        "key_ttl": tool.key_ttl if tool.effect is Effect.IDEMPOTENT else None,
        "retrying": tool.retries_in_doubt if tool.effect is Effect.IDEMPOTENT else None,
        "arguments_digest": whole,
        "explicit_digest": None if explicit == whole else explicit,
        "rule_id": verdict.rule and verdict.rule.id,
    }
    pause = snapshot.pause_of(tool.name, tool.effect)
    return Plan(tool, arguments, context, verdict, snapshot.version, terms, digests, intents, serial, pause)


def context_value(context: JsonObject | None, name: str) -> Any:
    """The fact at a name such as `context.customer.id`, or None."""
    value: Any = {"context": context}
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _scope(names: tuple[str, ...], record: Record, arguments: Arguments, context: JsonObject) -> JsonObject:
    values = {}
    for name in names:
        if name in ("principal", "request_id"):
            values[name] = getattr(record, name)
        elif name.startswith("context.") and name not in arguments.values:
            values[name] = context_value(context, name)
            if values[name] is None:
                raise MissingContext(name)
        else:
            values[name] = arguments.values.get(name)
    return values
