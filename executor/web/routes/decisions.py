"""An operator's decisions. The audit trail names the key's principal as their actor."""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from executor.calls import Limits, Outcome
from executor.client import Client
from executor.errors import InvalidRequest
from executor.formats import arguments
from executor.web import bodies, openapi, shapes
from executor.web.access import DECIDERS, Gate
from executor.web.replies import reply


def install(api: FastAPI, app: Client, gate: Gate) -> None:
    def add(verb: str, method: Callable[..., Awaitable[Outcome]], shape: type[BaseModel], description: str) -> None:
        @api.post(f"/v1/calls/{{reference}}/{verb}", name=verb, description=description, **openapi.decision(shape))
        async def decide(request: Request, reference: shapes.Reference) -> Response:
            key = await gate.admit(request, DECIDERS)
            await gate.call(key, reference)
            given = dict.fromkeys(shape.model_fields) | bodies.fields(await gate.body(request), shape.model_fields)
            _check_result(given.get("result"), app.settings.limits)
            return reply((await method(reference, actor=key.principal, **given)).to_dict())

    add("approve", app.aapprove, shapes.Decision, "Let a call that awaits approval run. Nobody approves their own.")
    add("deny", app.adeny, shapes.Decision, "Refuse a call that awaits approval.")
    add("cancel", app.acancel, shapes.Decision, "Skip a call that is pending or awaits approval.")
    add("resolve", app.aresolve, shapes.Resolution, "Settle an `unknown` or held call, once you know what happened.")


def _check_result(result: object, limits: Limits) -> None:
    """It is replayed for good, so it must be stored as it was written."""
    try:
        arguments.from_value({"result": result}, limits)
    except arguments.Refused as refused:
        raise InvalidRequest(f"result must be JSON within the limits for arguments: {refused.rule}.") from None
