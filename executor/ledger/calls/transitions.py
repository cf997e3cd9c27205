"""The only way in which a stored call's status changes: a guarded update, with its audit event."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from executor.calls import OPEN, JsonObject, Status
from executor.ledger.calls.lookups import read_whole
from executor.ledger.calls.records import Record
from executor.ledger.calls.repeats import none_in_the_way
from executor.ledger.connection.database import Run, as_json, recordset

S = Status

# The diagram on the guarantees page is checked against this table.
TRANSITIONS: dict[str, frozenset[Status]] = {
    S.PENDING: frozenset(S) - {S.PENDING},
    S.AWAITING_APPROVAL: frozenset({S.PENDING, S.DENIED, S.SKIPPED, S.SUCCEEDED, S.UNKNOWN}),
    S.RUNNING: frozenset({S.PENDING, S.SUCCEEDED, S.FAILED, S.UNKNOWN}),
    S.UNKNOWN: frozenset({S.UNKNOWN, S.SUCCEEDED, S.FAILED}),
    S.FAILED: frozenset({S.SUCCEEDED}),
}

# Set when a call is decided or claimed, and kept unless a later move gives another value.
TERMS = {
    "arguments": "text",
    "defaults": "text",
    "queue": "text",
    "effect": "executor.effect",
    "max_attempts": "int",
    "key_ttl": "float8",
    "keep_raw": "bool",
    "arguments_digest": "text",
    "explicit_digest": "text",
    "intents": "text[]",
    "rule_id": "bigint",
}
_KEPT = TERMS | {"measures": "text", "attempts": "int", "crashes": "int", "checks": "int"}
_KEPT |= {"doubt": "bool", "approved": "bool"}
# Cleared unless the move gives a value.
_REPLACED = {"answer": "text", "code": "text", "related": "text", "related_status": "executor.status", "serial": "text"}
_CLEARED: JsonObject = dict.fromkeys([*_REPLACED, "waiting_for"])

_INPUTS = _KEPT | _REPLACED | {"ref": "text", "was": "executor.status", "seen": "bigint", "version": "bigint"}
_INPUTS |= {"status": "executor.status", "due": "float8", "ready": "float8", "policy": "bigint", "erases": "bool"}
_INPUTS |= {"frees": "bool", "if_overdue": "bool", "kind": "text", "actor": "text", "reason": "text", "why": "text"}
_INPUTS |= {"if_first": "bool"}
# The statement comes in three widths: for successes, for claims too, and for anything.
_SUCCESSES = frozenset({"ref", "was", "seen", "version", "status", "kind", "erases", "answer"})
_WIDTHS = [
    _SUCCESSES,
    _SUCCESSES | {"due", "policy", "if_first", "attempts", *TERMS} - {"arguments", "defaults", "queue"},
    frozenset(_INPUTS),
]

CURRENT_POLICY = "(SELECT version FROM executor.policy_version)"
INTENTS_ARE_FREE = "NOT EXISTS (SELECT FROM executor.intents i WHERE i.hash = ANY(r.intents))"
# No ON CONFLICT: losing a race for an intent must undo the claim, and the violation does that.
TAKE_INTENTS = """
    INSERT INTO executor.intents SELECT hash, ref FROM {source} s, unnest(s.intents) AS hash
    WHERE s.status = 'running'"""


def new_version() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


@dataclass(slots=True)
class Transition:
    """One transition. It happens only if the row is still as `record` saw it."""

    record: Record
    status: Status
    kind: str  # of its audit event
    changes: JsonObject = field(default_factory=dict)
    due: float | None = None  # seconds from now
    ready: float | None = None
    policy: int | None = None  # only under this version of the policy
    if_overdue: bool = False  # only if nobody has renewed it meanwhile
    if_first: bool = False  # only if no equal call stands in its way
    actor: str | None = None
    reason: str | None = None
    code: str | None = None  # for the event, when the row gets none
    version: int = field(default_factory=new_version)

    def __post_init__(self) -> None:
        # A call keeps its `serialize_by` value for as long as its effect may still be on its way.
        record = self.record
        if record.serial and (
            self.status is S.UNKNOWN or (self.status in OPEN and self.changes.get("doubt", record.doubt))
        ):
            self.changes.setdefault("serial", record.serial)

    @property
    def frees(self) -> bool:
        """Whether it proves that a call which once started had no effect."""
        return self.record.token is not None and self.status not in OPEN and self.status not in (S.SUCCEEDED, S.UNKNOWN)

    @property
    def erases(self) -> bool:
        return self.status not in OPEN and not (self.status is S.UNKNOWN and self.record.keep_raw)


class Applied(NamedTuple):
    won: bool
    record: Record  # as it now stands, either way
    before: Record  # as the move saw it


@cache
def _statement(given: frozenset[str], takes: bool, frees: bool) -> str:
    """Reads only the inputs in `given`, since the server sets each one up afresh for every execution."""

    def r(name: str) -> str:
        return f"r.{name}" if name in given else f"NULL::{_INPUTS[name]}"

    taken = f"taken AS ({TAKE_INTENTS.format(source='moved')}),"
    freed = """
        freed AS (
            DELETE FROM executor.intents i USING moved m WHERE m.frees AND i.hash = ANY(m.held) AND i.ref = m.ref),
        refunded AS (
            UPDATE executor.charges h SET expires_at = '-infinity' FROM moved m WHERE m.frees AND h.ref = m.ref),"""
    return f"""
        WITH moved AS (
            UPDATE executor.calls c SET
                {"".join(f"{name} = coalesce(r.{name}, c.{name}), " for name in _KEPT if name in given - {"defaults"})}
                {", ".join(f"{name} = {r(name)}" for name in _REPLACED)},
                status = r.status, version = r.version, waiting_for = NULL,
                token = CASE WHEN r.status = 'running' THEN r.version ELSE c.token END,
                raw = CASE WHEN NOT r.erases THEN c.raw END,
                defaults = CASE WHEN NOT r.erases THEN coalesce(c.defaults, {r("defaults")}) END,
                due_at = r.now + {r("due")} * interval '1s',
                ready_at = coalesce(r.now + {r("ready")} * interval '1s', c.ready_at),
                started_at = coalesce(c.started_at, CASE WHEN r.status = 'running' THEN r.now END),
                finished_at = CASE WHEN r.was = r.status THEN c.finished_at WHEN r.answer IS NOT NULL THEN r.now END
            FROM (
                SELECT r.*, clock_timestamp() AS now
                FROM ({recordset(", ".join(f"{name} {_INPUTS[name]}" for name in sorted(given)))}) r) r
            WHERE c.ref = r.ref AND c.status = r.was AND c.version = r.seen
                AND ({r("policy")} IS NULL OR {r("policy")} = {CURRENT_POLICY})
                AND ({r("if_overdue")} IS NULL OR c.due_at <= r.now)
                {f"AND (r.if_first IS NULL OR {none_in_the_way('c', 'r')})" if "if_first" in given else ""}
                {f"AND {INTENTS_ARE_FREE}" if takes else ""}
            RETURNING c.ref, c.status, c.attempts, c.labels, r.now, r.kind,
                {"r.intents," if takes else ""} {"c.intents AS held, r.frees," if frees else ""}
                {r("actor")} AS actor, {r("reason")} AS reason, coalesce({r("why")}, {r("code")}) AS code,
                {r("rule_id")} AS rule_id),
        {taken if takes else ""} {freed if frees else ""}
        audited AS (
            INSERT INTO executor.events (at, kind, ref, status, actor, attempt, code, reason, rule_id)
            SELECT now, kind, ref, status, actor, nullif(attempts, 0), code, reason, rule_id FROM moved)
        SELECT ref, now, labels FROM moved"""


def apply_if_unchanged(run: Run, moves: Sequence[Transition]) -> list[Applied]:
    """Make every move whose guard holds, in one statement. Sending the same moves again gives the same answer."""
    rows: dict[str, JsonObject] = {}
    for move in moves:
        if move.record.ref not in rows:
            rows[move.record.ref] = _row(move)
    claims = [row for row in rows.values() if row.get("intents")]
    for loser in one_claim_an_intent(claims):
        del rows[loser["ref"]]
    given = set().union(*rows.values())
    statement = _statement(next(width for width in _WIDTHS if width >= given), bool(claims), "frees" in given)
    done = {ref: (now, labels) for ref, now, labels in run(statement, as_json([rows[ref] for ref in sorted(rows)]))}
    won = [move.record.ref in done and rows[move.record.ref]["version"] == move.version for move in moves]
    missed = [move.record.ref for move, made in zip(moves, won, strict=True) if not made]
    current = read_whole(run, missed) if missed else {}
    return [
        Applied(True, _after(move, *done[move.record.ref]), move.record)
        if made
        # Our own version on the row means that an earlier try committed, and only its reply was lost.
        else Applied(current[move.record.ref].version == move.version, current[move.record.ref], move.record)
        for move, made in zip(moves, won, strict=True)
    ]


def one_claim_an_intent(claims: Sequence[JsonObject]) -> list[JsonObject]:
    """The claims that must stand back because an earlier one in the same statement wants their intent."""
    wanted: set[str] = set()
    losers = []
    for claim in claims:
        hashes = claim.get("intents") or ()
        if wanted.isdisjoint(hashes):
            wanted.update(hashes)
        else:
            losers.append(claim)
    return losers


def _row(move: Transition) -> JsonObject:
    record = move.record
    if move.status not in TRANSITIONS.get(record.status, ()):
        raise AssertionError(f"no transition from {record.status} to {move.status}")
    row = {
        **move.changes,
        "ref": record.ref,
        "was": record.status,
        "seen": record.version,
        "status": move.status,
        "version": move.version,
        "kind": move.kind,
        "erases": move.erases,
        "due": move.due,
        "ready": move.ready,
        "policy": move.policy,
        "actor": move.actor,
        "reason": move.reason,
        "why": move.code,
        "frees": move.frees or None,
        "if_overdue": move.if_overdue or None,
        "if_first": move.if_first or None,
    }
    return {name: value for name, value in row.items() if value is not None}


def _after(move: Transition, now: datetime, labels: dict[str, str] | None) -> Record:
    """The row as the statement left it, worked out here because sending it back costs more."""
    record, status = move.record, move.status
    changes = _CLEARED | {name: value for name, value in move.changes.items() if value is not None}
    if status is S.RUNNING:
        changes["token"], changes["started_at"] = move.version, record.started_at or now
    if move.ready is not None:
        changes["ready_at"] = now + timedelta(seconds=move.ready)
    if status != record.status:
        changes["finished_at"] = None if status in OPEN else now
    if move.erases:
        changes["raw"] = changes["defaults"] = None
    changes["due_at"] = None if move.due is None else now + timedelta(seconds=move.due)
    changes |= {"status": status, "version": move.version, "labels": labels, "read_at": now}
    return record.with_changes(changes)
