"""Reading the audit trail: by call, by search, and as a feed that skips nothing."""

import time
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from executor.calls import Event, Status
from executor.ledger.connection.database import Database
from executor.ledger.reporting.queries import Filter, c, position_at
from executor.ledger.schema.tables import events, rules

e = events.c

_EVENTS = (
    sa.select(e.id, e.at, e.kind, e.ref, e.status, e.actor, e.attempt, e.code, e.reason, e.rule_id, rules.c.summary)
    .add_columns(c.c.request_id, c.c.principal, c.c.tenant, c.c.tool)
    .select_from(events.outerjoin(c, c.c.ref == e.ref).outerjoin(rules, rules.c.id == e.rule_id))
    .order_by(e.id)
)

_WRITERS = """
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = 'executor.events'::regclass AND mode = 'RowExclusiveLock' AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_SHORT_WALK = 20_000
_FEW_CALLS = 5000
_WAIT_FOR_WRITERS = 1.0  # seconds; our writers commit within a statement or two


def search(database: Database, where: Filter, *, after: int, through: int | None = None, limit: int) -> list[Event]:
    """Events of the calls that match, oldest first. `since` and `until` apply to the events' own times."""
    of_calls = replace(where, since=None, until=None).conditions()
    query = _EVENTS.where(e.id > after, *of_calls)
    if where.since:
        query = query.where(e.at >= where.since, e.id > position_at("events", "id", "at", where.since, -1))
    if where.until:
        query = query.where(e.at < where.until, e.id <= position_at("events", "id", "at", where.until, +1))
    if through is not None:
        query = query.where(e.id <= through)
    with database.begin() as connection:
        if of_calls and where.reference is None and through is not None and through - after > _SHORT_WALK:
            query = _shorten(connection, query, of_calls)
        rows = connection.execute(query.limit(limit))
        return [Event(row[0], row[1], row[2], row[3], row[4] and Status(row[4]), *row[5:]) for row in rows]


def _shorten(
    connection: sa.Connection, query: sa.Select[Any], of_calls: list[sa.ColumnElement[bool]]
) -> sa.Select[Any]:
    """Spare a walk through everyone's events: start from the matching calls if they are few, else from the first."""
    matching = sa.select(c.c.ref, c.c.created_at).where(*of_calls).correlate(None)
    few = sa.select(sa.func.count()).select_from(matching.limit(_FEW_CALLS).subquery())
    if (connection.scalar(few) or 0) < _FEW_CALLS:
        refs = sa.func.array(matching.with_only_columns(c.c.ref).scalar_subquery())
        return query.where(e.ref == sa.any_(refs)).order_by(None).order_by(e.id + 0)
    began = connection.execute(matching.order_by(c.c.seq).limit(1)).one().created_at
    return query.where(e.id > position_at("events", "id", "at", began, -1))


def settled_through(database: Database, after: int) -> int:
    """The highest event number at or below which no event can still appear.

    Numbers are drawn before commits, so a lower one can show up late. But whoever draws one holds the table's write
    lock until they commit or abort: once today's holders are gone, everything up to today's highest is final.
    Unlike transaction IDs, this survives a dump and restore, and no unrelated transaction can hold it up.
    """
    [(highest,)] = database.run("SELECT coalesce(max(id), 0) FROM executor.events")
    writers = set(database.run(_WRITERS)) if highest > after else set()
    give_up_at = time.monotonic() + _WAIT_FOR_WRITERS
    while writers:
        if time.monotonic() > give_up_at:
            return _unbroken_through(database, after)
        time.sleep(0.005)
        writers &= set(database.run(_WRITERS))
    return max(int(highest), after)


def _unbroken_through(database: Database, after: int) -> int:
    """While a writer is stuck, only a run of numbers with no gap is safe."""
    for (number,) in database.run("SELECT id FROM executor.events WHERE id > $1::bigint ORDER BY id LIMIT 1000", after):
        if number != after + 1:
            break
        after = number
    return after
