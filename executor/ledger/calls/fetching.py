"""Handing due calls out to workers. A reservation keeps other workers off a call while one checks it, and no more:
the claim is what lets a tool start. So a reservation is not worth a wait for the disk.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from executor.ledger.calls.records import WHOLE, Record, same_call
from executor.ledger.connection.database import Run, as_json, listed

# The calls of one principal in one tenant, by the hashes of the two names.
Lane = tuple[int, int]


class Wanted(NamedTuple):
    """Which calls of a queue: those of the tools that are named, or those of all other tools."""

    queue: str
    tools: Sequence[str]
    named: bool
    applications: Sequence[str]  # a call that is known to be another's is left for that one's workers

    def parameters(self) -> tuple[str, str, bool, str]:
        return self.queue, as_json(self.tools), self.named, as_json(self.applications)


_FREE = f"""status = 'pending' AND due_at <= statement_timestamp() AND (tool = ANY({listed(2)})) = $3
    AND coalesce(reserved_until, '-infinity') < statement_timestamp()
    AND coalesce(application = ANY({listed(4)}), true)"""
_OLDEST = f"""
    SELECT ref FROM executor.jobs WHERE {_FREE} AND queue = $1 AND due_at >= coalesce($6::timestamptz, '-infinity')
    ORDER BY due_at LIMIT $7::int FOR UPDATE SKIP LOCKED"""
_IN_LANES = "hashtext(queue) = hashtext($1) AND queue || '' = $1"  # said so that only the lanes' index fits
_OLDEST_OF_LANES = f"""
    SELECT found.ref FROM json_to_recordset($6::json) AS l(tenant int, principal int, since timestamptz, most int),
        LATERAL (
            SELECT ref FROM executor.jobs
            WHERE {_FREE} AND {_IN_LANES} AND tenant_hash = l.tenant AND principal_hash = l.principal
                AND due_at >= l.since
            ORDER BY due_at LIMIT l.most FOR UPDATE SKIP LOCKED) found"""
_RESERVE = f"""
    WITH j AS (
        UPDATE executor.jobs SET reserved_until = clock_timestamp() + $5::float8 * interval '1s'
        WHERE ref = ANY(ARRAY({{due}})) AND (SELECT set_config('synchronous_commit', 'off', true)) IS NOT NULL
        RETURNING *)
    SELECT {WHOLE}, j.tenant_hash, j.principal_hash FROM j JOIN executor.calls c ON {same_call("c", "j")}
    ORDER BY j.due_at"""
_RESERVE_OLDEST, _RESERVE_BY_LANE = _RESERVE.format(due=_OLDEST), _RESERVE.format(due=_OLDEST_OF_LANES)


def reserve_oldest(run: Run, wanted: Wanted, seconds: float, since: datetime | None, most: int) -> list[Record]:
    """`since` spares a walk over the remains of finished calls, which an old snapshot keeps in the index."""
    return [Record._make(row[:-2]) for row in run(_RESERVE_OLDEST, *wanted.parameters(), float(seconds), since, most)]


def reserve_by_lane(
    run: Run, wanted: Wanted, seconds: float, shares: Mapping[Lane, tuple[datetime, int]]
) -> dict[Lane, list[Record]]:
    """For each lane, up to so many of its calls that became due since a time."""
    lanes = [
        {"tenant": tenant, "principal": principal, "since": since, "most": most}
        for (tenant, principal), (since, most) in shares.items()
    ]
    found: dict[Lane, list[Record]] = {lane: [] for lane in shares}
    for row in run(_RESERVE_BY_LANE, *wanted.parameters(), float(seconds), as_json(lanes)):
        found[row[-2:]].append(Record._make(row[:-2]))
    return found


def due_lanes(run: Run, wanted: Wanted) -> dict[Lane, datetime]:
    """Each lane that has a call due, and since when. It takes one step in the index for each."""

    def first(condition: str) -> str:
        return f"""(SELECT tenant_hash, principal_hash, due_at FROM executor.jobs
            WHERE {_FREE} AND {_IN_LANES} AND {condition} ORDER BY tenant_hash, principal_hash, due_at LIMIT 1)"""

    rows = run(
        f"""WITH RECURSIVE l AS (
                {first("true")} UNION ALL
                SELECT n.* FROM l, LATERAL (
                    {first("tenant_hash = l.tenant_hash AND principal_hash > l.principal_hash")}
                    UNION ALL {first("tenant_hash > l.tenant_hash")} LIMIT 1) n)
            SELECT * FROM l""",
        *wanted.parameters(),
    )
    return {(tenant, principal): since for tenant, principal, since in rows}


def renew_reservations(run: Run, refs: Collection[str], seconds: float) -> None:
    run(
        f"""UPDATE executor.jobs SET reserved_until = clock_timestamp() + $2::float8 * interval '1s'
            WHERE ref = ANY(ARRAY(
                SELECT ref FROM executor.jobs
                WHERE ref = ANY({listed(1)}) AND reserved_until IS NOT NULL FOR UPDATE SKIP LOCKED))""",
        as_json(list(refs)),
        float(seconds),
    )


def seconds_until_due(run: Run, queues: Sequence[str]) -> float | None:
    [(seconds,)] = run(
        f"""SELECT extract(epoch FROM min((
                SELECT min(due_at) FROM executor.jobs
                WHERE status = 'pending' AND queue = q AND due_at > statement_timestamp())) - clock_timestamp())::float8
            FROM unnest({listed(1)}) AS q""",
        as_json(queues),
    )
    return None if seconds is None else float(seconds)
