"""A pending call that has passed its checks and has a slot, and the moves that can be made for it."""

import json
from dataclasses import dataclass
from typing import Any

from executor.calls import Effect, JsonObject, Status
from executor.engine.answering import endings
from executor.engine.claim.plan import Plan
from executor.engine.process import blockers
from executor.engine.process.catalog import Catalog
from executor.engine.process.slots import Slot
from executor.ledger.calls.records import Record
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Transition
from executor.settings import Settings

_SOONEST_LOOK = 0.05


@dataclass(slots=True)
class Candidate:
    record: Record
    plan: Plan
    slot: Slot

    @property
    def approved(self) -> bool:
        """An approval is for exactly the arguments that were shown, which a new default could change."""
        return self.record.approved and self.record.arguments_digest == self.plan.terms["arguments_digest"]

    @property
    def intents(self) -> list[str]:
        """Those that must be free. A call that is tried again still holds its own."""
        return [*self.plan.intents] if self.record.token is None or self.record.effect == Effect.READ else []

    @property
    def takes(self) -> list[str]:
        return [hash_ for hash_ in self.intents if self.plan.intents[hash_].taken]

    @property
    def needs_approval(self) -> bool:
        return self.plan.verdict.decision == "approve" and not self.approved

    @property
    def may_ask(self) -> bool:
        """Whether a rule or a budget could put it before a person."""
        budgets = self.plan.verdict.budgets
        return self.needs_approval or any(rule.budget and rule.budget.over == "approve" for rule in budgets)

    def claim(self, settings: Settings, *, if_first: bool = False, **more: Any) -> Transition:
        record, plan = self.record, self.plan
        changes = plan.terms | more | {"attempts": record.attempts + 1, "serial": plan.serial or record.serial}
        changes["intents"] = self.takes or None
        if record.doubt:  # the other side's memory of the key began with the first attempt
            del changes["key_ttl"]
        return Transition(
            record,
            Status.RUNNING,
            "started",
            changes,
            due=settings.lease_seconds,
            policy=plan.policy_version,
            if_first=if_first,
            version=plan.version,
        )

    def ask_approval(self, settings: Settings, catalog: Catalog, code: str, rule_id: int | None) -> Transition:
        changes = decided_terms(self.record, self.plan) | {"approved": False, "rule_id": rule_id}
        arguments = self.plan.arguments
        if arguments.values != arguments.explicit:  # the person must see the defaults too
            changes["arguments"] = catalog.shown(
                self.record.tool, json.loads(json.dumps(arguments.values, default=str), parse_constant=str)
            )
        return Transition(
            self.record,
            Status.AWAITING_APPROVAL,
            "approval_requested",
            changes,
            due=settings.approve_within_seconds,
            policy=self.plan.policy_version,
            code=code,
            version=self.plan.version,
        )

    def end(self, status: Status, code: str, message: str, changes: JsonObject | None = None, **options: Any) -> Transition:
        plan = self.plan
        changes = decided_terms(self.record, plan) | (changes or {})
        return endings.end(
            self.record, status, code, message, changes, policy=plan.policy_version, version=plan.version, **options
        )


def decided_terms(record: Record, plan: Plan) -> JsonObject:
    """What to store with a decision that is not a claim. The terms of an earlier claim stay as they are."""
    if record.token is None:
        return plan.terms
    return {name: plan.terms.get(name) for name in ("arguments", "arguments_digest", "rule_id")}


def wait(record: Record, settings: Settings, name: str | None) -> Delay:
    """Look again more seldom as the wait grows. A line may be long, so its calls rely on being woken."""
    age = (record.read_at - record.created_at).total_seconds()
    if blockers.is_line(name):
        return Delay(record, max(4 * age, 10 * settings.lease_seconds), name)
    return Delay(record, min(max(age / 2, _SOONEST_LOOK), settings.lease_seconds), name)


def keeps_raw(catalog: Catalog, plan: Plan, plain_arguments: bool) -> bool:
    """Whether an `unknown` ending keeps the raw call: for its reconciler, or for a later one if nothing is secret."""
    tool, context = plan.tool, plan.context
    if tool.effect in (Effect.READ, Effect.TRANSACTIONAL):
        return False
    if tool.reconciler:
        return True
    return plain_arguments and (not context or catalog.redactor_for(tool.name).value(context) == context)
