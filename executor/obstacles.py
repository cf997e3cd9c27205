"""Why a call does not start, for the ways in that must say so. The engine decides; this only reads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from executor.calls import Pause, Status
from executor.engine.process import blockers
from executor.engine.process.engine import Engine
from executor.engine.process.policy_cache import PolicySnapshot
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.connection.database import Run


class Obstacle(NamedTuple):
    call: Record  # the call that was asked about, or one that it waits behind
    pause: Pause | None  # that covers it. With none, it awaits approval


class Standing(NamedTuple):
    obstacle: Obstacle | None = None
    pause: Pause | None = None  # that covers the call itself, whatever else it waits for
    is_retried: bool = False  # it is `unknown`, and workers still try it with its key

    @property
    def waits_for_resume(self) -> bool:
        return bool(self.obstacle and self.obstacle.pause)


def look_up(engine: Engine, references: Sequence[str]) -> dict[str, Standing]:
    """Nothing stands in the way of a call that the ledger no longer has."""
    if not references:
        return {}
    run, in_force = engine.database.run, engine.policy_cache.refresh()
    known = lookups.read(run, references)
    return dict.fromkeys(references, Standing()) | {
        ref: Standing(_obstacle(run, record, known, in_force), _pause_of(record, in_force), _is_retried(record))
        for ref, record in known.items()
    }


def _obstacle(run: Run, first: Record, known: Mapping[str, Record], in_force: PolicySnapshot) -> Obstacle | None:
    """An approval comes before a pause, since it can be given meanwhile."""
    line: dict[str, Record] = {}
    record: Record | None = first
    while record and record.status == Status.PENDING and record.ref not in line:
        line[record.ref] = record
        record = blockers.blocker(run, record, known)
    if record and record.status == Status.AWAITING_APPROVAL:
        return Obstacle(record, None)
    return next((Obstacle(one, pause) for one in line.values() if (pause := _pause_of(one, in_force))), None)


def _pause_of(record: Record, in_force: PolicySnapshot) -> Pause | None:
    if not (record.status in (Status.PENDING, Status.AWAITING_APPROVAL) or _is_retried(record)):
        return None
    return in_force.pause_of(record.tool, record.effect)


def _is_retried(record: Record) -> bool:
    return record.status == Status.UNKNOWN and bool(record.retrying)
