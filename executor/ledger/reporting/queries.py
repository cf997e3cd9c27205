"""Searching calls. Each filter has an index, and each page starts where the last ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from executor import keys
from executor.calls import OPEN, Status
from executor.ledger.calls.records import BARE, CALLS, IF_FITTING, WITHOUT_RAW, Record, fits
from executor.ledger.connection.database import Database, Run
from executor.ledger.schema.tables import calls, jobs

c = calls.alias("c")
j = jobs.alias("j")

# A page holds up to this many calls; each can carry two payloads of a mebibyte.
PAGE = 100
_NEAR = 5000


@dataclass(frozen=True, slots=True)
class Filter:
    """Which calls. Every field that is set must match."""

    reference: str | None = None
    request_id: str | None = None
    principal: str | None = None
    tenant: str | None = None
    turn: int | None = None
    tool: str | None = None
    status: Sequence[Status] = ()
    labels: Mapping[str, str] | None = None
    since: datetime | None = None
    until: datetime | None = None

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        equal = {
            c.c.ref: self.reference,
            c.c.request_id: self.request_id,
            c.c.principal: self.principal,
            c.c.tenant: self.tenant,
            c.c.turn: self.turn,
            c.c.tool: self.tool,
        }
        found = [column == value for column, value in equal.items() if value is not None]
        if self.request_id is not None:
            low, high = _request_range(self.request_id)
            found += [c.c.ref >= low, c.c.ref < high]
        if self.status:
            found.append(sa.or_(*map(_has_status, self.status)))
        if self.labels:
            found.append(c.c.labels.contains(dict(self.labels)))
        if self.since:
            found += [c.c.created_at >= self.since, c.c.seq > _seq_before(self.since, -1)]
        if self.until:
            found += [c.c.created_at < self.until, c.c.seq <= _seq_before(self.until, +1)]
        return found


def _request_range(request_id: str) -> tuple[str, str]:
    prefix = keys.request_prefix(request_id)
    return prefix, prefix + "g"  # past every hexadecimal digit


def _has_status(status: Status) -> sa.ColumnElement[bool]:
    """Each in the way that an index answers."""
    if status in OPEN:
        return c.c.ref.in_(sa.select(jobs.c.ref).where(jobs.c.status == status, jobs.c.due_at.is_not(None)))
    return (c.c.status if status is Status.SUCCEEDED else c.c.failure) == status


def _seq_before(moment: datetime, slack_minutes: int) -> sa.ColumnElement[int]:
    return position_at("calls", "seq", "created_at", moment, slack_minutes)


def position_at(table: str, number: str, time: str, moment: datetime, slack_minutes: int) -> sa.ColumnElement[int]:
    """Roughly the last row number before `moment`, by bisection, which spares every insert an index on time.

    Numbers and times rise together but for racing writers, which the slack covers.
    """
    search = sa.text(
        f"""WITH RECURSIVE b(low, high) AS (
                SELECT 0::bigint, coalesce(max({number}), 0) + 1 FROM executor.{table}
                UNION ALL
                SELECT CASE WHEN early THEN middle ELSE low END, CASE WHEN early THEN high ELSE middle END
                FROM b, LATERAL (SELECT (low + high) / 2 AS middle) m, LATERAL (
                    SELECT {time} < CAST(:moment AS timestamptz) + interval '{slack_minutes:d} min' AS early
                    FROM executor.{table} WHERE {number} >= middle ORDER BY {number} LIMIT 1) t
                WHERE high - low > 1)
            SELECT max(low) AS low FROM b"""
    )
    return search.bindparams(sa.bindparam("moment", moment, unique=True)).columns(low=sa.BigInteger).scalar_subquery()


class Page(NamedTuple):
    records: list[Record]
    has_more: bool


_Found = tuple[Record, bool]  # and whether it has its payloads


def page(database: Database, where: Filter, *, after: int | None, newest_first: bool, limit: int) -> Page:
    """It is shorter than `limit` if its calls are large."""
    found = _find(database, where, after, newest_first, limit + 1)
    records = [record for record, _ in takewhile(itemgetter(1), found[:limit])]
    return Page(records, len(found) > len(records))


def _find(database: Database, where: Filter, after: int | None, newest_first: bool, limit: int) -> list[_Found]:
    def search(narrowed: Filter, order: sa.ColumnElement[int], *more: sa.ColumnElement[bool]) -> list[_Found]:
        query = sa.select(c).where(*narrowed.conditions(), *more)
        if after is not None:
            query = query.where(order < after if newest_first else order > after)
        # The page is cut before the join, or the planner may join every match first.
        found = query.order_by(order.desc() if newest_first else order).limit(limit).subquery("c")
        direction = "seq DESC" if newest_first else "seq"
        sized = sa.select(found, sa.literal_column(fits("arguments answer", direction)).label("fits")).subquery("c")
        whole = sa.select(sa.text(f"{IF_FITTING}, fits")).select_from(sized.outerjoin(j, j.c.ref == sized.c.ref))
        rows = connection.execute(whole.order_by(sa.text(f"c.{direction}")))
        return [(Record._make(row[:-1]), row[-1]) for row in rows]

    by_own_index = c.c.seq + 0  # keeps the planner from walking through all calls by age
    with database.begin() as connection:
        if where.request_id is not None:
            return search(where, by_own_index)
        if where.labels:
            # The label's index gives every match at once, which is too many if it is common. Then the next are near.
            start = after or sa.select(sa.func.max(calls.c.seq) if newest_first else sa.func.min(calls.c.seq))
            edge: Any = start if isinstance(start, int) else connection.scalar(start) or 0
            near = search(where, c.c.seq, c.c.seq >= edge - _NEAR, c.c.seq <= edge + _NEAR)
            return near if len(near) == limit else search(where, by_own_index)
        # An index gives the calls of one status in order, but not those of several.
        each = [replace(where, status=[status]) for status in set(where.status)] or [where]
        found = [row for one in each for row in search(one, by_own_index if OPEN & {*one.status} else c.c.seq)]
        return sorted(found, key=lambda row: row[0].seq, reverse=newest_first)[:limit]


def unnumbered_of_request(run: Run, tenant: str | None, principal: str, request_id: str) -> list[Record]:
    """The calls that were submitted with no `turn`, oldest first and without their payloads."""
    # The concatenation keeps the planner off the principal's index, which holds the principal's whole past.
    rows = run(
        f"""SELECT {BARE} FROM {CALLS}
            WHERE c.ref BETWEEN $1 AND $2 AND principal || '' = $3 AND request_id = $4 AND turn IS NULL
                AND tenant IS NOT DISTINCT FROM $5::text AND code IS DISTINCT FROM 'key_conflict'""",
        *_request_range(request_id),
        principal,
        request_id,
        tenant,
    )
    return sorted(map(Record._make, rows), key=lambda record: record.seq)


def latest_of_request(run: Run, tenant: str | None, principal: str, request_id: str, turn: int | None) -> Record | None:
    """A call of the response that was submitted last."""
    rows = run(
        f"""WITH request AS MATERIALIZED (
                SELECT ref, seq, status, principal, request_id, tenant, turn FROM executor.calls
                WHERE ref BETWEEN $1 AND $2)
            SELECT {WITHOUT_RAW} FROM {CALLS} WHERE c.ref = (
                SELECT ref FROM request
                WHERE principal = $3 AND request_id = $4 AND tenant IS NOT DISTINCT FROM $5::text
                    AND ($6::bigint IS NULL OR turn = $6::bigint)
                ORDER BY (status = 'conflict') IS TRUE, seq DESC LIMIT 1)""",
        *_request_range(request_id),
        principal,
        request_id,
        tenant,
        turn,
    )
    return Record._make(rows[0]) if rows else None
