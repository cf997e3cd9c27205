"""Whole model responses, as each provider sends them."""

import json
from collections.abc import Callable, Mapping
from typing import Any
from uuid import uuid4

from executor.errors import InvalidRequest

Arguments = Mapping[str, Any] | str
Call = tuple[str, Arguments] | tuple[str, Arguments, str]
_Calls = list[tuple[str, str, Any]]  # ID, name, arguments


def propose(*calls: Call, format: str = "responses", text: str = "") -> dict[str, Any]:
    """A response that proposes `calls`, each `(name, arguments)` or `(name, arguments, call_id)`.

    IDs default to `call_0`, `call_1`... Arguments given as text are sent as they are, so they can be malformed.
    Each response has an ID of its own, as a provider's has.
    """
    if format not in _BUILDERS:
        raise InvalidRequest(f"Unknown format {format!r}. Use one of: {', '.join(_BUILDERS)}.")
    if not all(isinstance(call, tuple) and len(call) in (2, 3) and isinstance(call[0], str) for call in calls):
        raise InvalidRequest('Write each call as a tuple, such as propose(("refund", {"order_id": "ORDER-1001"})).')
    named = [(call[2] if len(call) == 3 else f"call_{at}", call[0], call[1]) for at, call in enumerate(calls)]
    return _BUILDERS[format](named, text or ("" if calls else "Nothing to do."))


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _responses(calls: _Calls, text: str) -> dict[str, Any]:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    said = [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}]
    proposed = [
        {"type": "function_call", "id": f"fc_{id_}", "call_id": id_, "name": name, "arguments": _as_text(arguments)}
        for id_, name, arguments in calls
    ]
    return {
        "id": f"resp_{uuid4().hex}",
        "object": "response",
        "created_at": 0,
        "model": "scripted",
        "status": "completed",
        "output": [*(said if text else []), *proposed],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _chat(calls: _Calls, text: str) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": name, "arguments": _as_text(arguments)}}
            for id_, name, arguments in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [choice],
    }


def _anthropic(calls: _Calls, text: str) -> dict[str, Any]:
    proposed = [{"type": "tool_use", "id": id_, "name": name, "input": arguments} for id_, name, arguments in calls]
    return {
        "id": f"msg_{uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [*([{"type": "text", "text": text}] if text else []), *proposed],
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def _gemini(calls: _Calls, text: str) -> dict[str, Any]:
    proposed = [{"functionCall": {"id": id_, "name": name, "args": arguments}} for id_, name, arguments in calls]
    content = {"role": "model", "parts": [*([{"text": text}] if text else []), *proposed]}
    candidate = {"index": 0, "content": content, "finishReason": "STOP"}
    return {"responseId": uuid4().hex, "candidates": [candidate], "modelVersion": "scripted"}


_BUILDERS: dict[str, Callable[[_Calls, str], dict[str, Any]]] = {
    "responses": _responses,
    "chat": _chat,
    "anthropic": _anthropic,
    "gemini": _gemini,
}
