"""Erasing the payloads of settled calls. Their keys, hashes and intents stay, so none can run again."""

from datetime import timedelta

import sqlalchemy as sa

from executor.calls import OPEN, Status
from executor.ledger.connection.database import Database
from executor.ledger.reporting.queries import Filter, c

_BATCH = 1000

# A repeat holds a copy of the first call's result, or of the reason for which it was refused. That must go too.
_ERASE = sa.text(
    """WITH erased AS (
           UPDATE executor.calls SET arguments = NULL, labels = NULL, answer = '', pruned_at = clock_timestamp()
           WHERE pruned_at IS NULL AND status NOT IN ('pending', 'awaiting_approval', 'running', 'unknown')
               AND ref = ANY(CAST(:refs AS text[]) || ARRAY(
                   SELECT ref FROM executor.calls WHERE related = ANY(:refs) AND related_status <> 'unknown'))
           RETURNING ref, status)
       INSERT INTO executor.events (at, kind, ref, status, actor)
       SELECT clock_timestamp(), 'pruned', ref, status, :actor FROM erased"""
)


def _erasable(connection: sa.Connection, where: Filter, older_than: float | None) -> list[sa.ColumnElement[bool]]:
    conditions = [*where.conditions(), c.c.status.not_in([*OPEN, Status.UNKNOWN]), c.c.pruned_at.is_(None)]
    if older_than is not None:
        cutoff = connection.execute(sa.select(sa.func.now())).scalar_one() - timedelta(seconds=older_than)
        conditions += [c.c.finished_at < cutoff, *Filter(until=cutoff).conditions()]  # the second has an index
    return conditions


def count(database: Database, where: Filter, older_than: float | None) -> int:
    with database.begin() as connection:
        conditions = _erasable(connection, where, older_than)
        return connection.scalar(sa.select(sa.func.count()).select_from(c).where(*conditions)) or 0


def erase_batch(database: Database, where: Filter, older_than: float | None, after: int, actor: str) -> list[int]:
    """Erase the next batch in a transaction of its own. Returns the numbers of its calls."""
    with database.begin() as connection:
        query = sa.select(c.c.seq, c.c.ref).where(c.c.seq > after, *_erasable(connection, where, older_than))
        rows = connection.execute(query.order_by(c.c.seq).limit(_BATCH)).all()
        if rows:
            connection.execute(_ERASE, {"refs": [row.ref for row in rows], "actor": actor})
        return [row.seq for row in rows]
