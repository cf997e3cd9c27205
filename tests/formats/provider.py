"""A loopback server that speaks the four APIs, and answers 400 to a request that breaks one of their rules.

Its model looks up two orders, refunds one, and then says what the refund's result was.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.formats import wire

SCRIPT = [
    [
        ("call_a", "get_delivery_status", '{"order_id":"ORDER-1001"}'),
        ("call_b", "get_delivery_status", '{"order_id":"ORDER-9999"}'),
    ],
    [("call_c", "refund", '{"order_id":"ORDER-1001","amount_cents":4200}')],
]
ROUTES = {"/responses": "responses", "/chat/completions": "chat", "/messages": "anthropic", "/models/": "gemini"}
# What each model has to be sent back, unchanged and before its calls.
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}
THINKING = {"type": "thinking", "thinking": "Check first.", "signature": "c2lnbmVk"}
SIGNATURE = "c2lnbmVk"


class Rejected(Exception):
    pass


def require(condition, rule):
    if not condition:
        raise Rejected(rule)


def only(value, *fields):
    require(value.keys() <= set(fields), f"unknown fields: {sorted(value.keys() - set(fields))}")


def read_responses(items):
    waiting, results = [], []
    for place, item in enumerate(items):
        kind = item.get("type", "message")
        if kind == "function_call":
            only(item, "type", "id", "status", "call_id", "name", "arguments")
            require(isinstance(item["arguments"], str), "arguments must be text")
            require(waiting or "id" not in item or REASONING in items[:place], "a call came without its reasoning")
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            only(item, "type", "call_id", "output")
            require(item["call_id"] in waiting, "no call found for an output")
            waiting.remove(item["call_id"])
            results.append(item["output"])
        else:
            require(item == REASONING or (kind == "message" and item.get("role") != "tool"), "unknown item")
            require("tool_calls" not in item, "unknown field tool_calls")
    require(not waiting, "no output found for a call")
    return results


def read_chat(messages):
    waiting, results = [], []
    for message in messages:
        require(message.get("role") in ("system", "developer", "user", "assistant", "tool"), "unknown role")
        if message["role"] == "tool":
            only(message, "role", "tool_call_id", "content")
            require(message["tool_call_id"] in waiting, "a tool message must answer the calls just before it")
            waiting.remove(message["tool_call_id"])
            results.append(message["content"])
            continue
        require(not waiting, "tool_calls must be followed by a tool message for each")
        require(message.get("tool_calls") != [], "tool_calls must not be empty")
        for call in message.get("tool_calls") or []:
            only(call, "id", "type", "function")
            only(call["function"], "name", "arguments")
            require(call["type"] == "function" and isinstance(call["function"]["arguments"], str), "bad tool call")
            waiting.append(call["id"])
    require(not waiting, "tool_calls must be followed by a tool message for each")
    return results


def read_anthropic(messages):
    waiting, results = [], []
    for message in messages:
        only(message, "role", "content")
        require(message["content"], "content must not be empty")
        blocks = message["content"] if isinstance(message["content"], list) else []
        answers = [block for block in blocks if block["type"] == "tool_result"]
        require(sorted(block["tool_use_id"] for block in answers) == sorted(waiting), "tool_use needs a tool_result")
        require(not answers or (message["role"] == "user" and blocks[: len(answers)] == answers), "results come first")
        results += [block["content"] for block in answers]
        calls = [block for block in blocks if block["type"] == "tool_use"]
        require(not calls or blocks[0] == THINKING, "the thinking block must come back unchanged")
        for call in calls:
            only(call, "type", "id", "name", "input")
            require(isinstance(call["input"], dict), "input must be an object")
        waiting = [call["id"] for call in calls]
    require(not waiting, "tool_use needs a tool_result")
    return results


def read_gemini(contents):
    waiting, results = [], []
    for content in contents:
        require(content["parts"], "parts must not be empty")
        answers = [part["functionResponse"] for part in content["parts"] if "functionResponse" in part]
        require([(answer.get("id"), answer["name"]) for answer in answers] == waiting, "responses must match calls")
        results += [json.dumps(answer["response"]) for answer in answers]
        calls = [part for part in content["parts"] if "functionCall" in part]
        require(not calls or calls[0].get("thoughtSignature") == SIGNATURE, "a call is missing its thought signature")
        waiting = [(part["functionCall"].get("id"), part["functionCall"]["name"]) for part in calls]
    require(not waiting, "responses must match calls")
    return results


def declared(format, tools):
    """The tools' names."""
    if format == "gemini":
        return {function["name"] for tool in tools for function in tool["functionDeclarations"]}
    functions = [tool["function"] if format == "chat" else tool for tool in tools]
    for function in functions:
        require(re.fullmatch(r"[\w-]{1,64}", function["name"]), "bad tool name")
        schema = function["input_schema" if format == "anthropic" else "parameters"]
        if function.get("strict"):
            require(schema["additionalProperties"] is False, "a strict object must be closed")
            if format == "anthropic":
                require(not re.search(r'"(exclusiveM|m)(in|ax)imum":', json.dumps(schema)), "bounds are unsupported")
            else:
                require(set(schema["required"]) == set(schema["properties"]), "every property must be required")
    return {function["name"] for function in functions}


