"""What the rules on repeats read: equal calls that stand in the way, and the effects that came after a call."""

from collections.abc import Collection
from typing import NamedTuple

from executor import keys
from executor.ledger.calls.records import BARE, CALLS, WITHOUT_RAW, Record, column
from executor.ledger.connection.database import Run, as_json
from executor.ledger.schema.tables import IN_THE_WAY, OF_REQUEST, STATED_DIGEST

MOST_EFFECTS = 1000
# A principal's calls are indexed in order of arrival. One that waited may have run after this many later ones.
_MOST_PASSED = 1000


class Equals(NamedTuple):
    """Which equal calls to look for. Only references that begin with `prefix` count, which narrows it to a request."""

    tool: str
    digest: str
    prefix: str


def _in_the_way(digest: str, tool: str, prefix: str) -> str:
    """The concatenation keeps the planner off the tool's index, which holds the tool's whole past."""
    # The prefix is a request's, or empty for all. `p` sorts after the `op_` that begins every reference.
    scope = f"tool || '' = {tool} AND {OF_REQUEST} BETWEEN {prefix} AND {prefix} || 'p'"
    return f"""SELECT ref FROM executor.jobs WHERE {STATED_DIGEST} = {digest} AND {scope} AND ({IN_THE_WAY})
        UNION ALL SELECT ref FROM executor.calls WHERE denied_digest = {digest} AND {scope}"""


def none_in_the_way(digest: str, tool: str, window: str) -> str:
    """SQL that guards a claim of `r` which was decided without reading `in_the_way`. It may refuse a rightful one."""
    prefix = f"CASE WHEN {window} IS NULL THEN left(r.ref, {keys.REQUEST_PREFIX_LENGTH}) ELSE '' END"
    return f"NOT EXISTS ({_in_the_way(digest, tool, prefix)})"


def in_the_way(run: Run, wanted: Collection[Equals]) -> list[Record]:
    """Calls that are before a person, approved but not ended, denied by a person, or unknown. Oldest first."""
    rows = run(
        f"""SELECT {WITHOUT_RAW} FROM {CALLS} WHERE c.ref = ANY(ARRAY(
                SELECT found.ref FROM json_to_recordset($1::json) AS w(name text, digest uuid, prefix text),
                    LATERAL ({_in_the_way("w.digest", "w.name", "w.prefix")} OFFSET 0) found))""",
        as_json([{"name": tool, "digest": digest, "prefix": prefix} for tool, digest, prefix in wanted]),
    )
    return sorted(map(Record._make, rows), key=lambda record: record.seq)


def effects_since(run: Run, first: Record, *, asked_before: int, across_requests: bool) -> list[Record]:
    """Up to `MOST_EFFECTS` side effects of its request, or of its principal, that may have come after this call's.

    One that is about to run counts too, if its `seq` is between the first call's and `asked_before`; with 0, none is.
    """
    if across_requests:
        scope = f"""principal = $1 AND c.seq >= coalesce((
            SELECT seq FROM executor.calls WHERE principal = $1 AND seq < $5::bigint
            ORDER BY principal DESC, seq DESC OFFSET {_MOST_PASSED} LIMIT 1), 0)"""
        more = []
    else:
        # The concatenation keeps the planner off the principal's index, which holds the principal's whole past.
        scope = "principal || '' = $1 AND c.ref > $7 AND c.ref < $7 || 'g' AND request_id = $8"
        more = [keys.request_prefix(first.request_id), first.request_id]
    rows = run(
        f"""SELECT {BARE} FROM {CALLS}
            WHERE {scope} AND tenant IS NOT DISTINCT FROM $2::text AND c.ref <> $3
                AND {column("effect")} IS DISTINCT FROM 'read' AND coalesce(finished_at, 'infinity') > $4::timestamptz
                AND ({column("status")} IN ('running', 'succeeded', 'unknown') OR doubt
                    OR (j.status = 'pending' AND j.related IS NULL AND j.seq > $5::bigint AND j.seq < $6::bigint))
            LIMIT {MOST_EFFECTS}""",
        first.principal,
        first.tenant,
        first.ref,
        first.started_at,
        first.seq,
        asked_before,
        *more,
    )
    return list(map(Record._make, rows))
