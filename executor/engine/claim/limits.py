"""Claims that depend on other calls: a repeat, an approval, `serialize_by`, `max_concurrency` and budgets.

They are decided in one transaction, under a lock on each thing that they share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from executor.calls import Status
from executor.engine.claim import repeats, spending
from executor.engine.claim.candidate import Candidate, wait
from executor.engine.process import blockers
from executor.engine.process.catalog import Catalog
from executor.ledger.calls import budgets, lookups, scheduling
from executor.ledger.calls.scheduling import Delay
from executor.ledger.calls.transitions import Applied, Transition, apply_if_unchanged
from executor.ledger.connection.database import Run
from executor.settings import Settings


@dataclass
class Passage:
    moves: list[Transition] = field(default_factory=list)
    results: list[Applied] = field(default_factory=list)
    delays: list[Delay] = field(default_factory=list)


def pass_gates(run: Run, settings: Settings, catalog: Catalog, candidates: Sequence[Candidate]) -> Passage:
    """Run again after a lost reply, it finds its own versions and answers the same."""
    scheduling.lock(run, {name for candidate in candidates for name in _lock_names(candidate)})
    current = lookups.read_locked(run, [candidate.record.ref for candidate in candidates])
    passage, unchanged = Passage(), []
    for candidate in candidates:
        record = current[candidate.record.ref]
        if record.version == candidate.record.version:
            unchanged.append(candidate)
        else:
            passage.moves.append(Transition(candidate.record, Status(record.status), str(record.status)))
            passage.results.append(Applied(record.version == candidate.plan.version, record, candidate.record))
    gates = _Gates(run, settings, catalog, unchanged)
    steps = [gates.step(candidate) for candidate in unchanged]
    passage.delays = [step for step in steps if isinstance(step, Delay)]
    claims = [step for step in steps if isinstance(step, Transition) and step.status is Status.RUNNING]
    others = [step for step in steps if isinstance(step, Transition) and step.status is not Status.RUNNING]
    claimed = apply_if_unchanged(run, claims) if claims else []
    if charges := [one for won, record, _ in claimed if won for one in gates.spending.charges.get(record.ref, ())]:
        budgets.charge(run, charges)
    passage.moves += claims + others
    passage.results += claimed
    if others and all(result.won for result in claimed):
        passage.results += apply_if_unchanged(run, others)
    else:  # a refusal may have counted a claim that was not made
        passage.results += [Applied(False, move.record, move.record) for move in others]
    return passage


def _lock_names(candidate: Candidate) -> list[str]:
    plan = candidate.plan
    names = repeats.lock_names(candidate)
    if plan.serial:
        names.append(blockers.serial_name(plan.serial))
    if plan.tool.max_concurrency:
        names.append(blockers.cap_name(plan.tool.name))
    if plan.verdict.budgets:
        names.append(budgets.lock_name(candidate.record.principal))
    return names


class _Gates:
    """What the ledger holds, and what the earlier candidates of this transaction are about to take."""

    def __init__(self, run: Run, settings: Settings, catalog: Catalog, candidates: Sequence[Candidate]) -> None:
        self._settings = settings
        self._catalog = catalog
        serials = [candidate.plan.serial for candidate in candidates if candidate.plan.serial]
        self._repeats = repeats.Repeats(run, settings, catalog, candidates)
        self._serials = lookups.serial_holders(run, serials) if serials else {}
        capped = {candidate.plan.tool.name for candidate in candidates if candidate.plan.tool.max_concurrency}
        self._running = {tool: lookups.count_running(run, tool) for tool in capped}
        self.spending = spending.Spending(run, catalog.tools)

    def step(self, candidate: Candidate) -> Transition | Delay:
        record, plan, settings = candidate.record, candidate.plan, self._settings
        if repeat := self._repeats.step(candidate):
            return repeat  # before the approval, so that nobody is asked about what could not run
        if candidate.needs_approval:
            return self._ask(candidate, "approval_rule", plan.terms["rule_id"])
        if plan.serial and self._serials.get(plan.serial, record).ref != record.ref:
            return wait(record, settings, blockers.serial_name(plan.serial))
        if plan.tool.max_concurrency and self._running[record.tool] >= plan.tool.max_concurrency:
            return wait(record, settings, blockers.cap_name(record.tool))
        if plan.verdict.budgets and (objection := self.spending.reserve(record, plan, candidate.approved)):
            if objection.approvable:
                return self._ask(candidate, objection.code, objection.rule.id)
            return candidate.end(Status.DENIED, objection.code, objection.message, {"rule_id": objection.rule.id})
        self._repeats.note_claim(candidate)
        if plan.serial:
            self._serials[plan.serial] = record
        if plan.tool.max_concurrency:
            self._running[record.tool] += 1
        return candidate.claim(settings, measures=spending.measures(plan) if plan.verdict.budgets else None)

    def _ask(self, candidate: Candidate, code: str, rule_id: int | None) -> Transition | Delay:
        if delay := self._repeats.instead_of_asking(candidate):
            return delay
        move = candidate.ask_approval(self._settings, self._catalog, code, rule_id)
        self._repeats.note_question(move)
        return move
