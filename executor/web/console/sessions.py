"""Who is signed in. A browser holds a random token, never the key."""

import hashlib
import secrets
import time
from weakref import WeakKeyDictionary

from executor.client import Client
from executor.engine.requests import read_name
from executor.ledger.access import sessions as table
from executor.web import keys

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 3600

# Only in memory, so that a link that was printed into a log dies with its process.
_links: WeakKeyDictionary[Client, dict[str, tuple[str, float]]] = WeakKeyDictionary()


def new_token() -> str:
    return secrets.token_urlsafe(32)


def sign_in_link(app: Client, base_url: str, *, principal: str) -> str:
    """A link to this process that signs its first visitor in as an operator. It makes no key."""
    token = new_token()
    principal = read_name("principal", principal, app.settings.max_id_length)
    _links.setdefault(app, {})[token] = (principal, time.monotonic() + LINK_SECONDS)
    return f"{base_url.rstrip('/')}/sign-in?link={token}"


def start_with_link(app: Client, link: str) -> str | None:
    principal, expires = _links.get(app, {}).pop(link, ("", 0))
    return _start(app, None, principal) if time.monotonic() < expires else None


def start_with_key(app: Client, secret: str) -> str | None:
    key = keys.authenticate(app, secret)
    return _start(app, key.id, key.principal) if key else None


def key_of(app: Client, token: str) -> keys.KeyInfo | None:
    """Asked on every request, so revoking a key ends its sessions at once."""
    return table.live(app.engine.database.run, _hash(token))


def end(app: Client, token: str) -> None:
    table.remove(app.engine.database.run, _hash(token))


def _start(app: Client, key_id: str | None, principal: str) -> str:
    token = new_token()
    table.add(app.engine.database.run, _hash(token), key_id, principal, SESSION_SECONDS)
    return token


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
