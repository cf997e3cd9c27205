"""What an application says about a response, checked before anything is read or stored.

Pydantic decides what is valid. The words are ours, since its errors quote values and name no fix.
"""

import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Annotated, Any, Literal, Required

from pydantic import ConfigDict, Field, GetPydanticSchema, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails
from typing_extensions import TypedDict  # pydantic cannot read Python 3.11's own

from executor import keys
from executor.calls import JsonObject, Limits
from executor.errors import InvalidRequest
from executor.formats import arguments

MOST_LABELS = 64
UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")  # PostgreSQL's text holds neither


def checked_as(kind: Any) -> GetPydanticSchema:
    """For a field whose annotation suits callers, but is not the one to validate with."""
    return GetPydanticSchema(lambda _, schema_of: schema_of.generate_schema(kind))


Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]  # pydantic itself refuses a lone surrogate
Name = Annotated[str, Field(pattern=r"^[\s\x1c-\x1f]*[^\s\x1c-\x1f\x00][^\x00]*$")]  # text that is not blank
Count = Annotated[int, Field(ge=0, lt=2**63)]
Labels = Annotated[
    Mapping[str, str], checked_as(Annotated[dict[Name, Text], Field(strict=False, max_length=MOST_LABELS)])
]

# What each field must be, unless it is text.
RULES = {
    "turn": "a whole number from 0 to 2^63 - 1",
    "labels": f"a mapping of at most {MOST_LABELS} names to text",
    "ordered": "true or false",
    "on_failure": '"stop" or "continue"',
    "same_within": "a number of seconds above zero",
}

_NO_CONTEXT = keys.digest({})
_TIMEOUT = TypeAdapter[float | timedelta](
    Annotated[int | float, Field(ge=0)] | Annotated[timedelta, Field(ge=timedelta())],
    config=ConfigDict(strict=True, defer_build=True),
)


class RequestOptions(TypedDict, total=False):
    """See docs/python.md for what each means."""

    request_id: Required[Name]
    principal: Required[Name]
    turn: Count | None
    tenant: Name | None
    context: Annotated[Mapping[str, Any] | None, checked_as(Any)]  # `read_context` holds it to the rules for arguments
    labels: Labels | None
    ordered: bool
    on_failure: Literal["stop", "continue"]
    same_within: Annotated[float, Field(gt=0, lt=1e10)] | None


@dataclass(slots=True)
class Request:
    request_id: str
    principal: str
    tenant: str | None
    turn: int | None
    context: JsonObject
    context_digest: str
    labels: dict[str, str]
    ordering: str | None
    intent_window: float | None

    @property
    def salt(self) -> str:
        """Makes the IDs that we give to calls without one differ between the responses of a conversation."""
        return f"{self.request_id} {self.turn}"


def read_request(options: Mapping[str, Any], limits: Limits) -> Request:
    get = read_fields(RequestOptions, "option", options, limits.id_length, RULES).get
    context = read_context(get("context"), limits)
    return Request(
        get("request_id"),
        get("principal"),
        get("tenant"),
        get("turn"),
        context,
        keys.digest(context) if context else _NO_CONTEXT,
        get("labels") or {},
        get("on_failure", "stop") if get("ordered", True) else None,
        get("same_within"),
    )


def read_fields(fields: type, noun: str, given: Mapping[str, Any], longest: int, rules: Mapping[str, str]) -> Any:
    """Check a mapping against a `TypedDict`, in which no text may be longer than `longest`."""
    try:
        return _validator(fields, longest)((given if type(given) is dict else dict(given),))[0]
    except ValidationError as error:
        fault = error.errors()[0]
    # Raised out here so that the original, which quotes values, is not attached to it.
    if strangers := [str(name)[:64] for name in given if name not in fields.__annotations__]:
        raise InvalidRequest(f"There is no {noun} {strangers[0]!r}. Choose from: {', '.join(fields.__annotations__)}.")
    raise _bad_field(fault, longest, rules, is_name=fields is RequestOptions)


def read_name(what: str, value: Any, longest: int) -> str:
    try:
        name: str = _validator(Name, longest)((value,))[0]
        return name
    except ValidationError as error:
        fault = error.errors()[0]
    raise _bad_text(what, fault, longest, is_name=True)


def read_context(context: Any, limits: Limits) -> JsonObject:
    if context is None:
        return {}
    if not isinstance(context, Mapping):
        raise InvalidRequest(f"context must be a mapping, not {type(context).__name__}.")
    try:
        return arguments.from_value(dict(context), limits)
    except arguments.Refused as refused:
        raise InvalidRequest(f"context must be JSON within the limits for arguments: {refused.rule}.") from None


def read_timeout(timeout: Any) -> float:
    """Seconds to wait; None is for as long as it takes."""
    if timeout is None:
        return float("inf")
    try:
        valid = _TIMEOUT.validate_python(timeout)
    except ValidationError:
        raise InvalidRequest("timeout must be a number of seconds or a timedelta, zero or more.") from None
    seconds = valid.total_seconds() if isinstance(valid, timedelta) else valid
    return seconds if seconds < threading.TIMEOUT_MAX / 2 else float("inf")


@cache
def _validator(kind: Any, longest: int) -> Callable[[tuple[Any]], tuple[Any]]:
    """It takes a tuple of one, since pydantic accepts no configuration for a bare `TypedDict`."""
    config = ConfigDict(strict=True, extra="forbid", str_max_length=longest)
    return TypeAdapter(tuple[kind], config=config).validator.validate_python


def _bad_field(fault: ErrorDetails, longest: int, rules: Mapping[str, str], *, is_name: bool) -> InvalidRequest:
    _, field, *inside = map(str, fault["loc"])
    if field == "labels" and inside:
        is_name = inside[1:] == ["[key]"]
        return _bad_text("A label's name" if is_name else "A label", fault, longest, is_name=is_name)
    if field in rules:
        return InvalidRequest(f"{field} must be {rules[field]}.")
    return _bad_text(field, fault, longest, is_name=is_name)


def _bad_text(what: str, fault: ErrorDetails, longest: int, *, is_name: bool) -> InvalidRequest:
    kind, value = fault["type"], fault["input"]
    if kind == "string_too_long" and (value.strip() or not is_name):
        return InvalidRequest(f"{what} is longer than the limit of {longest} characters.", code="limit_exceeded")
    if kind == "string_type" and (value is not None or not is_name):
        return InvalidRequest(f"{what} must be text, not {type(value).__name__}.")
    if isinstance(value, str) and UNSTORABLE.search(value):
        return InvalidRequest(f"{what} holds a NUL or a lone surrogate. Remove it.")
    return InvalidRequest(f"{what} is missing or empty. Give it a value.")
