"""Responses and streams in each format, from calls given as (ID, name, arguments as JSON text)."""

import json

import pytest

from executor.errors import InvalidResponse
from executor.formats import parse

FORMATS = ["responses", "chat", "anthropic", "gemini"]
GOOD = {"responses": "completed", "chat": "tool_calls", "anthropic": "tool_use", "gemini": "STOP"}
PAY = ("a", "pay", '{"n":1}')
LOOK = ("b", "look", '{"n":2}')
SHELL = {"type": "shell_call", "id": "sh_1", "call_id": "s", "status": "completed", "action": {"commands": ["ls"]}}
FALLBACK = {"type": "fallback", "from": {"model": "one"}, "to": {"model": "two"}, "trigger": {"type": "refusal"}}


def item(format, call_id, name, arguments):
    """One call. `arguments` goes in as it is given."""
    return {
        "responses": {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments},
        "chat": {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}},
        "anthropic": {"type": "tool_use", "id": call_id, "name": name, "input": arguments},
        "gemini": {"functionCall": {"id": call_id, "name": name, "args": arguments}},
    }[format]


def ours(format, call):
    call_id, name, text = call
    return item(format, call_id, name, text if format in ("responses", "chat") else json.loads(text))


def theirs(format, call):
    """The same call, to someone else's tool of that name."""
    plain = ours(format, call)
    if format == "gemini":
        return {"functionCall": plain["functionCall"] | {"namespace": "sandbox"}}
    return plain | ({"toolset_name": "browser"} if format == "anthropic" else {"namespace": "sandbox"})


def said(format, text):
    part = {"type": "output_text", "text": text, "annotations": []}
    return {
        "responses": {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]},
        "anthropic": {"type": "text", "text": text},
        "gemini": {"text": text},
    }[format]


def envelope(format, items, text="", ending=None):
    ending = ending or GOOD[format]
    if format == "chat":
        message = {"role": "assistant", "content": text or None} | ({"tool_calls": items} if items else {})
        choice = {"index": 0, "message": message, "finish_reason": ending}
        return {"id": "c", "object": "chat.completion", "choices": [choice]}
    items = [said(format, text), *items] if text else items
    return {
        "responses": {"id": "r", "object": "response", "status": ending, "output": items},
        "anthropic": {"type": "message", "role": "assistant", "content": items, "stop_reason": ending},
        "gemini": {"candidates": [{"content": {"role": "model", "parts": items}, "finishReason": ending}]},
    }[format]


def whole_text(format, *calls, text="", ending=None):
    """As JSON text, with the arguments spliced in verbatim where the format has an object."""
    if format in ("responses", "chat"):
        return json.dumps(envelope(format, [item(format, *call) for call in calls], text, ending))
    items = [item(format, call_id, name, f"@@{n}@@") for n, (call_id, name, _) in enumerate(calls)]
    body = json.dumps(envelope(format, items, text, ending))
    for n, (_, _, arguments) in enumerate(calls):
        body = body.replace(f'"@@{n}@@"', arguments)
    return body


def whole(format, *calls, **options):
    return json.loads(whole_text(format, *calls, **options))


def chunk(*entries, finish=None, **delta):
    delta |= {"tool_calls": list(entries)} if entries else {}
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def entry(index=None, id=None, name=None, arguments=None):
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    return {key: value for key, value in {"index": index, "id": id, "function": function}.items() if value is not None}


def pairs(text):
    return [text[start : start + 2] for start in range(0, len(text), 2)]


def call_events(format, index, call, split=pairs):
    call_id, name, arguments = call
    if format == "chat":
        opening = chunk(entry(index, call_id, name, "") | {"type": "function"})
        return [opening, *(chunk(entry(index, arguments=piece)) for piece in split(arguments))]
    if format == "gemini":
        return [{"candidates": [{"content": {"parts": [item(format, call_id, name, json.loads(arguments))]}}]}]
    if format == "anthropic":
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in split(arguments)]
        return block_events(index, item(format, call_id, name, {}), deltas)
    delta = {"type": "response.function_call_arguments.delta", "output_index": index}
    return [
        {"type": "response.output_item.added", "output_index": index, "item": item(format, call_id, name, "")},
        *(delta | {"delta": piece} for piece in split(arguments)),
        {"type": "response.output_item.done", "output_index": index, "item": item(format, *call)},
    ]


def block_events(index, start, deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def text_events(format, text, split=pairs):
    if format == "chat":
        return [chunk(content=piece) for piece in split(text)]
    if format == "gemini":
        return [{"candidates": [{"content": {"parts": [{"text": piece}]}}]} for piece in split(text)]
    if format == "anthropic":
        return block_events(0, said(format, ""), [{"type": "text_delta", "text": piece} for piece in split(text)])
    at = {"output_index": 0, "content_index": 0, "item_id": "msg_1", "logprobs": [], "sequence_number": 0}
    empty = said(format, "")
    return [
        {"type": "response.output_item.added", "output_index": 0, "item": empty | {"content": []}},
        {"type": "response.content_part.added", "part": empty["content"][0], **at},
        *({"type": "response.output_text.delta", "delta": piece, **at} for piece in split(text)),
        {"type": "response.output_item.done", "output_index": 0, "item": said(format, text)},
    ]


def framed(format, events, ending=None, output=()):
    """`events` between the format's opening and its ending."""
    ending = ending or GOOD[format]
    if format == "chat":
        return [chunk(role="assistant"), *events, chunk(finish=ending)]
    if format == "gemini":
        return [*events, {"candidates": [{"content": {"parts": [{"text": ""}]}, "finishReason": ending}]}]
    if format == "anthropic":
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = envelope(format, []) | {"stop_reason": None, "usage": usage}
        last = {"type": "message_delta", "delta": {"stop_reason": ending}, "usage": usage}
        return [{"type": "message_start", "message": message}, *events, last, {"type": "message_stop"}]
    return [
        {"type": "response.created", "response": envelope(format, [], ending="in_progress")},
        *events,
        {"type": f"response.{ending}", "response": envelope(format, list(output), ending=ending)},
    ]


def stream(format, *calls, text="", ending=None, split=pairs):
    events = text_events(format, text, split) if text else []
    for index, call in enumerate(calls, bool(text) and format != "chat"):
        events += call_events(format, int(index), call, split)
    output = whole(format, *calls, text=text)["output"] if format == "responses" else ()
    return framed(format, events, ending, output)


def sse(events):
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    return "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True))


def jsonl(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def read(response, *limits):
    """(name, arguments) for each call, with the error's code in place of refused arguments."""
    return [(call.name, call.error.code if call.error else call.arguments) for call in parse(response, *limits).calls]


def refusal(response, *limits):
    with pytest.raises(InvalidResponse) as caught:
        parse(response, *limits)
    return caught.value
