"""What is waiting, across the whole ledger. Each query reads a partial index, so calls that succeeded cost nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from executor.ledger.access.pauses import WAITING
from executor.ledger.access.workers import WorkerInfo
from executor.ledger.calls.records import JOBS
from executor.ledger.connection.database import Run


class Backlog(NamedTuple):
    calls: int
    age: float  # of the oldest, in seconds


NONE = Backlog(0, 0)
MOST_SKIPPED = 10_000

# A paused call too comes due now and then, but only to be looked at.
_DUE = f"status = 'pending' AND due_at <= statement_timestamp() AND starts_with(waiting_for, '{WAITING}') IS NOT TRUE"
_MEASURE = "count(*), greatest(extract(epoch FROM statement_timestamp() - min({since})), 0)::float8"


def due_by_queue(run: Run) -> dict[str, Backlog]:
    """The calls that wait only for a worker. One that waits for another call, or to be retried, is not due."""
    rows = run(f"SELECT queue, {_MEASURE.format(since='due_at')} FROM executor.jobs WHERE {_DUE} GROUP BY queue")
    return {queue: Backlog(*rest) for queue, *rest in rows}


def near_expiry(run: Run, start_within: float) -> dict[str, int]:
    """By queue, the due calls that have used over half of their time to start."""
    return dict(
        run(
            """SELECT queue, count(*) FROM executor.jobs
               WHERE status = 'pending' AND due_at <= statement_timestamp() - $1::float8 / 2 * interval '1s'
                   AND waiting_for IS NULL AND NOT approved
               GROUP BY queue""",
            float(start_within),
        )
    )


def without_their_application(run: Run, known: Sequence[WorkerInfo]) -> dict[tuple[str, str], int]:
    """By queue and application, the due calls whose queue has only other applications' workers."""
    served = {(queue, tool["application"]) for one in known if one.live for queue in one.queues for tool in one.tools}
    queues = {queue for queue, _ in served}
    rows = run(
        f"SELECT queue, application, count(*) FROM executor.jobs WHERE {_DUE} AND application IS NOT NULL GROUP BY 1, 2"
    )
    return {(queue, name): count for queue, name, count in rows if queue in queues and (queue, name) not in served}


def expired_in_last_hour(run: Run) -> int:
    """Among the newest `MOST_SKIPPED` skipped calls, since no index has the time at which a call ended."""
    [(count,)] = run(
        f"""SELECT count(*) FROM (
                SELECT code, finished_at FROM executor.calls WHERE failure = 'skipped'
                ORDER BY seq DESC LIMIT {MOST_SKIPPED}) newest
            WHERE code = 'start_expired' AND finished_at > statement_timestamp() - interval '1 hour'"""
    )
    return int(count)


def unsettled_by_status(run: Run) -> dict[str, Backlog]:
    each = {
        "running": ("started_at", "executor.jobs WHERE status = 'running' AND due_at IS NOT NULL"),
        "awaiting_approval": ("created_at", f"{JOBS} WHERE j.status = 'awaiting_approval' AND due_at IS NOT NULL"),
        "unknown": ("finished_at", "executor.calls WHERE failure = 'unknown'"),
    }
    queries = [f"SELECT '{status}', {_MEASURE.format(since=at)} FROM {found}" for status, (at, found) in each.items()]
    rows = run(" UNION ALL ".join(queries))
    return {status: Backlog(*rest) for status, *rest in rows}
