"""A ledger with a long past: real calls, copied in SQL with their events, intents and turns."""

from datetime import timedelta
from math import ceil

import psycopg

from executor import keys
from executor.ledger.schema import tables

# How `keys.request_prefix` begins a reference, so that a search by request finds the copy.
_REFERENCE = f"""
    CREATE FUNCTION pg_temp.copied(ref text, request_id text, n int) RETURNS text LANGUAGE sql STABLE RETURN
        '{keys.PREFIX}' || left(encode(sha256(convert_to('["request","' || request_id || '/' || n || '"]', 'UTF8')),
            'hex'), 8) || left(md5(ref || n), 24)"""
_REF = "pg_temp.copied(c.ref, c.request_id, n)"
_COPIES = "generate_series(1, %(copies)s) n"
_SHIFT = "(%(copies)s - n + 1) * %(pace)s"


def multiply(url: str, calls: int, *, span: timedelta, agents: int = 0) -> None:
    """Copy every stored call until there are at least `calls`, evenly over the last `span`.

    Copy n of request R is `R/n`. With `agents`, it belongs to `agent-K` and `tenant-K`, where K is n modulo that;
    but the last 80 copies belong to `newcomer`, since a search can be slow to reach a principal that came late.
    """
    changed = {
        "ref": _REF,
        "request_id": "request_id || '/' || n",
        "turn_id": "md5(turn_id || n)",
        "labels": "labels || jsonb_build_object('ticket', (labels ->> 'ticket') || '/' || n)",
        "intents": "CASE WHEN intents IS NOT NULL THEN ARRAY[md5(intents[1]::text || n)::uuid] END",
        "related": "pg_temp.copied(related, request_id, n)",
    } | {time: f"{time} - {_SHIFT}" for time in ("created_at", "started_at", "finished_at")}
    if agents:
        changed["tenant"] = f"'tenant-' || mod(n, {agents})"
        changed["principal"] = f"CASE WHEN n > %(copies)s - 80 THEN 'newcomer' ELSE 'agent-' || mod(n, {agents}) END"
    columns = {name: changed.get(name, name) for name in tables.calls.c.keys() if name != "seq"}  # noqa: SIM118
    statements = [
        f"""INSERT INTO executor.calls ({", ".join(columns)})
            SELECT {", ".join(columns.values())} FROM {_COPIES}, LATERAL (
                SELECT * FROM real_calls WHERE n > 0 ORDER BY seq) c""",
        f"""INSERT INTO executor.events (at, kind, ref, status, actor, attempt, code, reason, rule_id)
            SELECT at - {_SHIFT}, kind, {_REF}, status, actor, attempt, code, reason, rule_id FROM {_COPIES}, LATERAL (
                SELECT * FROM real_events WHERE n > 0 ORDER BY id) c""",
        f"""INSERT INTO executor.intents SELECT md5(hash::text || n)::uuid, {_REF}
            FROM {_COPIES}, executor.intents JOIN real_calls c USING (ref)""",
        f"""INSERT INTO executor.turns SELECT md5(turn_id || n),
                array_agg({_REF} || ' ' || replace(fingerprint::text, '-', '') || ' ' || tool ORDER BY seq)
            FROM {_COPIES}, real_calls c WHERE turn_id IS NOT NULL GROUP BY turn_id, n""",
    ]
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(_REFERENCE)
        real = connection.execute("CREATE TEMP TABLE real_calls AS TABLE executor.calls").rowcount
        connection.execute(
            """CREATE TEMP TABLE real_events AS
               SELECT e.*, request_id FROM executor.events e JOIN real_calls USING (ref)"""
        )
        copies = max(ceil(calls / real) - 1, 1)
        for statement in statements:
            connection.execute(statement, {"copies": copies, "pace": span / copies})
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
