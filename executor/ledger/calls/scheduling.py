"""Changes that leave a call's status alone: its lease, its place in a queue, its labels and its holds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from executor.calls import JsonObject
from executor.ledger.calls.records import Record, same_call
from executor.ledger.connection.database import Run, as_json, listed

_MOST_WOKEN = 10_000  # for one name at a time; workers find the rest within seconds


@dataclass(slots=True)
class Delay:
    """A pending call that cannot start yet. It is looked at again in `seconds`, or when `waiting_for` is woken."""

    record: Record
    seconds: float
    waiting_for: str | None = None
    queue: str | None = None
    related: str | None = None  # the call whose ending it is to share, however that wait ends
    identity: JsonObject | None = None  # its digests and intents, stored unless it has them
    application: str | None = None  # likewise


def renew_if_running(run: Run, tokens: Mapping[str, int], seconds: float) -> set[str]:
    """Extend leases, and say which. A locked row is being ended, and must not hold the others up."""
    rows = run(
        f"""UPDATE executor.jobs SET due_at = clock_timestamp() + $2::float8 * interval '1s'
            WHERE ref = ANY(ARRAY(
                SELECT j.ref FROM json_to_recordset($1::json) AS r(ref text, token bigint), executor.jobs j
                WHERE {same_call("j", "r")} AND j.version = r.token FOR UPDATE OF j SKIP LOCKED))
            RETURNING ref""",
        as_json([{"ref": ref, "token": token} for ref, token in tokens.items()]),
        float(seconds),
    )
    return {ref for (ref,) in rows}


def delay_if_unchanged(run: Run, delays: Sequence[Delay]) -> None:
    """Time spent behind another call does not count towards the limit for starting, so it resets `ready_at`."""
    rows = [
        {"ref": d.record.ref, "version": d.record.version, "due": d.seconds, "waiting_for": d.waiting_for}
        | {"queue": d.queue, "related": d.related, "application": d.application}
        | (d.identity or {})
        for d in sorted(delays, key=lambda delay: delay.record.ref)
    ]
    run(
        f"""UPDATE executor.jobs j
            SET due_at = clock_timestamp() + r.due * interval '1s', waiting_for = r.waiting_for, reserved_until = NULL,
                queue = coalesce(r.queue, j.queue), related = coalesce(r.related, j.related),
                intents = coalesce(j.intents, r.intents), application = coalesce(j.application, r.application),
                arguments_digest = coalesce(j.arguments_digest, r.arguments_digest),
                explicit_digest = CASE WHEN j.arguments_digest IS NULL THEN r.explicit_digest
                    ELSE j.explicit_digest END,
                ready_at = CASE WHEN r.waiting_for IS NULL THEN j.ready_at ELSE clock_timestamp() END
            FROM json_to_recordset($1::json)
                AS r(ref text, version bigint, due float8, waiting_for text, queue text, related text,
                    intents uuid[], arguments_digest uuid, explicit_digest uuid, application text)
            WHERE {same_call("j", "r")} AND j.version = r.version""",
        as_json(rows),
    )


def wake(run: Run, counts: Mapping[str, int | None]) -> list[tuple[str, str]]:
    """Make due the oldest so many calls, or all, that wait for each name. Returns their queues and references.

    A call that waits in a line keeps the line's name, so that it can pass its turn on if it ends without starting.
    Only lines' names sort after `q`.
    """
    return run(
        """UPDATE executor.jobs SET due_at = clock_timestamp(), ready_at = clock_timestamp(),
               waiting_for = CASE WHEN waiting_for > 'q' THEN waiting_for END
           WHERE waiting_for || '' IS NOT NULL AND ref = ANY(ARRAY(
               SELECT w.ref FROM json_each_text($1::json) AS n, LATERAL (
                   SELECT ref FROM executor.jobs
                   WHERE waiting_for = n.key AND (n.key < 'q' OR due_at > statement_timestamp())
                   ORDER BY seq LIMIT coalesce(n.value::int, $2::int) FOR UPDATE SKIP LOCKED) w))
           RETURNING queue, ref""",
        as_json(counts),
        _MOST_WOKEN,
    )


def lines(run: Run) -> list[str]:
    """The names that calls wait for, other than references, which all sort before `p`. One index step a name."""
    rows = run(
        """WITH RECURSIVE found AS (
               SELECT min(waiting_for) AS name FROM executor.jobs WHERE waiting_for > 'p'
               UNION ALL
               SELECT (SELECT min(waiting_for) FROM executor.jobs WHERE waiting_for > found.name)
               FROM found WHERE name IS NOT NULL)
           SELECT name FROM found WHERE name IS NOT NULL"""
    )
    return [name for (name,) in rows]


def adopt(run: Run, tools: Mapping[str, tuple[str, list[str]]], served: Collection[str], seconds: float) -> int:
    """Move calls that have sat for `seconds` on a queue that nobody serves. `tools` gives queues and applications."""
    return len(
        run(
            f"""UPDATE executor.jobs SET queue = $1::json -> tool ->> 0 WHERE ref = ANY(ARRAY(
                    SELECT ref FROM executor.jobs
                    WHERE status = 'pending' AND due_at <= statement_timestamp() - $3::float8 * interval '1s'
                        AND queue <> ALL({listed(2)}) AND queue <> $1::json -> tool ->> 0
                        AND coalesce(($1::json -> tool -> 1)::jsonb ? application, true)
                    LIMIT {_MOST_WOKEN} FOR UPDATE SKIP LOCKED))
                RETURNING ref""",
            as_json(tools),
            as_json(list(served)),
            float(seconds),
        )
    )


def add_label(run: Run, ref: str, name: str, value: str) -> None:
    run(
        """WITH labelled AS (
               UPDATE executor.calls SET labels = coalesce(labels, '{}') || jsonb_build_object($2::text, $3::text)
               WHERE ref = $1 AND pruned_at IS NULL AND labels ->> $2::text IS DISTINCT FROM $3::text
               RETURNING ref, status, attempts)
           INSERT INTO executor.events (at, kind, ref, status, attempt)
           SELECT clock_timestamp(), 'labelled', c.ref, coalesce(j.status, c.status), coalesce(j.attempts, c.attempts)
           FROM labelled c LEFT JOIN executor.jobs j ON j.ref = $1""",
        ref,
        name,
        value,
    )


def lock(run: Run, names: Collection[str]) -> None:
    """Take turns on each name until the transaction ends. One order for everyone, so no deadlock."""
    run(
        """SELECT pg_advisory_xact_lock(id) FROM (
               SELECT hashtextextended('executor ' || name, 0) AS id
               FROM json_array_elements_text($1::json) AS name ORDER BY 1) ordered""",
        as_json(list(names)),
    )


def release_intent(run: Run, hash_: str, holder: str) -> None:
    run("DELETE FROM executor.intents WHERE hash = $1::uuid AND ref = $2", hash_, holder)


def retake_intents(run: Run, ref: str, hashes: Collection[str] = ()) -> None:
    """For a call that proved to have had its effect after all. Intents that others took meanwhile stay theirs."""
    run(
        f"""WITH noted AS (UPDATE executor.jobs SET intents = coalesce(intents, {listed(2)}::uuid[]) WHERE ref = $1)
            INSERT INTO executor.intents
            SELECT DISTINCT unnest(intents || {listed(2)}::uuid[]), ref FROM executor.calls WHERE ref = $1
            ON CONFLICT DO NOTHING""",
        ref,
        as_json(list(hashes)),
    )
