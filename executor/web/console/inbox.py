"""The calls that wait for a person, oldest first."""

from functools import cache

from fastapi import Response

from executor.calls import Status
from executor.web.console.visits import Visit

PAGE = 20

_WAITING = (Status.AWAITING_APPROVAL, Status.UNKNOWN)


def page(visit: Visit) -> Response:
    only = [status for status in _WAITING if status == visit.asked("status")]
    calls, cursor = visit.app.page(
        status=only or _WAITING, cursor=visit.asked("cursor") or None, limit=PAGE, **visit.scope
    )
    return visit.page(
        "inbox",
        calls=calls,
        cursor=cursor,
        only=only[0] if only else None,
        rule=cache(visit.rule),
        decided=visit.call_if_seen(visit.asked("decided")),
    )
