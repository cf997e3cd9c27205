"""API keys, stored as hashes. Making and revoking one is audited in the same statement."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from executor.calls import JsonObject
from executor.ledger.connection.database import Run, as_json

_COLUMNS = "id, principal, role, tenant, created_at, revoked_at"

_AUDIT = """
    INSERT INTO executor.events (at, kind, actor, code, reason)
    SELECT clock_timestamp(), '{kind}', $2, id, role || ' ' || principal || coalesce(' in ' || tenant, '') FROM key"""


@dataclass(frozen=True, slots=True)
class KeyInfo:
    """All that is known of a key but its hash. `id` is no secret."""

    id: str
    principal: str
    role: str
    tenant: str | None
    created_at: datetime
    revoked_at: datetime | None

    def to_dict(self) -> JsonObject:
        """The same names, as JSON values."""
        return {
            name: value.astimezone(UTC).isoformat() if isinstance(value, datetime) else value
            for name, value in asdict(self).items()
        }


def add(run: Run, id_: str, actor: str, hash_: str, principal: str, role: str, tenant: str | None) -> None:
    run(
        f"""WITH key AS (
                INSERT INTO executor.api_keys (id, hash, principal, role, tenant, created_at)
                VALUES ($1, $3, $4, $5, $6, clock_timestamp()) ON CONFLICT (hash) DO NOTHING RETURNING *)
            {_AUDIT.format(kind="key_created")}""",
        id_,
        actor,
        hash_,
        principal,
        role,
        tenant,
    )


def revoke_if_live(run: Run, id_: str, actor: str) -> None:
    run(
        f"""WITH key AS (
                UPDATE executor.api_keys SET revoked_at = clock_timestamp()
                WHERE id = $1 AND revoked_at IS NULL RETURNING *)
            {_AUDIT.format(kind="key_revoked")}""",
        id_,
        actor,
    )


def named(run: Run, id_: str) -> KeyInfo | None:
    rows = run(f"SELECT {_COLUMNS} FROM executor.api_keys WHERE id = $1", id_)
    return KeyInfo(*rows[0]) if rows else None


def every(run: Run) -> list[KeyInfo]:
    return [KeyInfo(*row) for row in run(f"SELECT {_COLUMNS} FROM executor.api_keys ORDER BY created_at")]


def live(run: Run, hashes: Sequence[str]) -> list[KeyInfo | None]:
    """For each hash its key, unless there is none or it is revoked."""
    rows = run(
        f"""SELECT hash, {_COLUMNS} FROM executor.api_keys
            WHERE hash = ANY(ARRAY(SELECT json_array_elements_text($1::json))) AND revoked_at IS NULL""",
        as_json(list(set(hashes))),
    )
    found = {hash_: KeyInfo(*rest) for hash_, *rest in rows}
    return [found.get(hash_) for hash_ in hashes]
