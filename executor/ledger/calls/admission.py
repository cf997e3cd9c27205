"""Storing new calls, with their audit events, in one statement. A call can be claimed by the same statement."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache

from executor.calls import JsonObject
from executor.ledger.calls import lookups
from executor.ledger.calls.records import BLANK, CARRIED_OVER, IN_CALLS, IN_JOBS, Record
from executor.ledger.calls.transitions import TAKE_INTENTS, Transition, guards, one_claim_an_intent, source, value
from executor.ledger.connection.database import Run, as_json
from executor.ledger.connection.witness import LATEST

_WORTH_SHORTENING = 1000
_ONLY_IF_CLAIMED = ("token", "started_at", "intents")


@dataclass(slots=True)
class Admission:
    """The rows of one response, with no None in them. A call whose claim cannot be applied is stored as pending."""

    rows: list[JsonObject]
    members: list[str] | None = None
    claims: dict[str, Transition] = field(default_factory=dict)


def as_record(row: JsonObject, now: datetime, seq: int = 0) -> Record:
    """A row as it is when it is stored at that time."""
    times = {"seq": seq, "created_at": now, "ready_at": now, "read_at": now}
    if "answer" in row:
        times["finished_at"] = now
    else:
        times["due_at"] = now + timedelta(seconds=row["due_at"]) if row["due_at"] else now
    return BLANK.with_changes(row | times)


def admit(run: Run, admissions: Sequence[Admission]) -> dict[str, Record]:
    """Store what is new, and return every call by its reference. A call is the caller's own if it has its version."""
    rows: dict[str, JsonObject] = {}
    claims, turns = {}, {}
    for admission in admissions:
        for row in admission.rows:
            if rows.setdefault(row["ref"], row) is row and (claim := admission.claims.get(row["ref"])):
                claims[row["ref"]] = claim
        if admission.members:
            turns[admission.rows[0]["turn_id"]] = admission.members
    inputs = {ref: claim.inputs() for ref, claim in claims.items()}
    for loser in one_claim_an_intent(inputs.values()):
        del inputs[loser]
    sent = [_shortened(row | inputs[ref] if ref in inputs else row) for ref, row in rows.items()]
    members = [as_json([{"id": id_, "members": refs} for id_, refs in turns.items()])] if turns else []
    statement = _statement(frozenset().union(*sent), bool(turns), len(sent) > 1)
    found = {}
    for ref, now, seq, claimed in run(statement, as_json(sent), *members, LATEST):
        found[ref] = record = as_record(rows[ref], now, seq)
        if claimed:
            claims[ref].record = record
            found[ref] = claims[ref].outcome(now)
    return found if len(found) == len(rows) else found | lookups.read(run, [ref for ref in rows if ref not in found])


def _shortened(row: JsonObject) -> JsonObject:
    """Long arguments with nothing to redact are sent once, not as both `raw` and `arguments`."""
    raw = row.get("raw", "")
    if len(raw) > _WORTH_SHORTENING and raw.startswith(row["arguments"], 1):
        return row | {"raw": None, "raw_tail": raw[1 + len(row["arguments"]) :]}
    return row


@cache
def _statement(given: frozenset[str], has_turns: bool, many: bool) -> str:
    """Rows are numbered in the order given, but inserted by key, so that two statements cannot deadlock.

    If a racing statement stores a key first, this one breaks the primary key and is sent again.
    """
    claimed = f"r.policy IS NOT NULL AND {guards(given, 'r')}" if "policy" in given else "false"
    values = {name: value(name, given) for name in sorted(given)} | {"seq": "r.seq"}
    call = {name: sql for name, sql in values.items() if name in IN_CALLS and name not in CARRIED_OVER}
    call |= {"version": "r.version", "created_at": "r.now"}
    job = {name: sql for name, sql in values.items() if name in IN_JOBS}
    job |= {name: f"CASE WHEN claimed THEN {job[name]} END" for name in _ONLY_IF_CLAIMED if name in job}
    job |= {
        "status": "CASE WHEN claimed THEN r.status ELSE 'pending' END",
        "attempts": "claimed::int",
        "ready_at": "r.now",
        "tenant_hash": f"hashtext(coalesce({value('tenant', given)}, ''))",
        "principal_hash": "hashtext(r.principal)",
    }
    if "raw_tail" in given:
        job["raw"] = "coalesce(r.raw, '[' || r.arguments || r.raw_tail)"
    ended = f"{value('answer', given)} IS NOT NULL"
    if "answer" in given:
        when_ended = {name: value(name, given) for name in ("status", "effect", "related")}
        when_ended |= {"failure": "r.status", "finished_at": "r.now"}
        call |= {name: f"CASE WHEN {ended} THEN {sql} END" for name, sql in when_ended.items()}
    taken = f"taken AS ({TAKE_INTENTS.format(intents='intents', source='r WHERE claimed')})," * ("intents" in given)
    members = """members AS (
        INSERT INTO executor.turns SELECT * FROM json_to_recordset($2::json) AS t(id text, members text[])
        ORDER BY id ON CONFLICT DO NOTHING),"""
    return f"""
        WITH r AS MATERIALIZED (
            SELECT r.*, {claimed} AS claimed, nextval('executor.calls_seq_seq') AS seq
            FROM {source(given, 2 + has_turns)}
            WHERE (SELECT 1 FROM executor.calls c WHERE c.ref = r.ref) IS NULL),
        history AS (
            INSERT INTO executor.calls ({", ".join(call)}) OVERRIDING SYSTEM VALUE
            SELECT {", ".join(call.values())} FROM r {"ORDER BY ref" * many}),
        live AS (
            INSERT INTO executor.jobs ({", ".join(job)})
            SELECT {", ".join(job.values())} FROM r WHERE NOT {ended} {"ORDER BY ref" * many}),
        {taken} {members * has_turns}
        audited AS (
            INSERT INTO executor.events (at, kind, ref, status, actor, attempt, code, rule_id)
            SELECT now, 'accepted', ref, 'pending', principal, NULL, NULL, NULL FROM r
            UNION ALL
            SELECT now, CASE WHEN claimed THEN 'started' ELSE status::text END, ref, status, NULL,
                nullif(claimed::int, 0), {value("code", given)}, {value("rule_id", given)}
            FROM r WHERE claimed OR {ended})
        SELECT ref, now, seq, claimed FROM r"""
