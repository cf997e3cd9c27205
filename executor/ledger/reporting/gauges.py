"""What is waiting, across the whole ledger. Each query reads a partial index, so calls that succeeded cost nothing."""

from typing import NamedTuple

from executor.ledger.connection.database import Run


class Backlog(NamedTuple):
    calls: int
    age: float  # of the oldest, in seconds


NONE = Backlog(0, 0)

_MEASURE = "count(*), greatest(extract(epoch FROM statement_timestamp() - min({since})), 0)::float8"


def due_by_queue(run: Run) -> dict[str, Backlog]:
    """The calls that wait only for a worker. One that waits for another call, or to be retried, is not due."""
    rows = run(
        f"""SELECT queue, {_MEASURE.format(since="due_at")} FROM executor.calls
            WHERE status = 'pending' AND due_at <= statement_timestamp() GROUP BY queue"""
    )
    return {queue: Backlog(*rest) for queue, *rest in rows}


def unsettled_by_status(run: Run) -> dict[str, Backlog]:
    rows = run(
        " UNION ALL ".join(
            f"""SELECT '{status}', {_MEASURE.format(since=since)} FROM executor.calls
                WHERE status = '{status}' AND {indexed} IS NOT NULL"""
            for status, since, indexed in (
                ("running", "started_at", "due_at"),
                ("awaiting_approval", "created_at", "due_at"),
                ("unknown", "finished_at", "code"),
            )
        )
    )
    return {status: Backlog(*rest) for status, *rest in rows}
