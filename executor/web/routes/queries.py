"""Reading calls, events and tools, within what the key may see."""

from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request, Response

from executor import formats
from executor.client import Client
from executor.errors import InvalidRequest
from executor.web import access, openapi, shapes
from executor.web.access import Gate
from executor.web.keys import KeyInfo
from executor.web.replies import reply

_LISTS = ("status", "label")


def install(api: FastAPI, app: Client, gate: Gate) -> None:
    async def admit(request: Request) -> KeyInfo:
        key = await gate.admit(request)
        names = [name for name, _ in request.query_params.multi_items() if name not in _LISTS]
        if len(names) > len(set(names)):
            raise InvalidRequest(f"A parameter is given twice. Only {' and '.join(_LISTS)} may be.")
        return key

    Key = Annotated[KeyInfo, Depends(admit)]

    @api.get("/v1/calls", **openapi.query(shapes.CallPage))
    async def list_calls(key: Key, query: Annotated[shapes.CallQuery, Query()]) -> Response:
        """The calls that match every filter, oldest first."""
        filters = _filters(key, query)
        if filters is None:
            return reply({"items": [], "cursor": None})
        page = await app.apage(cursor=query.cursor, limit=query.limit, newest_first=query.newest_first, **filters)
        return reply({"items": [outcome.to_dict() for outcome in page.items], "cursor": page.cursor})

    @api.get("/v1/calls/{reference}", **openapi.query(shapes.Outcome, 404))
    async def show_call(key: Key, reference: shapes.Reference) -> Response:
        """One call as it stands."""
        return reply((await gate.call(key, reference)).to_dict())

    @api.get("/v1/calls/{reference}/audit", **openapi.query(shapes.Trail, 404))
    async def show_audit(key: Key, reference: shapes.Reference) -> Response:
        """All of one call's events, oldest first."""
        events = await app.aaudit((await gate.call(key, reference)).reference)
        return reply({"items": [access.shown(key, event).to_dict() for event in events]})

    @api.get("/v1/events", **openapi.query(shapes.EventPage))
    async def list_events(key: Key, query: Annotated[shapes.EventQuery, Query()]) -> Response:
        """The audit trail as a feed. Go on from each page's cursor, and no event is ever skipped."""
        filters = _filters(key, query)
        events = []
        if filters is not None:
            events = [event async for event in app.aevents(after=query.after, limit=query.limit, **filters)]
        items = [access.shown(key, event).to_dict() for event in events]
        return reply({"items": items, "cursor": events[-1].cursor if events else query.after})

    @api.get("/v1/tools", **openapi.query(shapes.ToolList))
    async def list_tools(key: Key, query: Annotated[shapes.ToolQuery, Query()]) -> Response:
        """The tools that workers have published. A caller gets those that the policy could let it call."""
        listings = await app.alistings(principal=access.scope(key).get("principal"))
        if query.format:
            return reply({"items": formats.definitions(query.format, [listing.spec for listing in listings])})
        return reply({"items": [{name: getattr(one, name) for name in shapes.Tool.model_fields} for one in listings]})


def _filters(key: KeyInfo, query: shapes.Search) -> dict[str, Any] | None:
    """The query's filters and the key's together, or None if nothing can match both."""
    asked = query.model_dump(include=set(shapes.Search.model_fields) - {"label"}, exclude_none=True)
    labels: dict[str, str] = {}
    for name, _, value in (label.partition("=") for label in query.label):
        if labels.setdefault(name, value) != value:
            return None
    if any(asked.setdefault(name, value) != value for name, value in access.scope(key).items()):
        return None
    return asked | {"labels": labels}
