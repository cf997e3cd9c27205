"""Finding calls and events. Each search is read a page at a time, so memory stays flat."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AwareDatetime, BeforeValidator, ConfigDict, Strict, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from executor.calls import Event, Status
from executor.engine.process.engine import Engine
from executor.engine.requests import RULES, Count, Labels, Text, checked_as, read_fields
from executor.errors import InvalidRequest, NotFound
from executor.ledger.calls import lookups
from executor.ledger.calls.records import Record
from executor.ledger.reporting import audit, queries
from executor.ledger.reporting.queries import Filter

EVENT_PAGE = 1000

_REFERENCE = re.compile(r"op_[0-9a-f]{32}")
_COUNT = TypeAdapter[int](Count, config=ConfigDict(strict=True, defer_build=True))
_RULES = RULES | {
    "status": f"one or more of: {', '.join(Status)}",
    "since": "a datetime with a time zone",
    "until": "a datetime with a time zone",
}
_Statuses = Annotated[
    list[Annotated[Status, Strict(False)]],
    Strict(False),
    BeforeValidator(lambda status: [status] if isinstance(status, str) else status or []),
]


class Filters(TypedDict, total=False):
    """Every filter that is given must match."""

    reference: Text | None
    request_id: Text | None
    principal: Text | None
    tenant: Text | None
    turn: Count | None
    tool: Text | None
    status: Annotated[str | Iterable[str] | None, checked_as(_Statuses)]
    labels: Labels | None
    since: AwareDatetime | None
    until: AwareDatetime | None


def read_filter(engine: Engine, given: Mapping[str, Any]) -> Filter:
    return Filter(**read_fields(Filters, "filter", given, engine.limits.id_length, _RULES))


def call(engine: Engine, reference: str) -> Record:
    if not isinstance(reference, str) or not _REFERENCE.fullmatch(reference := reference.strip()):
        raise NotFound("That is not a reference. One is op_ and then 32 hexadecimal digits.")
    record = lookups.read(engine.database.run, [reference]).get(reference)
    if record is None:
        raise NotFound(f"There is no call {reference}.")
    return record


def calls(
    engine: Engine, where: Filter, cursor: str | None, newest_first: bool, limit: int
) -> tuple[list[Record], str | None]:
    """One page, and the cursor for the next if there is one. A cursor is the last reference of its page."""
    after = None
    if cursor is not None:
        try:
            last = call(engine, cursor)
        except NotFound:
            last = None
        if last is None or where.principal not in (None, last.principal) or where.tenant not in (None, last.tenant):
            raise InvalidRequest("The cursor is not one that this search gave. Start again without it.")
        after = last.seq
    limit = min(read_count("limit", limit, least=1), queries.PAGE)
    records, has_more = queries.page(engine.database, where, after=after, newest_first=newest_first, limit=limit)
    return records, records[-1].ref if has_more else None


def events(engine: Engine, where: Filter, after: int, limit: int) -> list[Event]:
    """A page of the feed. It stops short of any event whose predecessor could still appear."""
    through = audit.settled_through(engine.database, read_count("after", after, least=0))
    limit = min(read_count("limit", limit, least=1), EVENT_PAGE)
    return audit.search(engine.database, where, after=after, through=through, limit=limit) if through > after else []


def trail(engine: Engine, reference: str) -> list[Event]:
    where = Filter(reference=call(engine, reference).ref)
    found: list[Event] = []
    while page := audit.search(engine.database, where, after=found[-1].cursor if found else 0, limit=EVENT_PAGE):
        found += page
        if len(page) < EVENT_PAGE:
            break
    return found


def read_count(what: str, number: Any, *, least: int) -> int:
    with suppress(ValidationError):
        if (count := _COUNT.validate_python(number)) >= least:
            return count
    raise InvalidRequest(f"{what} must be a whole number from {least} to 2^63 - 1.")
