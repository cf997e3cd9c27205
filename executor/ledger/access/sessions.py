"""The console's sessions, stored as hashes, so that every server honours a sign-in and a sign-out."""

from executor.ledger.access.api_keys import KeyInfo
from executor.ledger.connection.database import Run


def add(run: Run, hash_: str, key_id: str | None, principal: str, seconds: float) -> None:
    """Each sign-in also clears away the sessions that have expired."""
    run(
        """WITH expired AS (DELETE FROM executor.sessions WHERE expires_at < statement_timestamp())
           INSERT INTO executor.sessions VALUES ($1, $2, $3, clock_timestamp() + $4::float8 * interval '1s')
           ON CONFLICT DO NOTHING""",
        hash_,
        key_id,
        principal,
        float(seconds),
    )


def live(run: Run, hash_: str) -> KeyInfo | None:
    """A session's key, unless either has ended. A session from a sign-in link has none, and acts as an operator's."""
    rows = run(
        """SELECT coalesce(k.id, 'link'), s.principal, CASE WHEN s.key_id IS NULL THEN 'operator' ELSE k.role END,
               k.tenant, coalesce(k.created_at, statement_timestamp()), NULL
           FROM executor.sessions s LEFT JOIN executor.api_keys k ON k.id = s.key_id AND k.revoked_at IS NULL
           WHERE s.hash = $1 AND s.expires_at > statement_timestamp() AND (s.key_id IS NULL OR k.id IS NOT NULL)""",
        hash_,
    )
    return KeyInfo(*rows[0]) if rows else None


def remove(run: Run, hash_: str) -> None:
    run("DELETE FROM executor.sessions WHERE hash = $1", hash_)
