"""What the engine reads: calls by key, calls whose time has run out, and the calls that stand in another's way."""

from collections.abc import Mapping, Sequence

from executor import keys
from executor.calls import Status
from executor.ledger.calls import permits
from executor.ledger.calls.records import BARE, CALLS, JOBS, WHOLE, WITHOUT_RAW, Record, fits, same_call
from executor.ledger.connection.database import Run, as_json, listed

_LISTED = listed(1)
_READ = f"SELECT {WITHOUT_RAW} FROM {CALLS} WHERE c.ref = ANY({_LISTED})"
_READ_ONE = f"SELECT {WITHOUT_RAW} FROM {CALLS} WHERE c.ref = $1"
_READ_WHOLE = f"SELECT {WHOLE} FROM {CALLS} WHERE c.ref = ANY({_LISTED})"


def read(run: Run, refs: Sequence[str]) -> dict[str, Record]:
    rows = run(_READ_ONE, refs[0]) if len(refs) == 1 else run(_READ, as_json(refs))
    return {row[0]: Record._make(row) for row in rows}


def read_whole(run: Run, refs: Sequence[str]) -> dict[str, Record]:
    """With the raw arguments, for a process that may run the call."""
    return {row[0]: Record._make(row) for row in run(_READ_WHOLE, as_json(refs))}


def lock_versions(run: Run, refs: Sequence[str]) -> dict[str, int]:
    """Nobody else can change these calls until the transaction ends. A call that has settled is left out."""
    sql = f"SELECT ref, version FROM executor.jobs WHERE ref = ANY({_LISTED}) ORDER BY ref FOR UPDATE"
    return dict(run(sql, as_json(refs)))


def ended(run: Run, refs: Sequence[str]) -> list[str]:
    sql = f"SELECT ref FROM executor.calls WHERE ref = ANY({_LISTED}) AND status IS NOT NULL"
    return [ref for (ref,) in run(sql, as_json(refs))]


def fingerprints(run: Run, refs: Sequence[str]) -> dict[str, str]:
    rows = run(f"SELECT ref, fingerprint FROM executor.calls WHERE ref = ANY({_LISTED})", as_json(refs))
    return {ref: fingerprint.hex for ref, fingerprint in rows}


def locked(run: Run, refs: Sequence[str]) -> set[str]:
    """The calls that another transaction has a lock on. It waits for none."""
    rows = run(
        f"""SELECT c.ref FROM {CALLS} WHERE c.ref = ANY({_LISTED}) AND (
                (SELECT 1 FROM executor.calls WHERE ref = c.ref FOR NO KEY UPDATE SKIP LOCKED) IS NULL
                OR j.ref IS NOT NULL
                    AND (SELECT 1 FROM executor.jobs WHERE ref = c.ref FOR UPDATE SKIP LOCKED) IS NULL)""",
        as_json(refs),
    )
    return {ref for (ref,) in rows}


def overdue(run: Run, status: Status, *, by: float = 0, approved_by: float = 0, limit: int) -> list[Record]:
    """Calls in `status` that were due `by` seconds ago, or `approved_by` if a person approved them, on any queue."""
    due = f"""j.status = '{status}' AND due_at <= statement_timestamp() - $2::float8 * interval '1s'
        AND (NOT j.approved OR due_at <= statement_timestamp() - $3::float8 * interval '1s') AND waiting_for IS NULL"""
    return _first_due(run, due, "arguments defaults", WITHOUT_RAW, limit, float(by), float(approved_by))


def due_for_check(
    run: Run, reconciled: list[str], retried: list[str], owners: Mapping[str, list[str]], but: list[str], limit: int
) -> list[Record]:
    """The `unknown` calls of those tools whose next check is due, and that nothing is at work on."""
    due = f"""j.status = 'unknown' AND due_at <= statement_timestamp() AND raw IS NOT NULL
        AND (j.tool = ANY({listed(2)}) OR retrying AND j.tool = ANY({listed(3)}))
        AND coalesce($4::jsonb -> j.tool ? application, true) AND j.ref <> ALL({listed(5)})
        AND NOT EXISTS (SELECT FROM executor.permits p WHERE p.ref = j.ref AND {permits.LIVE})"""
    named = as_json(reconciled), as_json(retried), as_json(owners), as_json(but)
    return _first_due(run, due, "arguments defaults raw", WHOLE, limit, *named)


