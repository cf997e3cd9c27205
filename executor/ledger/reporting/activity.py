"""The console's figures. No statement here reads more rows because more settled calls are stored."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from executor.calls import OPEN, Status
from executor.ledger.connection.database import Database
from executor.ledger.reporting.queries import Filter, position_at

NEWEST = 5000  # calls that are read one by one; older ones are sampled
PROBES = 5000
RARE = 500  # a status with fewer calls than this is counted in full, since a sample would miss them
MOST_WAITING = 99
SEARCHED = 5000

_Row = sa.Row[*tuple[Any, ...]]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_IN_SCOPE = """(CAST(:principal AS text) IS NULL OR principal = :principal)
    AND (CAST(:tenant AS text) IS NULL OR tenant = :tenant)"""
_OF_JOB = "CASE WHEN status IS NULL THEN (SELECT {0} FROM executor.jobs j WHERE j.ref = calls.ref) ELSE {0} END AS {0}"
_COLUMNS = f"""seq, tool, principal, tenant, created_at, finished_at,
    {_OF_JOB.format("status")}, {_OF_JOB.format("started_at")}"""
_OPEN_IN = "ref = ANY(ARRAY(SELECT ref FROM executor.jobs WHERE status = {} AND due_at IS NOT NULL {}))"
_READING = f"""seq, {_IN_SCOPE} AND created_at >= :since, status::text, tool, created_at,
    date_part('epoch', started_at - created_at), date_part('epoch', finished_at - started_at)"""

# One number from each stretch of `stride`, at a scattered place so that no rhythm in the traffic can line up with it.
# A number that no call has is a true miss: a statement that was undone uses numbers up.
_PROBED = f"""
    SELECT {_READING} FROM generate_series(CAST(:low AS bigint) / :stride, CAST(:high AS bigint) / :stride) AS n,
        LATERAL (SELECT {_COLUMNS} FROM executor.calls
                 WHERE seq = n * :stride + abs(hashint8extended(n, 0) % :stride) LIMIT 1) c
    WHERE seq > :low AND seq < :high"""


class Reading(NamedTuple):
    """One call, standing for `weight` calls."""

    weight: int
    status: Status
    tool: str
    created_at: datetime
    waited: float | None  # seconds from acceptance to the first start
    ran: float | None  # and from there to its end


@dataclass(frozen=True, slots=True)
class Activity:
    since: datetime
    readings: list[Reading]
    estimated: frozenset[Status]  # the statuses whose calls were sampled
    replays: int | None  # None for one principal or tenant: replays are counted only as a whole


def recent(
    database: Database, period: timedelta, step: timedelta, *, principal: str | None = None, tenant: str | None = None
) -> Activity:
    """The calls of the last `period`, from the start of the `step` in which it began."""
    with _by_index(database) as connection:
        since = connection.execute(sa.select(sa.func.clock_timestamp())).scalar_one() - period
        since = (since - (since - _EPOCH) % step).astimezone(UTC)
        low = connection.execute(sa.select(position_at("calls", "seq", "created_at", since, -1))).scalar_one()
        given = {"principal": principal, "tenant": tenant, "since": since, "low": low}

        def read(sql: str, **more: object) -> list[_Row]:
            return list(connection.execute(sa.text(sql), given | more))

        newest = read(_newest_of("principal" if principal else "tenant" if tenant else None), most=NEWEST)
        readings, estimated = _readings(newest, 1), set[Status]()
        if len(newest) == NEWEST:
            high = min(row.seq for row in newest)
            stride = (high - low) // PROBES + 1
            readings += _readings(read(_PROBED, high=high, stride=stride), stride)
            estimated = set(Status) if stride > 1 else set()
        for status in estimated - {Status.SUCCEEDED}:
            rows = read(_all_of(status), failure=status.value, most=RARE)
            if len(rows) < RARE:
                readings = [one for one in readings if one.status is not status] + _readings(rows, 1)
                estimated.remove(status)
        replays = None
        if principal is None and tenant is None:
            [(total,)] = read("SELECT coalesce(sum(count), 0) FROM executor.replays WHERE minute >= :since")
            replays = int(total)
    return Activity(since, readings, frozenset(estimated), replays)


def waiting(database: Database, *, principal: str | None = None, tenant: str | None = None) -> Counter[Status]:
    """How many calls await approval and how many are unknown, each counted up to one past `MOST_WAITING`."""
    counts = [
        f"""(SELECT count(*) FROM (
                SELECT FROM (SELECT principal, tenant FROM executor.calls WHERE {condition} OFFSET 0) c
                WHERE {_IN_SCOPE} LIMIT {MOST_WAITING + 1}) counted)"""
        for condition in (_OPEN_IN.format("'awaiting_approval'", ""), "failure = 'unknown'")
    ]
    with _by_index(database) as connection:
        query = sa.text(f"SELECT {', '.join(counts)}")
        approvals, unknowns = connection.execute(query, {"principal": principal, "tenant": tenant}).one()
    return Counter({Status.AWAITING_APPROVAL: approvals, Status.UNKNOWN: unknowns})


def horizon(database: Database, where: Filter) -> datetime | None:
    """How far back one search may go, or None for all the way.

    Each filter has an index, but filters that are all common and seldom meet would read every call of one of them.
    The horizon takes in `SEARCHED` calls of the rarest.
    """
    indexed = {"tool": where.tool, "principal": where.principal, "tenant": where.tenant}
    indexed = {column: value for column, value in indexed.items() if value}
    if len(indexed) + bool(where.status) < 2 or where.reference or where.request_id or where.labels:
        return None
    if where.status and OPEN.issuperset(where.status):
        return None
    if len(where.status) == 1 and where.status[0] is not Status.SUCCEEDED:
        indexed["failure"] = where.status[0].value
    reached = []
    with _by_index(database) as connection:
        high = 2**63 - 1
        if where.until:
            high = connection.scalars(sa.select(position_at("calls", "seq", "created_at", where.until, -1))).one()
        for column, value in indexed.items():
            query = f"""SELECT created_at FROM executor.calls WHERE seq = (
                SELECT seq FROM executor.calls
                WHERE {column} >= :value AND ({column}, seq) <= (:value, :high)
                ORDER BY {column} DESC, seq DESC OFFSET :most LIMIT 1)"""
            moment = connection.scalar(sa.text(query), {"value": value, "high": high, "most": SEARCHED})
            if moment is None or (where.since and moment <= where.since):
                return None
            reached.append(moment)
    earliest: datetime = min(reached).astimezone(UTC).replace(second=0, microsecond=0)
    return None if where.since and earliest <= where.since else earliest


@contextmanager
def _by_index(database: Database) -> Iterator[sa.Connection]:
    """The bounds hold only along an index, whatever the planner's statistics say."""
    with database.begin() as connection:
        connection.exec_driver_sql(
            """SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
               SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0"""
        )
        yield connection


def _newest_of(column: str | None) -> str:
    """With `=` the planner may walk all calls by age instead; a range keeps it on the column's own index."""
    where, order = (f"{column} BETWEEN :{column} AND :{column}", f"{column} DESC,") if column else ("true", "")
    return f"""SELECT {_READING} FROM (
            SELECT {_COLUMNS} FROM executor.calls WHERE {where} ORDER BY {order} seq DESC LIMIT :most) c
        WHERE seq > :low"""


def _all_of(status: Status) -> str:
    if status not in OPEN:
        return _newest_of("failure")
    where = _OPEN_IN.format(f"'{status}'", "LIMIT :most")
    return f"SELECT {_READING} FROM (SELECT {_COLUMNS} FROM executor.calls WHERE {where}) c"


def _readings(rows: list[_Row], weight: int) -> list[Reading]:
    return [Reading(weight, Status(status), *rest) for _, wanted, status, *rest in rows if wanted]
