"""The pauses in force, and the forms that add and end them."""

from glob import escape

from fastapi import Response

from executor.errors import InvalidRequest, NotFound
from executor.ledger.access.pauses import ended_by
from executor.ledger.reporting import resuming
from executor.policy.patterns import matches
from executor.web import access, problems
from executor.web.console.visits import Visit


def page(visit: Visit, code: int = 200, problem: str | None = None) -> Response:
    app, in_force = visit.app, visit.app.pauses()
    names = sorted(tool.name for tool in app.listings(principal=visit.scope.get("principal")))
    is_held = visit.may_pause and any(pause.after_loss for pause in in_force)
    return visit.page(
        "pauses",
        code,
        problem=problem,
        names=names,
        unmatched={pause.id for pause in in_force if not any(matches(pause.tool, name) for name in names)},
        freed=resuming.freed_effects(app.engine.database.run, escape("*"), in_force) if is_held else None,
    )


def change(visit: Visit) -> Response:
    access.check_may_pause(visit.visitor)
    try:
        if "resume" in visit.form:
            _resume(visit)
        else:
            visit.app.pause(visit.form.get("tool", "").strip(), **_decision(visit))
    except (InvalidRequest, NotFound) as error:
        return page(visit, problems.describe(error).status_code, error.message)
    return visit.redirect("/pauses")


def _resume(visit: Visit) -> None:
    in_force = visit.app.pauses()
    pause = next((one for one in in_force if str(one.id) == visit.form["resume"]), None)
    if pause is None:
        raise NotFound("That pause has already ended, so nothing was changed.")
    pattern = escape(pause.tool)  # as it stands, `refund_*` would end a pause of `refund_card` too
    if any(one.after_loss for one in [pause, *ended_by(pattern, in_force)]) and not visit.form.get("checked"):
        raise InvalidRequest("That would end the hold, so nothing was resumed. Check the held calls, and tick its box.")
    if pause not in visit.app.resume(pattern, **_decision(visit)):  # the hold outlasts an ordinary pause of `*`
        visit.app.resume(pattern, **_decision(visit))


def _decision(visit: Visit) -> dict[str, str]:
    return {"actor": visit.visitor.principal, "reason": visit.form.get("reason", "")}
