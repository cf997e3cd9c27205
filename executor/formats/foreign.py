"""Formats that we don't read. Each is refused by name, since reading it as one of ours would miss or misread calls."""

import re
from collections.abc import Container, Mapping
from typing import Any

from executor.calls import JsonObject
from executor.errors import InvalidResponse
from executor.formats import refusals
from executor.formats.proposal import ENVELOPES

_LANGCHAIN = "a LangChain message"
_BEDROCK = "Bedrock's Converse format"
_INTERACTIONS = "Gemini's Interactions format"

_BY_KEY = dict.fromkeys(("lc", "invalid_tool_calls", "tool_call_chunks"), _LANGCHAIN)
_BY_KEY |= dict.fromkeys(("toolUse", "messageStart", "contentBlockStart", "contentBlockDelta"), _BEDROCK)
_BY_TYPE = dict.fromkeys(("ai", "AIMessageChunk", "tool_call", "tool_call_chunk", "invalid_tool_call"), _LANGCHAIN)
_BY_TYPE |= dict.fromkeys(("thought", "model_output", "function_result", "user_input"), _INTERACTIONS)

_CALLS = re.compile(r"(tool|function)[-_]?(call|use|invocation|(execution_?)?request)s?", re.IGNORECASE)
_NAMES = frozenset({"name", "toolName", "tool_name", "tool", "toolCallId"})
_ARGUMENTS = frozenset({"arguments", "args", "input", "tool_input", "tool_kwargs"})
_DEEPEST = 4


def check_object(value: Any) -> None:
    """LangChain's messages leave their type out of a dump, so they have to be known before it."""
    if hasattr(value, "invalid_tool_calls"):
        raise refusals.unknown_format(_LANGCHAIN)


def check_format(value: JsonObject) -> None:
    """Refuse a response, an event or an item that bears the mark of a format known to us."""
    if name := _format(value):
        raise refusals.unknown_format(name)


def check_item(item: JsonObject) -> None:
    """The same for an item that came without its response."""
    check_format(item)
    # An Interactions call has the type of a Responses call, but another ID field and an object for arguments.
    is_step = "id" in item and "call_id" not in item and not isinstance(item.get("arguments"), str)
    if is_step and item.get("type") == "function_call":
        raise refusals.unknown_format(_INTERACTIONS)


def check_envelope(value: JsonObject, read: Container[str] = ()) -> None:
    """Refuse calls beside the message. It looks no deeper, since an envelope may repeat the request."""
    for key, item in value.items():
        if item and isinstance(item, list | dict) and key not in read and _is_calls(key):
            raise _unread(key)


def check_message(message: JsonObject, read: Container[str]) -> None:
    """Refuse whatever looks like a call in the fields that the format's reader does not look at."""
    for key, item in message.items():
        if key not in read and item and key not in ENVELOPES and (_is_calls(key) or _holds_call(item, _DEEPEST)):
            raise _unread(key)


def check_part(part: Any) -> None:
    """Refuse another library's call among a message's parts."""
    if isinstance(part, Mapping) and _holds_call(part, 1):
        raise unread_call(dict(part))


def is_call_type(kind: object) -> bool:
    return _is_calls(kind) or kind == "invalid_tool_call"


def unread_call(call: JsonObject) -> InvalidResponse:
    name = _LANGCHAIN if "type" not in call and call.keys() >= {"name", "args"} else _format(call)
    kind = call.get("type") or call.get("partKind")
    shape = f"the type {refusals.label(kind)}" if kind else "this shape"
    return refusals.unknown_format(name or f"a call of {shape} in this place")


def _format(value: JsonObject) -> str | None:
    if not _BY_KEY.keys().isdisjoint(value):
        return next(name for key, name in _BY_KEY.items() if key in value)
    kind, event, output = value.get("type"), value.get("event_type"), value.get("output")
    if isinstance(kind, str) and kind in _BY_TYPE:
        return _BY_TYPE[kind]
    if isinstance(output, Mapping) and "message" in output:
        return _BEDROCK
    if value.get("object") == "interaction" or (isinstance(event, str) and event.startswith(("interaction.", "step."))):
        return _INTERACTIONS
    return _INTERACTIONS if "steps" in value and "status" in value and "output" not in value else None


def _unread(key: str) -> InvalidResponse:
    return refusals.unknown_format(_BY_KEY.get(key) or f"the calls under {refusals.label(key)}")


def _is_calls(name: object) -> bool:
    return isinstance(name, str) and _CALLS.fullmatch(name) is not None


def _holds_call(value: Any, levels: int) -> bool:
    if type(value) is str:
        return False
    if isinstance(value, list | tuple):
        return levels > 0 and any(_holds_call(item, levels - 1) for item in value)
    if not isinstance(value, Mapping):
        return False
    if is_call_type(value.get("type")) or not (_NAMES.isdisjoint(value) or _ARGUMENTS.isdisjoint(value)):
        return True
    return levels > 0 and any(item and (_is_calls(key) or _holds_call(item, levels - 1)) for key, item in value.items())
