"""Listing, adding and ending pauses. They cover every tenant, so a key that is bound to one cannot change them."""

from collections.abc import Awaitable, Callable, Iterable

from fastapi import FastAPI, Request, Response

from executor.calls import Pause
from executor.client import Client
from executor.web import access, bodies, openapi, shapes
from executor.web.access import DECIDERS, Gate
from executor.web.keys import KeyInfo
from executor.web.replies import reply

_FIELDS = tuple(shapes.Pausing.model_fields)


def install(api: FastAPI, app: Client, gate: Gate) -> None:
    async def change(request: Request, method: Callable[..., Awaitable[list[Pause]]]) -> Response:
        key = await gate.admit(request, DECIDERS)
        access.check_may_pause(key)
        given = dict.fromkeys(_FIELDS) | bodies.fields(await gate.body(request), _FIELDS)
        return _listed(key, await method(actor=key.principal, **given))

    @api.get("/v1/pauses", **openapi.query(shapes.PauseList))
    async def list_pauses(request: Request) -> Response:
        """The pauses in force. For a caller, or a key with a tenant, `actor` and `reason` are empty."""
        return _listed(await gate.admit(request), await app.apauses())

    @api.post("/v1/pauses", **openapi.pausing("The pauses now in force"))
    async def pause(request: Request) -> Response:
        """Keep the calls of the tools that match pending, for every tenant. The key must have no tenant."""
        return await change(request, app.apause)

    @api.post("/v1/pauses/resume", **openapi.pausing("The pauses that were ended", 404))
    async def resume(request: Request) -> Response:
        """End the pauses whose own pattern matches; `*` ends a hold too. The key must have no tenant."""
        return await change(request, app.aresume)


def _listed(key: KeyInfo, pauses: Iterable[Pause]) -> Response:
    return reply({"items": [access.shown_pause(key, pause).to_dict() for pause in pauses]})
