"""Where a conversation stands, told from its transcript alone and the same in every format."""

from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Any

from executor.calls import JsonObject
from executor.formats.shapes import as_object, is_object

_RESULT_TYPES = ("function_call_output", "custom_tool_call_output", "tool_result")


def is_result(item: JsonObject) -> bool:
    return bool(
        item.get("role") == "tool"
        or item.get("type") in _RESULT_TYPES
        or item.get("functionResponse")
        or item.get("function_response")
    )


def answered_turns(messages: Sequence[Any]) -> int:
    """How many of the model's responses have had their calls answered."""
    return sum(is_answer for is_answer, _ in groupby(messages, _holds_results))


def unanswered(messages: Sequence[Any]) -> list[JsonObject]:
    """The model's own output at the end of the transcript, if it ends with that."""
    tail = list(takewhile(_is_output, map(_view, reversed(messages))))[::-1]
    # Responses has many items for one response, each with a type. The others have one message.
    return [item for item in tail if "type" in item] if tail and "type" in tail[-1] else tail[-1:]


def _view(entry: Any) -> JsonObject:
    return as_object(entry, "a message") if is_object(entry) else {"role": "user"}  # Gemini takes bare text


def _is_output(item: JsonObject) -> bool:
    return item.get("role") in ("assistant", "model") or ("type" in item and "role" not in item and not is_result(item))


def _holds_results(entry: Any) -> bool:
    message = _view(entry)
    parts = message.get("content") or message.get("parts")
    return is_result(message) or (isinstance(parts, list) and any(is_result(_view(part)) for part in parts))
