"""Which request an equal keyless call last came under. Racing processes agree on it before any stores the call."""

from executor.ledger.connection.database import Run


def request_of(run: Run, hash_: str) -> str | None:
    rows = run("SELECT request_id FROM executor.keyless WHERE hash = $1", hash_)
    return rows[0][0] if rows else None


def name_if_unchanged(run: Run, hash_: str, request_id: str, seen: str | None) -> str:
    """Name a request, unless one other than `seen` is named. Returns the one that is named now."""
    [(named,)] = run(
        """INSERT INTO executor.keyless AS k VALUES ($1, $2)
           ON CONFLICT (hash) DO UPDATE
           SET request_id = CASE WHEN k.request_id = $3::text THEN excluded.request_id ELSE k.request_id END
           RETURNING request_id""",
        hash_,
        request_id,
        seen,
    )
    return str(named)


def forget_if_unchanged(run: Run, hash_: str, request_id: str) -> bool:
    return bool(run("DELETE FROM executor.keyless WHERE hash = $1 AND request_id = $2 RETURNING 1", hash_, request_id))
