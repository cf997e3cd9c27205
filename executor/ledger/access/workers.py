"""Who is working, and which tools each worker has."""

import json
from dataclasses import dataclass
from datetime import datetime

from executor.calls import JsonObject
from executor.ledger.connection.database import Run, as_json, listed

# After a restart of the database nobody has been heard for a while, which says nothing about who is alive.
_LIVE = """NOT stopped AND greatest(seen_at, pg_postmaster_start_time())
    + greatest(lease_seconds, 3) * interval '1s' > statement_timestamp()"""


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    id: str
    queues: list[str]
    tools: list[JsonObject]
    concurrency: int
    running: int
    overrunning: int
    started_at: datetime
    seen_at: datetime
    trouble: str | None
    live: bool
    heard: bool  # live for certain, and not only because the database has just started


def register(run: Run, id_: str, queues: list[str], tools: list[JsonObject], lease: float, concurrency: int) -> None:
    run(
        f"""WITH forgotten AS (
                DELETE FROM executor.workers
                WHERE id <> $1 AND queues <@ {listed(2)} AND (stopped AND applications <@ {listed(6)}
                    OR seen_at < statement_timestamp() - greatest(3600, 2 * lease_seconds) * interval '1s'))
            INSERT INTO executor.workers
            VALUES ($1, {listed(2)}, $3, $4::float8, $5::int, 0, 0, clock_timestamp(), clock_timestamp(), false,
                {listed(6)})
            ON CONFLICT (id) DO NOTHING""",
        id_,
        as_json(queues),
        json.dumps(tools),
        float(lease),
        concurrency,
        as_json(sorted({tool["application"] for tool in tools})),
    )


def report(
    run: Run, id_: str, running: int, overrunning: int, trouble: str | None = None, *, stopped: bool = False
) -> bool:
    """A heartbeat. False if the worker's row is gone."""
    return bool(
        run(
            """UPDATE executor.workers
               SET seen_at = clock_timestamp(), running = $2::int, overrunning = $3::int, trouble = $4, stopped = $5
               WHERE id = $1 RETURNING 1""",
            id_,
            running,
            overrunning,
            trouble,
            stopped,
        )
    )


def known(run: Run) -> list[WorkerInfo]:
    """The live workers, oldest first. Where an application has none on a queue, its last: that is the best guess."""
    rows = run(
        f"""SELECT id, queues, tools, concurrency, running, overrunning, started_at, seen_at, trouble, {_LIVE},
                {_LIVE.replace("pg_postmaster_start_time()", "seen_at")}
            FROM executor.workers
            WHERE {_LIVE} OR id IN (
                SELECT DISTINCT ON (queue, applications) id FROM executor.workers gone, unnest(queues) AS queue
                WHERE seen_at > (SELECT max(seen_at) FROM executor.workers) - interval '1 hour' AND NOT EXISTS (
                    SELECT FROM executor.workers
                    WHERE {_LIVE} AND queue = ANY(queues) AND applications @> gone.applications)
                ORDER BY queue, applications, seen_at DESC)
            ORDER BY started_at"""
    )
    return [WorkerInfo(id_, queues, json.loads(tools), *rest) for id_, queues, tools, *rest in rows]


def count_replays(run: Run, count: int) -> None:
    run(
        """INSERT INTO executor.replays AS r VALUES (date_trunc('minute', clock_timestamp()), $1::bigint)
           ON CONFLICT (minute) DO UPDATE SET count = r.count + excluded.count""",
        count,
    )
