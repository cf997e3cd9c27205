"""A valid call, the policy's verdict on it, and the terms under which it would run."""

from dataclasses import dataclass, field
from typing import Any

from executor import keys
from executor.calls import Effect, JsonObject
from executor.engine.requests import Request
from executor.engine.rulebook import Edition
from executor.ledger.records import Record
from executor.ledger.transitions import new_stamp
from executor.policy import Facts, Verdict
from executor.settings import Settings
from executor.tools import Arguments, Tool


class MissingContext(Exception):
    """`once_per` or `serialize_by` names a fact that the application did not give. Its text is the name."""


@dataclass(slots=True)
class Plan:
    tool: Tool[Any, Any]
    arguments: Arguments
    context: JsonObject
    verdict: Verdict
    policy_version: int
    terms: JsonObject  # the columns that a decision or a claim stores
    intents: list[str]
    once: str | None  # the intent that `once_per` gives
    serial: str | None
    stamp: int = field(default_factory=new_stamp)

    @property
    def gated(self) -> bool:
        """Whether its claim depends on what other calls are doing, beyond its intents."""
        return bool(self.serial or self.tool.max_concurrency or self.verdict.budgets)


def make_plan(
    asker: Request | Record,
    tool: Tool[Any, Any],
    proposed: JsonObject,
    context: JsonObject,
    edition: Edition,
    settings: Settings,
) -> Plan:
    """Raises `InvalidArguments` or `MissingContext`."""
    arguments = tool.validate(proposed)
    verdict = edition.policy.decide(Facts(asker.principal, asker.tenant, tool.name, arguments.values, context))
    whole = keys.digest(arguments.values)
    explicit = whole if arguments.explicit == arguments.values else keys.digest(arguments.explicit)
    intents, once, serial = [], None, None
    if tool.effect is not Effect.READ and not tool.repeatable:
        # Both digests, so that a deploy which adds, drops or changes a default cannot hide an earlier equal call.
        request_id = None if asker.intent_window else asker.request_id
        intents = [keys.intent(asker.tenant, asker.principal, request_id, tool.name, d) for d in {whole, explicit}]
    if tool.once_per:
        once = keys.once_per(asker.tenant, tool.name, _scope(tool.once_per, asker, arguments, context))
        intents.append(once)
    if tool.serialize_by:
        serial = keys.serial(asker.tenant, _scope(tool.serialize_by, asker, arguments, context))
    terms = {
        "effect": tool.effect.value,
        "max_attempts": tool.attempts or settings.max_attempts,
        "key_ttl": tool.key_ttl if tool.effect is Effect.IDEMPOTENT else None,
        "arguments_digest": whole,
        "explicit_digest": None if explicit == whole else explicit,
        "rule_id": verdict.rule and verdict.rule.id,
    }
    return Plan(tool, arguments, context, verdict, edition.version, terms, intents, once, serial)


def context_value(context: JsonObject | None, name: str) -> Any:
    """The fact at a name such as `context.customer.id`, or None."""
    value: Any = {"context": context}
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _scope(names: tuple[str, ...], asker: Request | Record, arguments: Arguments, context: JsonObject) -> JsonObject:
    values = {}
    for name in names:
        if name in ("principal", "request_id"):
            values[name] = getattr(asker, name)
        elif name.startswith("context.") and name not in arguments.values:
            values[name] = context_value(context, name)
            if values[name] is None:
                raise MissingContext(name)
        else:
            values[name] = arguments.values.get(name)
    return values
