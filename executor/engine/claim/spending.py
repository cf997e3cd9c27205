"""Budgets, counted inside the claim's transaction and under the principal's lock."""

import json
import secrets
import threading
from contextlib import suppress
from decimal import MAX_PREC, Context, Decimal
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from executor import keys
from executor.engine.process.call import Call
from executor.engine.process.catalog import Tools
from executor.engine.process.engine import Engine
from executor.engine.process.plan import Plan, context_value
from executor.errors import InvalidArguments
from executor.ledger.calls import budgets
from executor.ledger.calls.budgets import Charge, Meter, PastCall
from executor.ledger.calls.records import Record
from executor.ledger.connection.database import Run
from executor.policy import Facts, Rule
from executor.redaction import REDACTED

_EXACT = Context(prec=MAX_PREC)
_counting: WeakValueDictionary[tuple[Engine, str], threading.Semaphore] = WeakValueDictionary()


class Objection(NamedTuple):
    rule: Rule
    code: str
    message: str
    approvable: bool


class Spending:
    """The totals that one transaction has read, with what its claims add to them."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._totals: dict[Meter, Decimal] = {}
        self._is_open = cache(partial(budgets.is_open, run))
        self.charges: dict[str, list[Charge]] = {}

    def is_ready(self, record: Record, plan: Plan) -> bool:
        """If not, `count_windows` must come first."""
        return all(self._is_open(record.principal, rule.id) for rule in plan.verdict.budgets)

    def reserve(self, record: Record, plan: Plan, approved: bool) -> Objection | None:
        """Set the call's amounts aside in all its budgets, or in none."""
        charges, objections = [], []
        for rule in plan.verdict.budgets:
            assert rule.budget and rule.id
            if record.token and budgets.extend_charge(self._run, record.ref, rule.id, rule.budget.per):
                continue
            amount, bucket = rule.budget.amount(plan.arguments.values), _bucket(rule, plan)
            if amount is None:
                return Objection(
                    rule, "bad_amount", f"A budget sums {rule.budget.sum}, which is missing or negative.", False
                )
            if bucket is None:
                return Objection(rule, "missing_context", f"A budget needs {rule.budget.by}, which is missing.", False)
            meter = Meter(record.principal, rule.id, bucket)
            if meter not in self._totals:
                self._totals[meter] = budgets.spent(self._run, meter)
            approvable = rule.budget.over == "approve"
            if _EXACT.add(self._totals[meter], amount) > rule.budget.limit and not (approvable and approved):
                objections.append(Objection(rule, "over_budget", "This call would exceed a budget.", approvable))
            charges.append(Charge(meter, record.ref, amount, rule.budget.per))
        if objections:
            return min(objections, key=lambda objection: objection.approvable)
        for charge in charges:
            self._totals[charge.meter] = _EXACT.add(self._totals[charge.meter], charge.amount)
        self.charges[record.ref] = charges
        return None


def count_windows(engine: Engine, call: Call) -> None:
    """A new or edited rule starts from the calls that are already in its window, so an edit resets nothing.

    That can take seconds, so the principal's lock is held only while each page is written.
    """
    run, principal, tools = engine.database.run, call.record.principal, engine.catalog.tools
    with _counting.setdefault((engine, principal), threading.Semaphore()):
        for rule in call.plan.verdict.budgets:
            assert rule.budget and rule.id
            if budgets.is_open(run, principal, rule.id):
                continue
            budgets.begin_count(run, mark := Meter(principal, rule.id, f"counting {secrets.token_hex(8)}"))
            after: int | None = 0
            while after is not None:
                calls, after = budgets.past_calls(run, principal, rule.id, rule.budget.per, after)
                if charges := [charge for one in calls if (charge := _past_charge(principal, rule, one, tools))]:
                    engine.database.transact(partial(budgets.charge_under_lock, charges=charges))
            budgets.finish_count(run, mark)


def measures(plan: Plan) -> str:
    """What a later rule needs in order to count this call, once its raw arguments and context are gone."""
    rules = [(rule, rule.budget) for rule in plan.verdict.budgets if rule.budget]
    return json.dumps(
        {
            "rules": [rule.id for rule, _ in rules],
            "held": [keys.digest(rule.when) for rule, _ in rules],
            "amounts": {budget.sum: str(budget.amount(plan.arguments.values)) for _, budget in rules if budget.sum},
            "buckets": {budget.by: _bucket(rule, plan) for rule, budget in rules if budget.by},
        }
    )


def _bucket(rule: Rule, plan: Plan) -> str | None:
    if not (rule.budget and rule.budget.by):
        return ""
    value = context_value(plan.context, rule.budget.by)
    return None if value is None else keys.digest(value)


def _past_charge(principal: str, rule: Rule, call: PastCall, tools: Tools) -> Charge | None:
    """A condition that can no longer be evaluated counts the call."""
    assert rule.budget and rule.id
    if not rule.covers(principal, call.tool):
        return None
    known = json.loads(call.measures or "{}")
    arguments = json.loads(call.arguments or "null")
    if arguments is not None and call.tool in tools:
        fields = tools[call.tool].spec.parameters.get("properties", {}).items()
        arguments = {
            name: field["default"] for name, field in fields if isinstance(field, dict) and "default" in field
        } | {name: value for name, value in arguments.items() if value is not None}
        with suppress(InvalidArguments):  # a redacted value may no longer pass
            arguments = tools[call.tool].validate(arguments).values
    if not call.predates_rule:
        counts = rule.id in known.get("rules", ())
    else:
        facts = Facts(
            principal, call.tenant, call.tool, None if REDACTED in (call.arguments or "") else arguments, None
        )
        counts = keys.digest(rule.when) in known.get("held", ()) or rule.holds(facts) is not False
    measured = known.get("amounts", {}).get(rule.budget.sum)
    amount = rule.budget.amount(arguments) if measured in (None, "None") else Decimal(measured)
    bucket = known.get("buckets", {}).get(rule.budget.by) if rule.budget.by else ""
    if not counts or amount is None or bucket is None:
        return None
    return Charge(Meter(principal, rule.id, bucket), call.ref, amount, rule.budget.per - call.age)
