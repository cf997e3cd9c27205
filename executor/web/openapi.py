"""The OpenAPI document: what FastAPI cannot tell from routes that read their own bodies and write their own replies."""

from typing import Any

from fastapi import FastAPI, Response
from pydantic import BaseModel

from executor.calls import JsonObject
from executor.web import problems, shapes
from executor.web.access import DECIDERS, SUBMITTERS
from executor.web.keys import ROLES

DESCRIPTION = (
    "Authorize the tool calls that a model proposes, run each once, and keep the proof. "
    "A `caller` key submits and sees its own calls, a `viewer` reads all, and an `operator` reads all and decides."
)

_SCHEMAS = "#/components/schemas/"
_PROBLEMS = {
    400: "The body is not JSON",
    401: "The key is missing, wrong or revoked",
    403: "The key may not do this",
    404: "The key has no such call, or there is no such pause",
    409: "The decision does not fit the call's status",
    413: "The body or the response in it is past a limit; nothing ran",
    422: "A parameter, a field or the model's response was refused; nothing ran",
    503: "The ledger cannot be reached; repeating the request is safe",
}
_EXAMPLE = {
    "request_id": "req-81",
    "wait": 1,
    "response": {
        "object": "response",
        "status": "completed",
        "output": [
            {"type": "function_call", "call_id": "call_1", "name": "refund", "arguments": '{"order_id":"ORDER-1042"}'}
        ],
    },
}
_HEADERS = {
    "Idempotency-Key": "Stands for `request_id`. ASCII only",
    "traceparent": "A W3C trace context, which the calls' spans join",
}


def _problems(*statuses: int) -> dict[int, JsonObject]:
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": f"{_SCHEMAS}Problem"}}}
    return {status: {"description": _PROBLEMS[status], "content": content} for status in sorted(statuses)}


def _keyed(tag: str, roles: tuple[str, ...], responses: dict[int, JsonObject], **extra: Any) -> JsonObject:
    return {
        "tags": [tag],
        "responses": responses | _problems(401, 422, 503),
        "openapi_extra": {"security": [{"key": [role]} for role in roles], **extra},
    }


def _body(shape: type[BaseModel], **more: Any) -> JsonObject:
    return {"required": True, "content": {"application/json": {"schema": {"$ref": _SCHEMAS + shape.__name__}, **more}}}


def query(shape: type, *statuses: int) -> JsonObject:
    return _keyed("queries", ROLES, {200: {"model": shape, "description": "What was found"}} | _problems(*statuses))


def decision(shape: type[BaseModel]) -> JsonObject:
    decided = {200: {"model": shapes.Outcome, "description": "The call after the decision"}}
    return _keyed("decisions", DECIDERS, decided | _problems(400, 403, 404, 409, 413), requestBody=_body(shape))


def pausing(answer: str, *statuses: int) -> JsonObject:
    changed = {200: {"model": shapes.PauseList, "description": answer}} | _problems(400, 403, 413, *statuses)
    return _keyed("decisions", DECIDERS, changed, requestBody=_body(shapes.Pausing))


def probe(*statuses: int) -> JsonObject:
    return {
        "tags": ["probes"],
        "responses": {200: {"model": shapes.Health, "description": "Yes"}} | _problems(*statuses),
    }


SUBMIT = _keyed(
    "turns",
    SUBMITTERS,
    {
        200: {"model": shapes.Turn, "description": "Every call has ended"},
        202: {"model": shapes.Turn, "description": "The calls are committed, and some have not ended"},
    }
    | _problems(400, 403, 413),
    requestBody=_body(shapes.Submission, example=_EXAMPLE),
    parameters=[
        {"name": name, "in": "header", "description": description, "schema": {"type": "string"}}
        for name, description in _HEADERS.items()
    ],
)

METRICS: JsonObject = {
    "tags": ["probes"],
    "response_class": Response,
    "responses": {200: {"description": "The text format", "content": {"text/plain": {"schema": {"type": "string"}}}}},
}


def complete(api: FastAPI) -> None:
    """Add the components that routes only name."""
    generate = api.openapi

    def document() -> JsonObject:
        found = generate()
        components = found["components"]
        for shape in (shapes.Submission, shapes.Decision, shapes.Resolution, shapes.Pausing, shapes.Problem):
            components["schemas"][shape.__name__] = shape.model_json_schema()
        components["securitySchemes"] = {
            "key": {"type": "http", "scheme": "bearer", "description": "From `executor keys create`"}
        }
        return found

    api.openapi = document  # type: ignore[method-assign]
