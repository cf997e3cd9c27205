"""Who is signed in."""

import secrets

from executor.client import Client

_links: dict[str, str] = {}


def sign_in_link(app: Client, base_url: str, *, principal: str) -> str:
    """A link that signs its first visitor in as an operator."""
    token = secrets.token_urlsafe(32)
    _links[token] = principal
    return f"{base_url.rstrip('/')}/sign-in?link={token}"
