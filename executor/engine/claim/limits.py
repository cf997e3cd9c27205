"""Claims that depend on other calls: a repeat, an approval, `serialize_by`, `max_concurrency` and budgets.

They are decided in one transaction, under a lock on each thing that they share.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from executor.calls import Status
from executor.engine.claim import repeats, spending, steps
from executor.engine.process import blockers
from executor.engine.process.call import Call
from executor.engine.process.engine import Engine
from executor.ledger.calls import budgets, lookups, permits, scheduling
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged
from executor.ledger.connection.database import Run
from executor.ledger.connection.failures import Locked

# One of the call's budgets must first count the calls that are already in its window.
COUNT_FIRST: Literal["count first"] = "count first"
Decided = Applied | Delay | Literal["count first"]


def decide(engine: Engine, calls: list[Call]) -> Sequence[Decided | Locked]:
    decided = engine.row_locks.avoid(lambda free: engine.database.transact(partial(_decide, engine, free)), calls)
    engine.writer.announce([one for one in decided if isinstance(one, Applied)])
    return decided


def _decide(engine: Engine, calls: Sequence[Call], run: Run) -> list[Decided]:
    """Run again after a lost reply, it finds its own versions and answers the same."""
    if names := {name for call in calls for name in _lock_names(call)}:
        scheduling.lock(run, names)
    versions = lookups.lock_versions(run, [call.record.ref for call in calls])
    unchanged = [call for call in calls if versions.get(call.record.ref) == call.record.version]
    limits = _Limits(run, engine, unchanged)
    chosen = {call.record.ref: limits.step(call) for call in unchanged}
    # A call that has changed gets a claim, whose guard fails and so tells whether the change was our own.
    chosen = {call.record.ref: chosen.get(call.record.ref) or steps.claim(call, engine.settings) for call in calls}
    transitions = [step for step in chosen.values() if isinstance(step, Transition)]
    claimed = apply_if_unchanged(run, [one for one in transitions if one.status is Status.RUNNING])
    others = [one for one in transitions if one.status is not Status.RUNNING]
    if charges := [one for won, record, _ in claimed if won for one in limits.spending.charges.get(record.ref, ())]:
        budgets.charge(run, charges)
    if any(not won and record.version == claim.record.version for won, record, claim in claimed):
        refused = [Applied(False, one.record, one) for one in others]  # they counted on a claim that was not made
    else:
        refused = apply_if_unchanged(run, others)
    applied = {one.record.ref: one for one in claimed + refused}
    return [applied[ref] if isinstance(step, Transition) else step for ref, step in chosen.items()]


def _lock_names(call: Call) -> list[str]:
    plan = call.plan
    names = repeats.lock_names(call)
    if plan.serial:
        names.append(blockers.serial_name(plan.serial))
    if plan.tool.max_concurrency:
        names.append(blockers.cap_name(plan.tool.name))
    if plan.verdict.budgets:
        names.append(budgets.lock_name(call.record.principal))
    return names


class _Limits:
    """What the ledger holds, and what the earlier calls of this transaction are about to take."""

    def __init__(self, run: Run, engine: Engine, calls: Sequence[Call]) -> None:
        self._run, self._engine = run, engine
        serials = [call.plan.serial for call in calls if call.plan.serial]
        capped = {call.plan.tool.name for call in calls if call.plan.tool.max_concurrency}
        self._repeats = repeats.Repeats(run, engine, calls)
        self._serials = lookups.serial_holders(run, serials) if serials else {}
        self._overrun_serials = permits.serials_in_use(run, serials) if serials else set()
        self._running = {tool: permits.usage(run, tool).running for tool in capped}
        self.spending = spending.Spending(run)

    def step(self, call: Call) -> Transition | Delay | Literal["count first"]:
        record, plan, settings = call.record, call.plan, self._engine.settings
        if repeat := self._repeats.step(call):
            return repeat  # before the approval, so that nobody is asked about what could not run
        if steps.needs_approval(call):
            return self._ask(call, "approval_rule", plan.terms["rule_id"])
        if plan.serial and self._serials.get(plan.serial, record).ref != record.ref:
            return steps.wait(record, settings, blockers.serial_name(plan.serial))
        is_full = bool(plan.tool.max_concurrency and self._running[record.tool] >= plan.tool.max_concurrency)
        is_overrun = plan.serial in self._overrun_serials
        if (is_full or is_overrun) and record.attempts and permits.of_call(self._run, record.ref).is_busy:
            return self._behind_itself(call)
        if plan.serial and is_overrun:
            # A line moves only once nobody holds its value, so a call that does must look for itself.
            return steps.wait(record, settings, None if record.serial else blockers.serial_name(plan.serial))
        if is_full:
            return steps.wait(record, settings, blockers.cap_name(record.tool))
        if not self.spending.is_ready(record, plan):
            return COUNT_FIRST
        if objection := self.spending.reserve(record, plan, steps.is_approved(call)):
            if objection.approvable:
                return self._ask(call, objection.code, objection.rule.id)
            return steps.end(call, Status.DENIED, objection.code, objection.message, {"rule_id": objection.rule.id})
        if plan.serial:
            self._serials[plan.serial] = record
        if plan.tool.max_concurrency:
            self._running[record.tool] += 1
        claim = steps.claim(call, settings, measures=spending.measures(plan) if plan.verdict.budgets else None)
        self._repeats.note(claim)
        return claim

    def _behind_itself(self, call: Call) -> Transition | Delay:
        """Its last attempt still runs. The caller waits as long as the attempts that are left could have taken."""
        record, settings = call.record, self._engine.settings
        timeout = call.plan.tool.timeout or settings.tool_timeout_seconds
        left = timeout * ((record.max_attempts or 0) - record.attempts)
        if (record.read_at - record.ready_at).total_seconds() < left:
            return steps.wait(record, settings)
        message = f"The tool did not answer within {timeout:g} seconds, and is still running."
        return steps.end(call, Status.FAILED, "timeout", message, retry_after=0)

    def _ask(self, call: Call, code: str, rule_id: int | None) -> Transition | Delay:
        if delay := self._repeats.instead_of_asking(call):
            return delay
        question = steps.ask_approval(self._engine, call, code, rule_id)
        self._repeats.note(question)
        return question
