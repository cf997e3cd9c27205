"""Running totals for budgets. A check costs the same however many calls came before it.

The caller holds the principal's lock, in the claim's transaction.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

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


def open_meters(run: Run, principal: str, rule_id: int) -> bool:
    """True the first time that a rule meets a principal, when the calls already in its window must be charged."""
    return bool(
        run(
            "INSERT INTO executor.meters VALUES ($1, $2::bigint, $3, 0) ON CONFLICT DO NOTHING RETURNING 1",
            principal,
            rule_id,
            _OPENED,
        )
    )


def past_calls(run: Run, principal: str, rule_id: int, seconds: float, after: int) -> tuple[list[PastCall], int | None]:
    """A page of the principal's calls that started within `seconds` and had, or may have had, their effect."""
    rows = run(
        """SELECT seq, ref, tenant, tool, arguments, measures,
               extract(epoch FROM statement_timestamp() - latest)::float8,
               started_at < (SELECT coalesce(added_at, 'infinity') FROM executor.rules WHERE id = $2::bigint)
           FROM executor.calls, LATERAL (
               SELECT CASE WHEN attempts > 1 THEN coalesce(finished_at, now()) ELSE started_at END AS latest) attempt
           WHERE principal = $1 AND seq > $4::bigint AND latest > statement_timestamp() - $3::float8 * interval '1s'
               AND (status <= 'succeeded' OR status = 'unknown')
           ORDER BY seq LIMIT 1000""",
        principal,
        rule_id,
        float(seconds),
        after,
    )
    return [PastCall._make(row[1:]) for row in rows], rows[-1][0] if rows else None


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


def forget(run: Run, principal: str) -> None:
    """Have the principal's totals counted afresh from the calls."""
    run(
        """WITH c AS (DELETE FROM executor.charges WHERE principal = $1)
           DELETE FROM executor.meters WHERE principal = $1""",
        principal,
    )
