"""API keys. A key gives its holder a principal, a role and perhaps a tenant; only its hash is stored."""

import hashlib
import re
import secrets
from collections.abc import Sequence

from executor.client import Client
from executor.engine.requests import read_name
from executor.engine.runtime.batcher import Batcher
from executor.engine.runtime.callers import AsyncCaller
from executor.errors import InvalidRequest, NotFound
from executor.ledger.access import api_keys
from executor.ledger.access.api_keys import KeyInfo

__all__ = ["ROLES", "Authenticator", "KeyInfo", "authenticate", "create", "listing", "revoke"]

ROLES = ("caller", "viewer", "operator")

_SECRET = re.compile(r"exk_[0-9a-f]{64}")
_ID = re.compile(r"key_[0-9a-f]{16}")


def create(app: Client, *, principal: str, role: str, actor: str, tenant: str | None = None) -> tuple[KeyInfo, str]:
    """A new key and its secret, which cannot be shown again."""
    engine = app.engine
    longest = engine.limits.id_length
    if role not in ROLES:
        raise InvalidRequest(f"role must be one of: {', '.join(ROLES)}.")
    principal, actor = read_name("principal", principal, longest), read_name("actor", actor, longest)
    tenant = None if tenant is None else read_name("tenant", tenant, longest)
    key_id, secret = f"key_{secrets.token_hex(8)}", f"exk_{secrets.token_hex(32)}"
    api_keys.add(engine.database.run, key_id, actor, _hash(secret), principal, role, tenant)
    return _named(app, key_id), secret


def listing(app: Client) -> list[KeyInfo]:
    """Every key, revoked ones too, oldest first."""
    return api_keys.every(app.engine.database.run)


def revoke(app: Client, key_id: str, *, actor: str) -> KeyInfo:
    """No request that arrives after this returns is admitted. Revoking a key again changes nothing."""
    engine = app.engine
    if not _ID.fullmatch(key_id := key_id.strip()):  # not quoted: it may be the secret itself
        raise NotFound("That is not a key's ID. One is key_ and then 16 hexadecimal digits: see `executor keys list`.")
    api_keys.revoke_if_live(engine.database.run, key_id, read_name("actor", actor, engine.limits.id_length))
    return _named(app, key_id)


def authenticate(app: Client, secret: str) -> KeyInfo | None:
    """The key with this secret, unless it is revoked."""
    if not _SECRET.fullmatch(secret := secret.strip()):
        return None
    return api_keys.live(app.engine.database.run, [_hash(secret)])[0]


class Authenticator:
    """`authenticate` for a server. Nothing is cached; requests that arrive together share one query instead."""

    def __init__(self, app: Client) -> None:
        self._app = app
        self._lookups = Batcher(app.engine.threads, self._look_up)

    async def __call__(self, authorization: str | None) -> KeyInfo | None:
        """The key in the value of an `Authorization` header."""
        scheme, _, secret = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer" or not _SECRET.fullmatch(secret := secret.strip()):
            return None
        return (await AsyncCaller().batch(self._lookups, [_hash(secret)]))[0]

    def _look_up(self, hashes: list[str]) -> Sequence[KeyInfo | None]:
        return api_keys.live(self._app.engine.database.run, hashes)


def _hash(secret: str) -> str:
    """A secret has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _named(app: Client, key_id: str) -> KeyInfo:
    key = api_keys.named(app.engine.database.run, key_id)
    if key is None:
        raise NotFound(f"There is no key {key_id}. See `executor keys list`.")
    return key
