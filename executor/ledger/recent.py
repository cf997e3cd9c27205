"""Which request an equal keyless call last came under.

Each is a row of `intents` under a hash of its own kind, which names a request ID in place of a reference: racing
processes must agree on it before any of them stores the call. No call holds such a row, so no transition frees it.
"""

from executor.ledger.database import Run


def request_of(run: Run, hash_: str) -> str | None:
    rows = run("SELECT ref FROM executor.intents WHERE hash = $1", hash_)
    return rows[0][0] if rows else None


def name_if_unchanged(run: Run, hash_: str, request_id: str, seen: str | None) -> str:
    """Name a request, unless one other than `seen` is named. Returns the one that is named now."""
    [(named,)] = run(
        """INSERT INTO executor.intents AS i VALUES ($1, $2)
           ON CONFLICT (hash) DO UPDATE SET ref = CASE WHEN i.ref = $3::text THEN excluded.ref ELSE i.ref END
           RETURNING ref""",
        hash_,
        request_id,
        seen,
    )
    return str(named)


def forget_if_unchanged(run: Run, hash_: str, request_id: str) -> None:
    run("DELETE FROM executor.intents WHERE hash = $1 AND ref = $2 RETURNING ref", hash_, request_id)
