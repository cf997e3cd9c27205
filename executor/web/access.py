"""What a key may do, and which calls it may see."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fastapi import Request

from executor.calls import Event, Outcome, Pause
from executor.client import Client
from executor.errors import Forbidden, NotFound
from executor.web import bodies
from executor.web.keys import ROLES, Authenticator, KeyInfo
from executor.web.problems import Unauthenticated

# Nobody both proposes and decides with one key.
SUBMITTERS = ("caller",)
DECIDERS = ("operator",)

_FRESH_SECONDS = 0.1


def scope(key: KeyInfo) -> dict[str, str]:
    """The filters that hold for all that this key reads."""
    bounds = {"principal": key.principal if key.role == "caller" else None, "tenant": key.tenant}
    return {name: value for name, value in bounds.items() if value is not None}


def sees(key: KeyInfo, outcome: Outcome) -> bool:
    return all(getattr(outcome, name) == value for name, value in scope(key).items())


def shown(key: KeyInfo, event: Event) -> Event:
    """A rule's text can name other principals, so a caller gets only its ID."""
    return replace(event, rule=None) if key.role == "caller" else event


def shown_pause(key: KeyInfo, pause: Pause) -> Pause:
    """Its reason can name other principals and tenants."""
    return replace(pause, actor="", reason="") if scope(key) else pause


def may_pause(key: KeyInfo) -> bool:
    return key.role in DECIDERS and key.tenant is None


def check_may_pause(key: KeyInfo) -> None:
    if not may_pause(key):
        raise Forbidden("A pause covers every tenant. To pause or resume, use an operator's key that has no tenant.")


class Gate:
    """Every route under /v1 starts here."""

    def __init__(self, app: Client) -> None:
        self._app = app
        self._authenticate = Authenticator(app)

    async def admit(self, request: Request, roles: Sequence[str] = ROLES) -> KeyInfo:
        key = await self._authenticate(request.headers.get("authorization"))
        if key is None:
            raise Unauthenticated(
                "The key is missing, wrong or revoked. Send `Authorization: Bearer KEY`, "
                "with a key from `executor keys create`."
            )
        if key.role not in roles:
            raise Forbidden(f"This key's role is {key.role}, and this route needs {' or '.join(roles)}.")
        request.scope["admitted_at"] = time.monotonic()
        return key

    async def confirm(self, request: Request) -> None:
        """After a pause whose length the client chose, since that must not outlast a revocation."""
        if time.monotonic() - request.scope["admitted_at"] > _FRESH_SECONDS:
            await self.admit(request)

    async def body(self, request: Request) -> bytearray:
        """The body of a request that has been admitted."""
        body = await bodies.read(request, self._app.settings.max_response_bytes)
        await self.confirm(request)
        return body

    async def call(self, key: KeyInfo, reference: str) -> Outcome:
        """Another's call and no call give the same answer."""
        with suppress(NotFound):
            if sees(key, outcome := await self._app.aoutcome(reference)):
                return outcome
        raise NotFound("This key has no call with that reference. One is op_ and then 32 hexadecimal digits.")

    async def identify(self, authorization: str | None) -> tuple[str, str | None] | None:
        """The principal and tenant of a key that may submit."""
        key = await self._authenticate(authorization)
        return (key.principal, key.tenant) if key and key.role in SUBMITTERS else None
