"""From an authorized call to a running one."""

import time
from collections.abc import Sequence

from executor.calls import Status
from executor.engine.claim import limits
from executor.engine.claim.candidate import Candidate
from executor.engine.execution import attempt
from executor.engine.execution.completer import give_back
from executor.engine.process.engine import Engine
from executor.engine.runtime import faults
from executor.engine.runtime.callers import Caller
from executor.ledger.calls.records import Record
from executor.ledger.calls.transitions import Applied


def claim(engine: Engine, candidates: Sequence[Candidate], caller: Caller) -> list[Applied]:
    """Start each call that can start, and free the others' slots. Returns the moves that were not made."""
    waiting = {candidate.record.ref: candidate for candidate in candidates}
    try:
        lost = _claim(engine, waiting, caller)
    except BaseException:
        for candidate in waiting.values():
            give_back(engine, candidate.slot, candidate.plan.version)
        raise
    for candidate in waiting.values():
        engine.slots.release(candidate.slot)
    return lost


def _claim(engine: Engine, waiting: dict[str, Candidate], caller: Caller) -> list[Applied]:
    settings = engine.settings
    moves, gated, lost = [], [], []
    for ref, candidate in waiting.items():
        faults.reach("authorized", ref)
        if candidate.plan.gated or candidate.needs_approval or candidate.record.related:
            gated.append(candidate)
        else:
            moves.append(candidate.claim(settings, if_first=candidate.record.token is None))

    def start(results: Sequence[Applied], began: float) -> None:
        for won, record, _ in results:
            if won and record.status == Status.RUNNING:
                candidate = waiting.pop(record.ref)
                candidate.slot.renewed_at = began
                attempt.start(engine, candidate.slot, record, candidate.plan, caller)
            elif record.token == waiting[record.ref].plan.version:  # claimed, but taken back before we heard of it
                give_back(engine, waiting.pop(record.ref).slot, record.token)

    began = time.monotonic()
    results = engine.changes.make(moves)
    start(results, began)
    version = engine.policy_cache.refresh().version if any(map(is_unchanged, results)) else None
    for move, result in zip(moves, results, strict=True):
        if is_unchanged(result) and move.policy == version:
            gated.append(waiting[result.record.ref])  # not the policy, so an equal call is in its way
        elif not result.won:
            lost.append(result)
    if gated:
        began = time.monotonic()
        passage = engine.database.transact(lambda run: limits.pass_gates(run, settings, engine.catalog, gated))
        engine.changes.note(passage.moves, passage.results)
        start(passage.results, began)
        engine.changes.spread(passage.results)
        engine.changes.delay(passage.delays)
        lost += [result for result in passage.results if not result.won]
    return lost


def is_unchanged(result: Applied) -> bool:
    """The move was refused although nobody else moved the call, so it can be decided again."""
    return not result.won and result.record.version == result.before.version


def undecided(results: Sequence[Applied]) -> list[Record]:
    return [result.before for result in results if is_unchanged(result)]