def _first_due(run: Run, due: str, payloads: str, columns: str, limit: int, *parameters: object) -> list[Record]:
    rows = run(
        f"""SELECT {columns} FROM {JOBS} WHERE j.ref = ANY(ARRAY(
                SELECT ref FROM (SELECT ref, {fits(payloads, "due_at")} AS fits FROM (
                    SELECT j.ref, due_at, {", ".join(payloads.split())} FROM {JOBS} WHERE {due}
                    ORDER BY queue, due_at LIMIT $1::int FOR UPDATE OF j, c SKIP LOCKED) found) sized
                WHERE fits))""",
        limit,
        *parameters,
    )
    return [Record._make(row) for row in rows]


def member(ref: str, fingerprint: str, tool: str) -> str:
    """How a turn names one of its calls."""
    return f"{ref} {fingerprint} {tool}"


def members(run: Run, turn_id: str) -> list[list[str]]:
    """The reference, fingerprint and tool of each call of a turn, stored yet or not."""
    rows = run("SELECT unnest(members) FROM executor.turns WHERE id = $1", turn_id)
    return [named.split(" ", 2) for (named,) in rows]


def turns(run: Run, skipping: Mapping[str, int], through: Sequence[str] | None = None) -> dict[str, list[Record]]:
    """The calls of each turn in their order, less so many at its start. A member whose key held another call comes
    back as its `conflict`. With `through`, each turn stops at the last of those calls, and payloads are left out.
    """
    found: dict[str, list[Record]] = {}
    rows = run(
        f"""SELECT t.id, m.member, c.*
            FROM json_each_text($1::json) AS s JOIN executor.turns t ON t.id = s.key,
                unnest(t.members[s.value::int + 1 : (
                    SELECT max(position)::int FROM unnest(t.members) WITH ORDINALITY AS m(member, position)
                    WHERE $2::json IS NULL
                        OR split_part(member, ' ', 1) = ANY(ARRAY(SELECT json_array_elements_text($2::json))))
                ]) WITH ORDINALITY AS m(member, position), LATERAL (
                    SELECT {WITHOUT_RAW if through is None else BARE} FROM {CALLS}
                    WHERE c.ref = split_part(m.member, ' ', 1) OFFSET 0) c
            ORDER BY t.id, m.position""",
        as_json(skipping),
        None if through is None else as_json(through),
    )
    for turn_id, named, *row in rows:
        _, fingerprint, tool = named.split(" ", 2)
        record = Record._make(row)
        if record.fingerprint != fingerprint:
            ref = keys.conflict_reference(record.ref, fingerprint)
            # Its own row is written just after the turn, so a crash can leave it out.
            stand_in = record._replace(
                ref=ref, status=Status.CONFLICT, effect=None, started_at=None, tool=tool, answer=None, arguments=None
            )
            record = read(run, [ref]).get(ref, stand_in)
        found.setdefault(turn_id, []).append(record)
    return found


def of_request(run: Run, request_id: str, turn: int, refs: Sequence[str]) -> list[Record]:
    """The calls of a request that came under `turn`, or have one of these keys. Payloads are left out."""
    rows = run(
        f"""SELECT {BARE} FROM {CALLS}
            WHERE c.ref > $2::text AND c.ref < $2::text || 'g' AND request_id = $3
                AND (turn = $4::bigint OR c.ref = ANY({_LISTED}))""",
        as_json(refs),
        keys.request_prefix(request_id),
        request_id,
        turn,
    )
    return [Record._make(row) for row in rows]


def intent_holders(run: Run, hashes: Sequence[str]) -> dict[str, Record]:
    rows = run(
        f"""SELECT i.hash, {WITHOUT_RAW} FROM executor.intents i, {CALLS}
            WHERE i.hash = ANY({_LISTED}::uuid[]) AND {same_call("c", "i")}""",
        as_json(hashes),
    )
    return {row[0].hex: Record._make(row[1:]) for row in rows}


def serial_holders(run: Run, serials: Sequence[str]) -> dict[str, Record]:
    rows = run(f"SELECT {BARE} FROM {JOBS} WHERE serial = ANY({_LISTED})", as_json(serials))
    return {record.serial: record for record in map(Record._make, rows) if record.serial}
