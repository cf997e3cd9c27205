"""What the rules add up to for one call. No match denies; deny beats approve, which beats allow."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from executor.policy.condition import condition
from executor.policy.facts import Facts, Path, Unreadable
from executor.policy.patterns import PatternIndex
from executor.policy.rule import Decision, Rule


@dataclass(frozen=True, slots=True)
class Verdict:
    """The decision, the rule that made it, and the budgets that the call counts against. `reason` quotes no value."""

    decision: Decision
    rule: Rule | None
    budgets: tuple[Rule, ...]
    reason: str


@dataclass(frozen=True, slots=True)
class Finding:
    """What one covering rule made of a call. `matched` is None if its condition errored."""

    rule: Rule
    matched: bool | None
    why: str


@dataclass(frozen=True, slots=True)
class Explanation:
    """A verdict, with a finding for each rule whose patterns cover the call."""

    verdict: Verdict
    findings: tuple[Finding, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON values."""
        verdict = self.verdict
        return {
            "decision": verdict.decision,
            "reason": verdict.reason,
            "rule": _described(verdict.rule) if verdict.rule else None,
            "budgets": [_described(rule) for rule in verdict.budgets],
            "rules": [_described(one.rule) | {"matched": one.matched, "why": one.why} for one in self.findings],
        }


class Policy:
    """A fixed set of rules, safe to share between threads. Order only picks which of two like rules is named."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = tuple(rules)
        principals = PatternIndex(rule.principal for rule in self.rules)
        tools = PatternIndex(rule.tool for rule in self.rules)

        @lru_cache(maxsize=256)  # many principals share one set of rules
        def arranged(positions: frozenset[int]) -> _Covering:
            return _Covering([self.rules[position] for position in sorted(positions)])

        @lru_cache(maxsize=4096)
        def covering(principal: str, tool: str) -> _Covering:
            return arranged(frozenset(principals.positions(principal) & tools.positions(tool)))

        self._covering = covering

    def decide(self, facts: Facts) -> Verdict:
        """Decide one call. A condition that errors never lets it through."""
        covering = self._covering(facts.principal, facts.tool)
        return covering.constant or _weigh(covering.candidates(facts), facts)

    def explain(self, facts: Facts) -> Explanation:
        """Decide one call, and say what each covering rule made of it."""
        rules = self._covering(facts.principal, facts.tool).rules
        return Explanation(self.decide(facts), tuple(_finding(rule, facts) for rule in rules))

    def could_call(self, principal: str, tool: str) -> bool:
        """Say whether a rule might let this principal use this tool, and none denies it outright."""
        rules = self._covering(principal, tool).rules
        denied = any(rule.decision == "deny" and rule.when is None for rule in rules)
        return not denied and any(rule.decision != "deny" for rule in rules)


class _Covering:
    """The rules for one principal and tool, filed by guard: a rule for each of 1,000 tenants costs one evaluation."""

    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        self.constant = None
        if all(rule.when is None for rule in rules):
            self.constant = _weigh(rules, Facts("", None, "", None, None))
        self._unguarded: list[int] = []
        self._guarded: dict[Path, dict[str, list[int]]] = {}
        for position, rule in enumerate(rules):
            if rule.when is not None and (guard := condition(rule.when).guard):
                self._guarded.setdefault(guard[0], {}).setdefault(guard[1], []).append(position)
            else:
                self._unguarded.append(position)

    def candidates(self, facts: Facts) -> list[Rule]:
        """Return, in order, the rules whose guard does not already make them false."""
        if not self._guarded:
            return self.rules
        positions = self._unguarded.copy()
        for path, by_text in self._guarded.items():
            text = facts.text_at(path)
            for found in by_text.values() if text is None else (by_text.get(text, []),):
                positions += found
        return [self.rules[position] for position in sorted(positions)]


def _weigh(rules: list[Rule], facts: Facts) -> Verdict:
    held: dict[str, Rule] = {}
    errored: dict[str, Rule] = {}
    budgets: list[Rule] = []
    for rule in rules:
        if rule.budget is None and (rule.decision in held or "deny" in held):
            continue
        answer = rule.holds(facts)
        if answer is not False:
            (held if answer else errored).setdefault(rule.decision, rule)
            if rule.budget is not None and rule.decision != "deny":
                budgets.append(rule)
    spent = tuple(budgets)
    if "deny" in held:
        return Verdict("deny", held["deny"], spent, "a rule denies this call")
    if "deny" in errored:
        return Verdict("deny", errored["deny"], spent, "a deny rule's condition could not be evaluated")
    if "approve" in held:
        return Verdict("approve", held["approve"], spent, "a rule asks for a person's approval")
    if "allow" not in held:  # an approve rule that errored grants nothing, not even a place in the queue
        doubt = "; a condition could not be evaluated" if errored else ""
        return Verdict("deny", None, spent, f"no rule allows this call{doubt}")
    if "approve" in errored:
        return Verdict("approve", errored["approve"], spent, "an approve rule's condition could not be evaluated")
    return Verdict("allow", held["allow"], spent, "a rule allows this call")


def _finding(rule: Rule, facts: Facts) -> Finding:
    if rule.when is None:
        return Finding(rule, True, "it has no condition")
    try:
        answer = condition(rule.when).evaluate(facts)
    except Unreadable as error:
        return Finding(rule, None, f"its condition could not be evaluated: {error}")
    return Finding(rule, answer, f"its condition is {'true' if answer else 'false'}")


def _described(rule: Rule) -> dict[str, Any]:
    return {"id": rule.id, **rule.fields()}
