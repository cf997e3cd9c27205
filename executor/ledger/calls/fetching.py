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


class Room(NamedTuple):
    """What a worker can start now."""

    calls: int
    transactions: int
    transactional_tools: Sequence[str]
    unwanted_tools: Sequence[str]


_FREE = f"""status = 'pending' AND due_at <= statement_timestamp() AND tool <> ALL({listed(2)})
    AND coalesce(reserved_until, '-infinity') < statement_timestamp()"""
_OLDEST = f"""
    SELECT ref, tool FROM executor.jobs
    WHERE {_FREE} AND queue = $1 AND due_at >= coalesce($6::timestamptz, '-infinity')
    ORDER BY due_at LIMIT $7::int FOR UPDATE SKIP LOCKED"""
# The concatenation keeps the planner on the lanes' index.
_OLDEST_OF_LANES = f"""
    SELECT found.* FROM json_to_recordset($6::json) AS l(tenant int, principal int, since timestamptz, most int),
        LATERAL (
            SELECT ref, tool FROM executor.jobs
            WHERE {_FREE} AND hashtext(queue) = hashtext($1) AND queue || '' = $1
                AND tenant_hash = l.tenant AND principal_hash = l.principal AND due_at >= l.since
            ORDER BY due_at LIMIT l.most FOR UPDATE SKIP LOCKED) found"""
_RESERVE = f"""
    WITH due AS ({{due}}),
    reserved AS (
        UPDATE executor.jobs SET reserved_until = clock_timestamp() + $3::float8 * interval '1s'
        WHERE (SELECT set_config('synchronous_commit', 'off', true)) IS NOT NULL AND ref = ANY(
            ARRAY(SELECT ref FROM due WHERE tool <> ALL({listed(4)}))
            || ARRAY(SELECT ref FROM due WHERE tool = ANY({listed(4)}) LIMIT $5::int))
        RETURNING *)
    SELECT {WHOLE}, j.tenant_hash, j.principal_hash FROM reserved j JOIN executor.calls c ON {same_call("c", "j")}
    ORDER BY j.due_at"""
_RESERVE_OLDEST, _RESERVE_BY_LANE = _RESERVE.format(due=_OLDEST), _RESERVE.format(due=_OLDEST_OF_LANES)


def reserve_oldest(run: Run, queue: str, room: Room, seconds: float, since: datetime | None) -> list[Record]:
    """`since` spares a walk over the remains of finished calls, which an old snapshot keeps in the index."""
    rows = run(_RESERVE_OLDEST, *_parameters(queue, room, seconds), since, room.calls)
    return [Record._make(row[:-2]) for row in rows]


def reserve_by_lane(
    run: Run, queue: str, room: Room, seconds: float, shares: Mapping[Lane, tuple[datetime, int]]
) -> dict[Lane, list[Record]]:
    """For each lane, up to so many of its calls that became due since a time."""
    lanes = [
        {"tenant": tenant, "principal": principal, "since": since, "most": most}
        for (tenant, principal), (since, most) in shares.items()
    ]
    found: dict[Lane, list[Record]] = {lane: [] for lane in shares}
    for row in run(_RESERVE_BY_LANE, *_parameters(queue, room, seconds), as_json(lanes)):
        found[row[-2:]].append(Record._make(row[:-2]))
    return found


def _parameters(queue: str, room: Room, seconds: float) -> tuple[object, ...]:
    unwanted = [*room.unwanted_tools, *(() if room.transactions else room.transactional_tools)]
    return queue, as_json(unwanted), float(seconds), as_json(room.transactional_tools), room.transactions


def due_lanes(run: Run, queue: str) -> dict[Lane, datetime]:
    """Each lane that has a call due, and since when. It takes one step in the index for each."""
    first = """SELECT tenant_hash, principal_hash, due_at FROM executor.jobs
        WHERE status = 'pending' AND hashtext(queue) = hashtext($1) AND due_at <= statement_timestamp() {}
        ORDER BY tenant_hash, principal_hash, due_at LIMIT 1"""
    later = first.format("AND tenant_hash = l.tenant_hash AND principal_hash > l.principal_hash")
    rows = run(
        f"""WITH RECURSIVE l AS (
                ({first.format("")}) UNION ALL
                SELECT n.* FROM l, LATERAL (
                    ({later}) UNION ALL ({first.format("AND tenant_hash > l.tenant_hash")}) LIMIT 1) n)
            SELECT * FROM l""",
        queue,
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
