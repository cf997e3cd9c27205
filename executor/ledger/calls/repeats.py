"""What the rules on repeats read: equal calls that stand in the way, and the effects that came after a call."""

from collections.abc import Collection
from typing import NamedTuple

from executor import keys
from executor.ledger.calls.records import BARE, WITHOUT_RAW, Record
from executor.ledger.connection.database import Run, as_json
from executor.ledger.schema.tables import IN_THE_WAY

MOST_EFFECTS = 1000
# A principal's calls are indexed in order of arrival. One that waited may have run after this many later ones.
_MOST_PASSED = 1000


class Equals(NamedTuple):
    """Which equal calls to look for. Only references that begin with `prefix` count, which narrows it to a request."""

    tool: str
    digest: str
    prefix: str


def none_in_the_way(call: str, terms: str) -> str:
    """SQL that guards a claim which was decided without reading `in_the_way`. It may refuse one that could start."""
    prefix = f"CASE WHEN {call}.intent_window IS NULL THEN left({call}.ref, {keys.REQUEST_PREFIX_LENGTH}) ELSE '' END"
    return f"""NOT EXISTS (
        SELECT FROM executor.calls
        WHERE coalesce(explicit_digest, arguments_digest) = coalesce({terms}.explicit_digest, {terms}.arguments_digest)
            AND tool = {call}.tool AND ref > {prefix} AND ref < {prefix} || 'p' AND ({IN_THE_WAY}))"""


def in_the_way(run: Run, wanted: Collection[Equals]) -> list[Record]:
    """Calls that are before a person, approved but not ended, denied by a person, or unknown. Oldest first."""
    rows = run(
        f"""SELECT found.* FROM json_to_recordset($1::json) AS w(name text, digest text, prefix text), LATERAL (
                SELECT {WITHOUT_RAW} FROM executor.calls c
                WHERE coalesce(explicit_digest, arguments_digest) = w.digest AND tool = w.name
                    AND ref > w.prefix AND ref < w.prefix || 'p' AND ({IN_THE_WAY}) OFFSET 0) found""",
        as_json([{"name": tool, "digest": digest, "prefix": prefix} for tool, digest, prefix in wanted]),
    )
    return sorted(map(Record._make, rows), key=lambda record: record.seq)


def effects_since(run: Run, first: Record, *, across_requests: bool) -> list[Record]:
    """Up to `MOST_EFFECTS` side effects of its request, or of its principal, that may have come after this call's."""
    if across_requests:
        scope = f"""seq >= coalesce((
            SELECT seq FROM executor.calls WHERE principal = $1 AND seq < $5::bigint
            ORDER BY principal DESC, seq DESC OFFSET {_MOST_PASSED} LIMIT 1), 0)"""
        more: list[object] = [first.seq]
    else:
        # The concatenation keeps the planner off the principal's index, which holds the principal's whole past.
        scope = "ref > $5 AND ref < $5 || 'p' AND request_id = $6"
        more = [keys.request_prefix(first.request_id), first.request_id]
    rows = run(
        f"""SELECT {BARE} FROM executor.calls c
            WHERE {"principal" if across_requests else "principal || ''"} = $1 AND {scope}
                AND tenant IS NOT DISTINCT FROM $2::text AND ref <> $3 AND effect <> 'read' AND token IS NOT NULL
                AND (status IN ('running', 'succeeded', 'unknown') OR (doubt AND status < 'running'))
                AND coalesce(finished_at, 'infinity') > $4::timestamptz
            LIMIT {MOST_EFFECTS}""",
        first.principal,
        first.tenant,
        first.ref,
        first.started_at,
        *more,
    )
    return list(map(Record._make, rows))
