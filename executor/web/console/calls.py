"""One call's page, and the decisions that a person takes on it."""

from fastapi import Response

from executor import obstacles
from executor.calls import Outcome
from executor.errors import Forbidden, InvalidRequest, WrongState
from executor.web import access, problems
from executor.web.console.fields import json_field
from executor.web.console.visits import Visit

_MOST_NEIGHBOURS = 20


def page(visit: Visit, code: int = 200, problem: str | None = None) -> Response:
    app, call = visit.app, visit.call(visit.request.path_params["reference"])
    request = app.page(request_id=call.request_id, principal=call.principal, tenant=call.tenant, limit=_MOST_NEIGHBOURS)
    [standing] = obstacles.look_up(app.engine, [call.reference]).values()
    return visit.page(
        "call",
        code,
        problem=problem,
        call=call,
        pause=standing.pause and access.shown_pause(visit.visitor, standing.pause),
        behind_a_pause=standing.waits_for_resume,
        retried=standing.is_retried,
        events=[access.shown(visit.visitor, event) for event in app.audit(call.reference)],
        related=visit.call_if_seen(call.related),
        neighbours=[one for one in request.items if one.tenant == call.tenant],
        more_neighbours=request.cursor is not None,
    )


def decide(visit: Visit) -> Response:
    call = visit.call(visit.request.path_params["reference"])
    if not visit.decides:
        raise Forbidden(f"Only an operator can decide a call, and your key is a {visit.visitor.role}'s.")
    try:
        _apply(visit, call)
    except (Forbidden, InvalidRequest, WrongState) as error:
        return page(visit, problems.describe(error).status_code, error.message)
    if inbox := visit.form.get("inbox"):
        return visit.redirect(f"{inbox}{'&' if '?' in inbox else '?'}decided={call.reference}")
    return visit.redirect(f"/calls/{call.reference}")


def _apply(visit: Visit, call: Outcome) -> None:
    app, actor, reason = visit.app, visit.visitor.principal, visit.form.get("reason", "")
    decision = visit.form.get("decision", "")
    if decision in ("succeeded", "failed"):
        app.resolve(call.reference, status=decision, result=json_field(visit, "result"), actor=actor, reason=reason)
    elif method := {"approve": app.approve, "deny": app.deny, "cancel": app.cancel}.get(decision):
        method(call.reference, actor=actor, reason=reason)
    else:
        raise InvalidRequest("The form named no decision. Press one of its buttons.")
