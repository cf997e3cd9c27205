"""The reasons for which a whole response is refused. None of the messages quotes what the model wrote."""

import re
from collections.abc import Container

from executor.calls import JsonObject, Limits
from executor.errors import InvalidResponse, LimitExceeded

_LIMITS = {
    "response_bytes": ("The response is larger than {} bytes", "EXECUTOR_MAX_RESPONSE_BYTES"),
    "calls": ("The response holds more than {} calls", "EXECUTOR_MAX_CALLS"),
    "argument_depth": ("The response is nested far deeper than {} levels", "EXECUTOR_MAX_ARGUMENT_DEPTH"),
    "id_length": ("A call ID or tool name is longer than {} characters", "EXECUTOR_MAX_ID_LENGTH"),
}


def past(limit: str, limits: Limits) -> LimitExceeded:
    what, setting = _LIMITS[limit]
    return LimitExceeded(f"{what.format(getattr(limits, limit))}, the limit set by {setting}. Nothing ran.")


def not_json(why: str) -> InvalidResponse:
    advice = "Pass the provider's JSON, JSON Lines or server-sent events, unedited."
    return InvalidResponse(f"The response is not JSON: {why}. {advice}", code="not_json")


def unknown_format(what: str) -> InvalidResponse:
    advice = "Pass a Responses, Chat Completions, Anthropic or Gemini response, assistant message or stream."
    return InvalidResponse(f"Cannot read {what}. {advice}", code="unknown_format")


def malformed(why: str) -> InvalidResponse:
    advice = "Nothing ran. Pass the response as the provider sent it."
    return InvalidResponse(f"The response is malformed: {why}. {advice}", code="malformed_response")


def incomplete(why: str) -> InvalidResponse:
    advice = "Nothing ran. Ask the model again."
    return InvalidResponse(f"The response is incomplete: {why}. {advice}", code="incomplete_response")


def ambiguous(why: str) -> InvalidResponse:
    advice = "Nothing ran. Pass one answer of the model at a time, or ask it again."
    return InvalidResponse(f"The response is ambiguous: {why}. {advice}", code="ambiguous_response")


def label(value: object) -> str:
    """A provider's enumeration value, if it is safe to put in a message."""
    return value if isinstance(value, str) and re.fullmatch(r"[\w.-]{1,64}", value, re.ASCII) else "unrecognised"


def check_ending(field: str, value: object, good: Container[str]) -> None:
    """Only endings known to be good pass, because providers keep adding ways to fail."""
    if not value:
        raise incomplete(f"it stops with no {field}")
    if not isinstance(value, str) or value.lower() not in good:
        raise incomplete(f"its {field} is {label(value)}, so it was cut short, filtered or failed")


def check_no_error(body: JsonObject) -> None:
    error = body.get("error")
    if error or body.get("type") in ("error", "response.error") or body.get("object") == "error":
        detail = error if isinstance(error, dict) else body
        kinds = (label(detail.get(field)) for field in ("code", "status", "type"))
        kind = next((f" ({kind})" for kind in kinds if kind not in ("unrecognised", "error")), "")
        message = f"The provider reported an error{kind}. Nothing ran. Ask the model again."
        raise InvalidResponse(message, code="provider_error")
