"""From an authorized call to a running one."""

import time
from collections.abc import Sequence

from executor.calls import Status
from executor.engine import attempts, faults, gates
from executor.engine.callers import Caller
from executor.engine.candidates import Candidate
from executor.engine.core import Engine
from executor.engine.recording import give_back
from executor.ledger.records import Record
from executor.ledger.transitions import Moved


def claim(engine: Engine, candidates: Sequence[Candidate], caller: Caller) -> list[Moved]:
    """Start each call that can start, and free the others' slots. Returns the moves that were not made."""
    waiting = {candidate.record.ref: candidate for candidate in candidates}
    try:
        lost = _claim(engine, waiting, caller)
    except BaseException:
        for candidate in waiting.values():
            give_back(engine, candidate.slot, candidate.plan.stamp)
        raise
    for candidate in waiting.values():
        engine.slots.release(candidate.slot)
    return lost


def _claim(engine: Engine, waiting: dict[str, Candidate], caller: Caller) -> list[Moved]:
    settings = engine.settings
    moves, gated, lost = [], [], []
    for ref, candidate in waiting.items():
        faults.reach("authorized", ref)
        if candidate.plan.gated or candidate.needs_approval or candidate.record.related:
            gated.append(candidate)
        else:
            moves.append(candidate.claim(settings, if_first=candidate.record.token is None))

    def start(results: Sequence[Moved], began: float) -> None:
        for won, record, _ in results:
            if won and record.status == Status.RUNNING:
                candidate = waiting.pop(record.ref)
                candidate.slot.renewed_at = began
                attempts.start(engine, candidate.slot, record, candidate.plan, caller)
            elif record.token == waiting[record.ref].plan.stamp:  # claimed, but taken back before we heard of it
                give_back(engine, waiting.pop(record.ref).slot, record.token)

    began = time.monotonic()
    results = engine.changes.make(moves)
    start(results, began)
    version = engine.rulebook.refresh().version if any(map(is_unchanged, results)) else None
    for move, result in zip(moves, results, strict=True):
        if is_unchanged(result) and move.policy == version:
            gated.append(waiting[result.record.ref])  # not the policy, so an equal call is in its way
        elif not result.won:
            lost.append(result)
    if gated:
        began = time.monotonic()
        passage = engine.database.transact(lambda run: gates.pass_gates(run, settings, engine.catalog, gated))
        engine.changes.note(passage.moves, passage.results)
        start(passage.results, began)
        engine.changes.spread(passage.results)
        engine.changes.delay(passage.delays)
        lost += [result for result in passage.results if not result.won]
    return lost


def is_unchanged(result: Moved) -> bool:
    """The move was refused although nobody else moved the call, so it can be decided again."""
    return not result.won and result.record.stamp == result.before.stamp


def undecided(results: Sequence[Moved]) -> list[Record]:
    return [result.before for result in results if is_unchanged(result)]
