"""The calls that wait for a person, oldest first."""

from functools import cache

from fastapi import Response

from executor import obstacles
from executor.calls import Status
from executor.web.console.visits import Visit

PAGE = 20

_WAITING = (Status.AWAITING_APPROVAL, Status.UNKNOWN)


def page(visit: Visit) -> Response:
    only = [status for status in _WAITING if status == visit.asked("status")]
    calls, cursor = visit.app.page(
        status=only or _WAITING, cursor=visit.asked("cursor") or None, limit=PAGE, **visit.scope
    )
    unknown = [call.reference for call in calls if call.status is Status.UNKNOWN]
    return visit.page(
        "inbox",
        calls=calls,
        retried={ref for ref, standing in obstacles.look_up(visit.app.engine, unknown).items() if standing.is_retried},
        cursor=cursor,
        only=only[0] if only else None,
        rule=cache(visit.rule),
        decided=visit.call_if_seen(visit.asked("decided")),
    )
