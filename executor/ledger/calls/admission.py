"""Writing new calls. One statement stores them, audits them, and finds those that were already there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from executor.calls import JsonObject, Status
from executor.ledger.calls.records import WITHOUT_RAW, Record
from executor.ledger.calls.repeats import none_in_the_way
from executor.ledger.calls.transitions import CURRENT_POLICY, INTENTS_ARE_FREE, TAKE_INTENTS, TERMS, one_claim_an_intent
from executor.ledger.connection.database import Run, as_json, recordset

_PROPOSAL = {
    "ref": "text",
    "tenant": "text",
    "principal": "text",
    "request_id": "text",
    "turn": "bigint",
    "turn_id": "text",
    "ordering": "text",
    "call_id": "text",
    "wire": "text",
    "tool": "text",
    "fingerprint": "text",
    "context_digest": "text",
    "raw": "text",
    "labels": "jsonb",
    "intent_window": "float8",
    "trace": "text",
    "version": "bigint",
    "answer": "text",
    "code": "text",
    "related": "text",
}
_RAW = "coalesce(raw, '[' || arguments || raw_tail)"
_WORTH_SHORTENING = 1000


@dataclass(slots=True)
class Admission:
    """The rows of one response. A row with `policy` asks to be claimed at once, and stays pending if it cannot be."""

    rows: list[JsonObject]
    members: list[str] | None = None


@cache
def _statement(claims: bool, turns: bool, many: bool) -> str:
    """Rows are numbered in the order given, but inserted by key, so that two statements cannot deadlock."""
    copied = _PROPOSAL | TERMS
    inputs = copied | {"status": "executor.status", "due": "float8", "policy": "bigint", "raw_tail": "text"}
    values = [_RAW if name == "raw" else name for name in copied]
    free = f"r.policy = {CURRENT_POLICY} AND {INTENTS_ARE_FREE} AND {none_in_the_way('r', 'r')}"
    claimed = f"coalesce({free}, false)" if claims else "false"
    intents = f"taken AS ({TAKE_INTENTS.format(source='new')})," if claims else ""
    members = """members AS (
            INSERT INTO executor.turns SELECT * FROM json_to_recordset($2::json) AS t(id text, members text[])
            ORDER BY id ON CONFLICT DO NOTHING),"""
    return f"""
        WITH r AS MATERIALIZED (
            SELECT r.*, {claimed} AS claimed, clock_timestamp() AS now, nextval('executor.calls_seq_seq') AS seq
            FROM ({recordset(", ".join(f"{name} {kind}" for name, kind in inputs.items()))}) r),
        new AS (
            INSERT INTO executor.calls (
                seq, {", ".join(copied)},
                status, token, attempts, due_at, ready_at, created_at, started_at, finished_at)
            OVERRIDING SYSTEM VALUE
            SELECT seq, {", ".join(values)}, CASE WHEN claimed THEN 'running' ELSE status END,
                CASE WHEN claimed THEN version END, claimed::int, now + due * interval '1s', now, now,
                CASE WHEN claimed THEN now END, CASE WHEN answer IS NOT NULL THEN now END
            FROM r {"ORDER BY ref" if many else ""} ON CONFLICT (ref) DO NOTHING RETURNING *),
        {intents} {members if turns else ""}
        audited AS (
            INSERT INTO executor.events (at, kind, ref, status, actor, attempt, code, rule_id)
            SELECT created_at, 'accepted', ref, 'pending', principal, NULL, NULL, NULL FROM new
            UNION ALL
            SELECT created_at, CASE WHEN status = 'running' THEN 'started' ELSE status::text END, ref, status,
                NULL, nullif(attempts, 0), code, rule_id
            FROM new WHERE status <> 'pending')
        SELECT {WITHOUT_RAW} FROM new c
        UNION ALL
        SELECT {WITHOUT_RAW} FROM r JOIN executor.calls c USING (ref)"""


def admit(run: Run, admissions: Sequence[Admission]) -> dict[str, Record]:
    """Store what is new, and return every call by its reference. A row is the caller's own if it has its version."""
    rows: dict[str, JsonObject] = {}
    turns = {}
    for admission in admissions:
        for row in admission.rows:
            rows.setdefault(row["ref"], _shortened(row))
        if admission.members:
            turns[admission.rows[0]["turn_id"]] = admission.members
    claims = [row for row in rows.values() if "policy" in row]
    for loser in one_claim_an_intent(claims):
        rows[loser["ref"]] = loser | {"policy": None, "status": Status.PENDING}
    members = [as_json([{"id": id_, "members": refs} for id_, refs in turns.items()])] if turns else []
    found: dict[str, Record] = {}
    # A row that a racing statement committed is neither inserted nor seen by ours, so ask again.
    while rows:
        for stored in run(_statement(bool(claims), bool(turns), len(rows) > 1), as_json([*rows.values()]), *members):
            record = found[stored[0]] = Record._make(stored)
            del rows[record.ref]
    return found


def _shortened(row: JsonObject) -> JsonObject:
    """Long arguments with nothing to redact are sent once, not as both `raw` and `arguments`."""
    raw = row.get("raw") or ""
    if len(raw) > _WORTH_SHORTENING and raw.startswith(row["arguments"], 1):
        return row | {"raw": None, "raw_tail": raw[1 + len(row["arguments"]) :]}
    return row
