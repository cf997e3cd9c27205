"""Running totals for budgets. A check costs the same however many calls came before it.

They are changed only under the principal's lock.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from executor.ledger.calls import scheduling
from executor.ledger.calls.records import CALLS, column, fits
from executor.ledger.connection.database import Run, as_json

_OPENED = "opened"  # the bucket whose row says that the past has been counted


class Meter(NamedTuple):
    principal: str
    rule_id: int
    bucket: str  # the digest of the `by` value, or empty


class Charge(NamedTuple):
    meter: Meter
    ref: str
    amount: Decimal
    seconds: float  # until it leaves the window


class PastCall(NamedTuple):
    ref: str
    tenant: str | None
    tool: str
    arguments: str | None
    measures: str | None
    age: float
    predates_rule: bool


def lock_name(principal: str) -> str:
    return "budget " + principal


def is_open(run: Run, principal: str, rule_id: int) -> bool:
    """Whether the calls that were already in the rule's window have been counted."""
    sql = "SELECT 1 FROM executor.meters WHERE principal = $1 AND rule_id = $2::bigint AND bucket = $3"
    return bool(run(sql, principal, rule_id, _OPENED))


def begin_count(run: Run, mark: Meter) -> None:
    """`forget` removes the mark with the charges, so that a count which it cut into cannot finish."""
    run("INSERT INTO executor.meters VALUES ($1, $2::bigint, $3, 0) ON CONFLICT DO NOTHING", *mark)


def finish_count(run: Run, mark: Meter) -> None:
    """A call that failed between being read and being charged could not give its amount back, so that is done here."""
    run(
        f"""WITH refunded AS (
                UPDATE executor.charges h SET expires_at = '-infinity'
                WHERE principal = $1 AND rule_id = $2::bigint
                    AND (SELECT failure FROM executor.calls c WHERE c.ref = h.ref) <> 'unknown'),
            marked AS (
                DELETE FROM executor.meters WHERE principal = $1 AND rule_id = $2::bigint AND bucket = $3 RETURNING 1)
            INSERT INTO executor.meters SELECT $1, $2::bigint, '{_OPENED}', 0 FROM marked ON CONFLICT DO NOTHING""",
        *mark,
    )


def past_calls(run: Run, principal: str, rule_id: int, seconds: float, after: int) -> tuple[list[PastCall], int | None]:
    """A page of the principal's calls that started within `seconds` and had, or may have had, their effect."""
    rows = run(
        f"""SELECT * FROM (SELECT *, {fits("arguments", "seq")} AS fits FROM (
            SELECT c.seq, c.ref, tenant, c.tool, arguments, {column("measures")},
                extract(epoch FROM statement_timestamp() - latest)::float8,
                started < (SELECT coalesce(added_at, 'infinity') FROM executor.rules WHERE id = $2::bigint)
            FROM {CALLS}, LATERAL (SELECT {column("started_at")} AS started) first, LATERAL (
                SELECT CASE WHEN {column("attempts")} > 1 THEN coalesce(finished_at, now())
                    ELSE started END AS latest) l
            WHERE principal = $1 AND c.seq > $4::bigint AND latest > statement_timestamp() - $3::float8 * interval '1s'
                AND coalesce(failure, 'unknown') = 'unknown'
            ORDER BY c.seq LIMIT 1000) page) sized WHERE fits ORDER BY seq""",
        principal,
        rule_id,
        float(seconds),
        after,
    )
    return [PastCall._make(row[1:-1]) for row in rows], rows[-1][0] if rows else None


def spent(run: Run, meter: Meter) -> Decimal:
    """The total in the window, after dropping the charges that have left it or were refunded."""
    [(total,)] = run(
        """WITH gone AS (
               DELETE FROM executor.charges
               WHERE principal = $1 AND rule_id = $2::bigint AND bucket = $3 AND expires_at <= statement_timestamp()
               RETURNING amount)
           INSERT INTO executor.meters AS m VALUES ($1, $2::bigint, $3, 0)
           ON CONFLICT (principal, rule_id, bucket)
           DO UPDATE SET total = m.total - (SELECT coalesce(sum(amount), 0) FROM gone) RETURNING total""",
        *meter,
    )
    return Decimal(total)


def extend_charge(run: Run, ref: str, rule_id: int, seconds: float) -> bool:
    """Start the window again for what an earlier attempt paid. False if it paid nothing that still counts."""
    return bool(
        run(
            """UPDATE executor.charges SET expires_at = clock_timestamp() + $3::float8 * interval '1s'
               WHERE ref = $1 AND rule_id = $2::bigint AND expires_at > statement_timestamp() RETURNING 1""",
            ref,
            rule_id,
            float(seconds),
        )
    )


def charge(run: Run, charges: Sequence[Charge]) -> None:
    run(
        """WITH new AS (
               INSERT INTO executor.charges (ref, rule_id, principal, bucket, amount, expires_at)
               SELECT ref, rule_id, principal, bucket, amount, clock_timestamp() + seconds * interval '1s'
               FROM json_to_recordset($1::json)
                   AS r(ref text, rule_id bigint, principal text, bucket text, amount numeric, seconds float8)
               ON CONFLICT DO NOTHING RETURNING *)
           INSERT INTO executor.meters AS m SELECT principal, rule_id, bucket, sum(amount) FROM new GROUP BY 1, 2, 3
           ON CONFLICT (principal, rule_id, bucket) DO UPDATE SET total = m.total + excluded.total""",
        as_json([{**c.meter._asdict(), "ref": c.ref, "amount": str(c.amount), "seconds": c.seconds} for c in charges]),
    )


def charge_under_lock(run: Run, charges: Sequence[Charge]) -> None:
    scheduling.lock(run, {lock_name(one.meter.principal) for one in charges})
    charge(run, charges)


def forget(run: Run, principal: str) -> None:
    """Have the principal's totals counted afresh from the calls."""
    run(
        """WITH c AS (DELETE FROM executor.charges WHERE principal = $1)
           DELETE FROM executor.meters WHERE principal = $1""",
        principal,
    )
