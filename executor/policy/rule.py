"""One row of the policy, and the checks that its fields must pass."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from executor import durations
from executor.errors import PolicyError
from executor.policy.budget import Budget, quantity
from executor.policy.condition import condition
from executor.policy.facts import Facts, Unreadable
from executor.policy.patterns import matches
from executor.regexes import compiled

Decision = Literal["allow", "deny", "approve"]

FIELDS = ("principal", "tool", "decision", "when", "limit", "per", "sum", "by", "over", "note")
_LONGEST_NAME = 512
_LONGEST_PROSE = 65536
_CONTROL = compiled(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_DOTTED = r"[^.\s]+(?:\.[^.\s]+)*"


class FieldError(PolicyError):
    """One field of a rule is wrong. `field` lets a file's reader find its line."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field if field in FIELDS else repr(field)} {problem}")
        self.field = field


@dataclass(frozen=True, slots=True)
class Rule:
    """A decision for the calls that its two patterns cover and for which its condition holds."""

    principal: str
    tool: str
    decision: Decision
    when: str | None = None
    budget: Budget | None = None
    note: str | None = None
    id: int | None = field(default=None, compare=False)

    @classmethod
    def from_fields(cls, mapping: Mapping[str, Any], id: int | None = None, *, check: bool = True) -> "Rule":
        """Build a rule from its flat fields, or raise `PolicyError`. A field that is None is absent.

        `check=False` is for stored rules: a condition that no longer compiles then fails closed when it is used.
        """
        for name in mapping:
            if name not in FIELDS:
                near = difflib.get_close_matches(str(name).lower(), FIELDS, n=1)
                hint = f"did you mean {near[0]}?" if near else f"the fields are {', '.join(FIELDS)}"
                raise FieldError(name, f"is not a field of a rule; {hint}")
        principal, tool = _pattern(mapping, "principal"), _pattern(mapping, "tool")
        decision = _choice(mapping, "decision", ("allow", "deny", "approve"))
        if decision is None:
            raise FieldError("decision", "is missing; write allow, deny or approve")
        when = _text(mapping, "when", _LONGEST_PROSE) if check else mapping.get("when")
        if check and when is not None and (problem := condition(when).problem()):
            raise FieldError("when", problem)
        budget = _budget(mapping)
        if budget and decision == "deny":
            raise FieldError("limit", "has no meaning on a deny rule; put the budget on the rule that allows the call")
        note = _text(mapping, "note", _LONGEST_PROSE) if mapping.get("note") != "" else None
        return cls(principal, tool, decision, when, budget, note, id)

    def fields(self) -> dict[str, Any]:
        """Return the flat fields that are set, as JSON values. A limit that JSON might round is text."""
        flat: dict[str, Any] = {"principal": self.principal, "tool": self.tool, "decision": self.decision}
        flat["when"] = self.when
        if budget := self.budget:
            whole = budget.limit == int(budget.limit) and budget.limit < 2**53
            flat["limit"] = int(budget.limit) if whole else f"{budget.limit:f}"
            flat |= {"per": durations.spell(budget.per), "sum": budget.sum, "by": budget.by}
            flat["over"] = None if budget.over == "deny" else budget.over
        flat["note"] = self.note
        return {name: value for name, value in flat.items() if value is not None}

    def covers(self, principal: str, tool: str) -> bool:
        """Say whether both patterns match, whatever the condition."""
        return matches(self.principal, principal) and matches(self.tool, tool)

    def holds(self, facts: Facts) -> bool | None:
        """Return the condition's answer: True without a condition, None when it errors."""
        try:
            return self.when is None or condition(self.when).evaluate(facts)
        except Unreadable:
            return None

    def __str__(self) -> str:
        when = f" when {self.when}" if self.when else ""
        budget = f", {self.budget}" if self.budget else ""
        note = f" ({self.note})" if self.note else ""
        line = re.sub(
            r"\s*[\r\n\t]\s*", " ", f"{self.decision} {self.principal} to call {self.tool}{when}{budget}{note}"
        )
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def _text(mapping: Mapping[str, Any], name: str, longest: int = _LONGEST_NAME) -> str | None:
    value = mapping.get(name)
    if value is None:
        return None
    if not isinstance(value, str):
        raise FieldError(name, f"must be one piece of text, not {type(value).__name__}")
    if not value.strip():
        raise FieldError(name, "is empty; give it a value")
    if len(value) > longest:
        raise FieldError(name, f"is longer than {longest} characters")
    if _CONTROL.search(value):
        raise FieldError(name, "holds a control character; remove it")
    return value.strip().replace("\r\n", "\n")


def _pattern(mapping: Mapping[str, Any], name: str) -> str:
    pattern = _text(mapping, name)
    if pattern is None:
        raise FieldError(name, f'is missing; write a name, a pattern such as "billing-*", or "*" for every {name}')
    if not pattern.isprintable():  # a deny rule with one would look right and match nothing
        raise FieldError(name, f"holds an invisible character: {pattern!a}; type it again")
    return pattern


def _choice(mapping: Mapping[str, Any], name: str, choices: tuple[str, ...]) -> Any:
    value = _text(mapping, name)
    if value is not None and value.lower() not in choices:
        raise FieldError(name, f"is {value!r}; write {', '.join(choices[:-1])} or {choices[-1]}")
    return value and value.lower()


def _budget(mapping: Mapping[str, Any]) -> Budget | None:
    if mapping.get("limit") is None:
        for name in ("per", "sum", "by", "over"):
            if mapping.get(name) is not None:
                raise FieldError(name, "needs a limit; add one, or remove it")
        return None
    limit = quantity(mapping["limit"])
    if limit is None:
        raise FieldError("limit", "must be a plain number, zero or more, such as 500 or 49.99")
    if mapping.get("per") is None:
        raise FieldError("per", "is missing; a limit needs a window, such as 1h or 7d")
    try:
        # Spelled and read again, so that a rule equals its stored self.
        per = durations.seconds(durations.spell(durations.seconds(mapping["per"])))
    except ValueError as error:
        raise FieldError("per", f"is wrong: {error}") from None
    summed, by = _text(mapping, "sum"), _text(mapping, "by")
    if summed is None and limit != int(limit):
        raise FieldError("limit", "counts calls, so it must be whole; to limit an amount, name its argument in sum")
    if summed is not None and not re.fullmatch(_DOTTED, summed):
        raise FieldError("sum", f"is {summed!r}; name an argument, such as amount or payment.amount")
    if by is not None and not re.fullmatch(rf"context\.{_DOTTED}", by):
        raise FieldError("by", f"is {by!r}; write context.NAME, such as context.customer_id")
    return Budget(limit, per, summed, by, _choice(mapping, "over", ("deny", "approve")) or "deny")
