"""All calls, newest first. The search and the filters live in the address, so a view can be shared."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from fastapi import Response

from executor.calls import Outcome
from executor.engine.admin.searches import Filters, read_filter
from executor.errors import InvalidRequest
from executor.ledger.reporting import activity
from executor.web.console.visits import Visit

PAGE = 50


class Found(NamedTuple):
    calls: Sequence[Outcome] = ()
    cursor: str | None = None
    matched: str | None = None  # what the search box turned out to hold
    horizon: datetime | None = None  # calls before this were not searched


def page(visit: Visit) -> Response:
    try:
        return visit.page("calls", **_search(visit)._asdict())
    except InvalidRequest as error:
        return visit.page("calls", 422, problem=error.message, **Found()._asdict())


def _search(visit: Visit) -> Found:
    filters = Filters(
        status=[status for status in visit.request.query_params.getlist("status") if status],
        tool=visit.asked("tool") or None,
        principal=visit.asked("principal") or None,
        tenant=visit.asked("tenant") or None,
        since=_time(visit, "since"),
        until=_time(visit, "until"),
    )
    horizons = []
    for meaning, searched in _meanings(visit.asked("q")):
        found = _matching_all(visit, filters, searched, visit.scope)
        if found.calls:
            return found._replace(matched=meaning)
        horizons.append(found.horizon)
    return Found(horizon=max(filter(None, horizons), default=None))


def _meanings(text: str) -> list[tuple[str | None, Filters]]:
    """What the search box may hold. Each has an index; the first that finds a call is taken."""
    if not text:
        return [(None, {})]
    name, equals, value = (part.strip() for part in text.partition("="))
    label: list[tuple[str | None, Filters]] = [("label", {"labels": {name: value}})] if name and equals else []
    return [
        ("reference", {"reference": text}),
        ("request ID", {"request_id": text}),
        *label,
        ("tool", {"tool": text}),
        ("principal", {"principal": text}),
    ]


def _matching_all(visit: Visit, *parts: Mapping[str, Any]) -> Found:
    """Two values for one field match nothing, so no filter can replace the visitor's scope."""
    merged: dict[str, Any] = {}
    for part in parts:
        for name, value in part.items():
            if value and merged.setdefault(name, value) != value:
                return Found()
    engine = visit.app.engine
    if horizon := activity.horizon(engine.database, read_filter(engine, merged)):
        merged["since"] = horizon
    found = visit.app.page(cursor=visit.asked("cursor") or None, limit=PAGE, newest_first=True, **merged)
    return Found(found.items, found.cursor, horizon=horizon)


def _time(visit: Visit, name: str) -> datetime | None:
    if not (text := visit.asked(name)):
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InvalidRequest(f"{name} is not a time. Write one such as 2026-03-01T14:30, in UTC.") from None