READERS = {
    "responses": ("input", read_responses),
    "chat": ("messages", read_chat),
    "anthropic": ("messages", read_anthropic),
    "gemini": ("contents", read_gemini),
}


def reply(format, calls, text, streamed):
    """The whole response or its events, with the reasoning that the next request must bring back."""
    if format == "gemini":
        calls = [(None, *call[1:]) for call in calls]
    whole = wire.whole(format, *calls, text=text, ending="stop" if format == "chat" and not calls else None)
    if format == "responses":
        whole["output"] = [REASONING, *({"id": f"fc_{n}", **item} for n, item in enumerate(whole["output"]))]
        events = wire.stream(format, *calls, text=text)
        events[-1]["response"] = whole
    elif format == "anthropic":
        whole["content"].insert(0, THINKING)
        deltas = [{"type": f"{key}_delta", key: THINKING[key]} for key in ("thinking", "signature")]
        start, *rest = wire.stream(format, *calls, text=text)
        rest = [event | {"index": event["index"] + 1} if "index" in event else event for event in rest]
        events = [start, *wire.block_events(0, {"type": "thinking", "thinking": ""}, deltas), *rest]
    elif format == "gemini" and calls:
        parts = whole["candidates"][0]["content"]["parts"]
        parts[0]["thoughtSignature"] = SIGNATURE
        events = wire.framed(format, [{"candidates": [{"content": {"parts": [part]}}]} for part in parts])
    else:
        events = wire.stream(format, *calls, text=text)
    return wire.sse(events) if streamed else json.dumps(whole)


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.served = []  # (format, streamed) for each request that was answered
        self.results = []  # the tools' results in the last transcript
        self.outage = None  # (format, step): that route answers 503 from that step on

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, request):
        format = next(format for route, format in ROUTES.items() if route in path)
        streamed = bool(request.get("stream")) or "streamGenerateContent" in path
        field, read = READERS[format]
        self.results = read(request[field])
        require(all(isinstance(result, str) for result in self.results), "a result must be text")
        require(declared(format, request["tools"]) >= {"get_delivery_status", "refund"}, "a tool is not declared")
        step = {0: 0, 2: 1}.get(len(self.results), 2)
        if self.outage and format == self.outage[0] and step >= self.outage[1]:
            return 503, "application/json", json.dumps({"error": {"message": "overloaded"}})
        self.served.append((format, streamed))
        calls, text = (SCRIPT[step], "") if step < 2 else ([], f"The refund said: {self.results[-1]}")
        return 200, "text/event-stream" if streamed else "application/json", reply(format, calls, text, streamed)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            status, kind, body = self.server.answer(self.path, request)
        except (Rejected, KeyError) as rule:
            status, kind, body = 400, "application/json", json.dumps({"error": {"message": repr(rule)}})
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
