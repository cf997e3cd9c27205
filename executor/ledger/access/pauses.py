"""Tools whose calls may not start. A change is audited, and changes the policy's version, which guards every claim."""

from collections.abc import Sequence

from executor.calls import Effect, Pause
from executor.ledger.connection.database import Database, Run, as_json, driver_of, listed
from executor.policy.patterns import matches

WAITING = "paused "  # a pending call's `waiting_for` is this and the pause's ID

_LOST = "The database has lost commits, as after a restore, so a call that had its effect may look new or pending."
_ADD = """
    WITH added AS (
        INSERT INTO executor.pauses (tool, after_loss, actor, reason, paused_at)
        SELECT $1, $2::bool, $3, $4, clock_timestamp() ON CONFLICT DO NOTHING RETURNING *)
    INSERT INTO executor.events (at, kind, actor, code, reason)
    SELECT paused_at, CASE WHEN after_loss THEN 'commits_lost' ELSE 'paused' END, actor, tool, reason FROM added"""


def covers(pause: Pause, tool: str, effect: str | None) -> bool:
    return matches(pause.tool, tool) and not (pause.after_loss and effect == Effect.READ)


def ended_by(pattern: str, present: Sequence[Pause]) -> list[Pause]:
    """Those whose own pattern it matches. A script that pauses and resumes `*` must not end a hold on its way."""
    found = [one for one in present if matches(pattern, one.tool)]
    has_twin = any(one.tool == "*" and not one.after_loss for one in found)
    return [one for one in found if not (one.after_loss and has_twin)]


def in_force(run: Run) -> list[Pause]:
    sql = "SELECT id, tool, after_loss, actor, reason, paused_at FROM executor.pauses WHERE resumed_at IS NULL"
    return [Pause(*row) for row in run(f"{sql} ORDER BY id")]


def add(run: Run, tool: str, actor: str, reason: str) -> None:
    run(_ADD, tool, False, actor, reason)


def hold(run: Run) -> None:
    """Pause every side effect."""
    run(_ADD, "*", True, "executor", _LOST)


def end(database: Database, ended: Sequence[Pause], actor: str, reason: str) -> set[str]:
    """Their calls' time to start begins afresh, and they are due in their old order. Returns the calls' queues."""
    with database.begin() as connection:
        run = database.runner(driver_of(connection), prepare=False)
        run(
            f"""WITH ended AS (
                    UPDATE executor.pauses SET resumed_at = clock_timestamp()
                    WHERE id = ANY({listed(1)}::bigint[]) AND resumed_at IS NULL RETURNING *)
                INSERT INTO executor.events (at, kind, actor, code, reason)
                SELECT resumed_at, 'resumed', $2, tool, $3 FROM ended""",
            as_json([pause.id for pause in ended]),
            actor,
            reason,
        )
        waiting = run("SELECT DISTINCT tool, effect::text, queue FROM executor.jobs WHERE status = 'pending'")
        freed = [(tool, queue) for tool, effect, queue in waiting if any(covers(one, tool, effect) for one in ended)]
        run(
            f"""UPDATE executor.jobs j SET ready_at = greatest(ready_at, r.now),
                    due_at = CASE WHEN was_paused THEN r.now ELSE greatest(due_at, r.now) END,
                    waiting_for = CASE WHEN NOT was_paused THEN waiting_for END
                FROM (SELECT *, statement_timestamp() + row_number() OVER (ORDER BY seq) * interval '1us' AS now FROM (
                    SELECT ref, seq, coalesce(starts_with(waiting_for, '{WAITING}'), false) AS was_paused
                    FROM executor.jobs WHERE status = 'pending' AND tool = ANY({listed(1)})
                    FOR UPDATE SKIP LOCKED) locked) r
                WHERE j.ref = r.ref""",
            as_json([tool for tool, _ in freed]),
        )
    return {queue for _, queue in freed}
