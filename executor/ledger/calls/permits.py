"""A tool's code that runs while its call is not `running`: an attempt past its timeout, a reconciler, a retry in doubt.

Each has a row here for as long as it runs, so that every process counts it. Its holder renews it, as it does a lease.
"""

from collections.abc import Collection
from typing import Literal, NamedTuple

from executor.ledger.connection.database import Run, as_json, listed

LIVE = "expires_at > statement_timestamp()"


class Permit(NamedTuple):
    token: int
    kind: Literal["overrun", "reconciler", "retry"]
    ref: str
    tool: str
    serial: str | None = None


class Usage(NamedTuple):
    """Of one tool."""

    running: int  # everything that counts against its `max_concurrency`
    checks: int  # the reconcilers and retries among that


def add(run: Run, permit: Permit, seconds: float) -> None:
    run(
        """INSERT INTO executor.permits
           VALUES ($1::bigint, $2, $3, $4, $5, clock_timestamp() + $6::float8 * interval '1s')
           ON CONFLICT DO NOTHING""",
        *permit,
        float(seconds),
    )


def exists(run: Run, token: int) -> bool:
    return bool(run("SELECT 1 FROM executor.permits WHERE token = $1::bigint", token))


def renew(run: Run, tokens: Collection[int], seconds: float) -> None:
    run(
        f"""UPDATE executor.permits SET expires_at = clock_timestamp() + $2::float8 * interval '1s'
            WHERE token = ANY({listed(1)}::bigint[])""",
        as_json(list(tokens)),
        float(seconds),
    )


def remove(run: Run, token: int) -> None:
    run("DELETE FROM executor.permits WHERE token = $1::bigint", token)


def remove_stale(run: Run) -> None:
    """Those of dead processes. A retry's stays while its call is unknown, as the record of a crash."""
    run(
        """DELETE FROM executor.permits p WHERE expires_at < statement_timestamp() - interval '1 hour'
           AND (kind <> 'retry' OR NOT EXISTS (SELECT FROM executor.jobs j WHERE j.ref = p.ref))"""
    )


def usage(run: Run, tool: str) -> Usage:
    [row] = run(
        f"""SELECT count(*) + (
                    SELECT count(*) FROM executor.jobs WHERE status = 'running' AND due_at IS NOT NULL AND tool = $1),
                count(*) FILTER (WHERE kind <> 'overrun')
            FROM executor.permits WHERE tool = $1 AND {LIVE}""",
        tool,
    )
    return Usage._make(row)


def serials_in_use(run: Run, serials: Collection[str]) -> set[str]:
    rows = run(f"SELECT serial FROM executor.permits WHERE serial = ANY({listed(1)}) AND {LIVE}", as_json([*serials]))
    return {serial for (serial,) in rows}


class OfCall(NamedTuple):
    is_busy: bool
    is_retried: bool
    crashed_retries: int


def of_call(run: Run, ref: str) -> OfCall:
    [row] = run(
        f"""SELECT count(*) FILTER (WHERE {LIVE}) > 0, count(*) FILTER (WHERE kind = 'retry' AND {LIVE}) > 0,
                count(*) FILTER (WHERE kind = 'retry' AND NOT {LIVE})
            FROM executor.permits WHERE ref = $1""",
        ref,
    )
    return OfCall._make(row)
