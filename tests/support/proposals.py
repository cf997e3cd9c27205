"""Whole model responses for tests. A call is (name, arguments) or (name, arguments, call ID)."""

import json


def _calls(calls):
    for position, (name, arguments, *given) in enumerate(calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield given[0] if given else f"call_{position}", name, text


def chat(*calls):
    proposed = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": text}}
        for id_, name, text in _calls(calls)
    ]
    message = {"role": "assistant", "content": None, "tool_calls": proposed}
    if not calls:
        message = {"role": "assistant", "content": "Nothing to do."}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice]}


def responses(*calls):
    output = [
        {"type": "function_call", "id": f"fc_{id_}", "call_id": id_, "name": name, "arguments": text}
        for id_, name, text in _calls(calls)
    ]
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Nothing to do."}]}
    return {"id": "resp_1", "object": "response", "status": "completed", "output": output or [said]}
