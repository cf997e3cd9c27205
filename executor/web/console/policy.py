"""The rules in force, and what they would make of a call."""

import json

from fastapi import Response

from executor.errors import Forbidden, InvalidArguments, InvalidRequest
from executor.policy import Explanation
from executor.web.console.fields import json_field
from executor.web.console.visits import Visit


def page(visit: Visit) -> Response:
    _check_access(visit)
    if visit.asked("call"):
        call = visit.call(visit.asked("call"))
        arguments = json.dumps(call.arguments or {}, indent=2)
        visit.form = {
            "principal": call.principal,
            "tool": call.tool,
            "tenant": call.tenant or "",
            "arguments": arguments,
        }
    return _page(visit)


def explain(visit: Visit) -> Response:
    """It changes nothing, and is a POST only to keep arguments out of addresses and their logs."""
    _check_access(visit)
    try:
        return _page(visit, explanation=_explanation(visit))
    except (InvalidArguments, InvalidRequest) as error:
        return _page(visit, 422, problem=error.message)


def _explanation(visit: Visit) -> Explanation:
    principal, tool, tenant = (visit.form.get(name, "").strip() for name in ("principal", "tool", "tenant"))
    arguments, context = json_field(visit, "arguments"), json_field(visit, "context")
    if not (principal and tool):
        raise InvalidRequest("Give a principal and a tool.")
    if not isinstance(arguments, dict | None):
        raise InvalidRequest('The arguments must be a JSON object, such as {"amount_cents": 500}.')
    return visit.app.policy.explain(
        principal=principal, tool=tool, tenant=tenant or None, arguments=arguments, context=context
    )


def _page(
    visit: Visit, code: int = 200, explanation: Explanation | None = None, problem: str | None = None
) -> Response:
    rules, tools = visit.app.policy.rules(), visit.app.listings()
    return visit.page("policy", code, rules=rules, tools=tools, explanation=explanation, problem=problem)


def _check_access(visit: Visit) -> None:
    if not visit.sees_all:
        raise Forbidden("The policy covers every principal and tenant. Sign in as a viewer or operator with no tenant.")
