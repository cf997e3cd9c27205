"""Errors as `application/problem+json` (RFC 9457). Of a request they quote at most a field's name."""

import re
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from executor import errors
from executor.errors import ExecutorError
from executor.telemetry.logs import describe_exception, log
from executor.web.replies import reply

MEDIA_TYPE = "application/problem+json"


class Unauthenticated(ExecutorError):
    code = "unauthorized"


class UnreadableBody(ExecutorError):
    code = "unreadable_body"


# The first that fits counts.
_STATUSES: dict[type[ExecutorError], int] = {
    UnreadableBody: 400,
    Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.WrongState: 409,
    errors.LimitExceeded: 413,
    errors.InvalidRequest: 422,
    errors.InvalidResponse: 422,
    errors.DatabaseUnavailable: 503,
    errors.SchemaMismatch: 503,
    errors.ConfigurationError: 503,
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}
_ROUTING = {
    404: ("not_found", "There is no such route. /openapi.json lists them."),
    405: ("method_not_allowed", "This route does not take that method. The Allow header says which it takes."),
}


def install(api: FastAPI) -> None:
    for kind in (ExecutorError, HTTPException, RequestValidationError):
        api.add_exception_handler(kind, _handle)


def describe(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code, detail = _ROUTING.get(error.status_code, ("invalid_request", "The request was refused."))
        return _problem(error.status_code, code, detail, error.headers)
    if isinstance(error, RequestValidationError):
        return _problem(422, errors.InvalidRequest.code, _name_fault(error))
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    if isinstance(error, ExecutorError) and status < 500:
        return _problem(status, error.code, error.message, _HEADERS.get(status))
    # The cause can name the database's host and role, which are not for whoever can reach this port.
    log().error("request_failed", **describe_exception(error))
    code = error.code if isinstance(error, ExecutorError) else "internal_error"
    detail = "The server could not answer; its log says why. Repeating the same request is safe."
    return _problem(status, code, detail, _HEADERS.get(status))


def name_field(name: str) -> str:
    """Words to follow "a field", if the name looks like one: a misplaced value could be a secret."""
    return f" named {name}" if re.fullmatch(r"[a-z][A-Za-z_-]{0,23}", name) else ""


async def _handle(_: Request, error: Exception) -> Response:
    return describe(error)


def _name_fault(error: RequestValidationError) -> str:
    fault = error.errors()[0]
    if fault["type"] == "extra_forbidden":
        stranger = name_field(str(fault["loc"][-1]))
        return f"The query has a parameter{stranger} that this route does not take. /openapi.json lists those it does."
    return f"{fault['loc'][1]}: {fault['msg'].removeprefix('Value error, ')}."


def _problem(status: int, code: str, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    title = HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail}
    return reply(body, status, headers, MEDIA_TYPE)
