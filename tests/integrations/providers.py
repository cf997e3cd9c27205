"""A transport that answers as a provider does, for the frameworks' real model classes.

A reply is a list of blocks and an ending. A block is `FALLBACK`, or a call with any more fields of the wire.
With the ending None a stream just stops. When the replies are used up, the model says "Done".
"""

import json
from itertools import count

import httpx2

FALLBACK = {"type": "fallback", "from": {"model": "first"}, "to": {"model": "second"}}
GOOD = {"chat": "tool_calls", "responses": "completed", "anthropic": "tool_use"}


def call(call_id, order=None, **more):
    return {"id": call_id, "name": "refund", "input": {"order_id": order}} | more


class Provider:
    def __init__(self, api, *replies):
        self.api, self.replies, self.ids = api, list(replies), count()
        self.client = httpx2.Client(transport=httpx2.MockTransport(self.answer))
        self.async_client = httpx2.AsyncClient(transport=httpx2.MockTransport(self.answer))

    def answer(self, request):
        self.request = json.loads(request.content)
        blocks, ending = self.replies.pop(0) if self.replies else ([], GOOD[self.api])
        whole, events = getattr(self, self.api)(f"id-{next(self.ids)}", blocks, ending)
        if not self.request.get("stream"):
            return httpx2.Response(200, json=whole)
        lines = (f"event: {one.get('type')}\n" * ("type" in one) + f"data: {json.dumps(one)}\n\n" for one in events)
        return httpx2.Response(200, text="".join(lines), headers={"content-type": "text/event-stream"})

    def chat(self, id_, blocks, ending):
        calls = [
            {"index": at, "id": one["id"], "type": "function"}
            | {"function": {"name": one["name"], "arguments": json.dumps(one["input"])}}
            for at, one in enumerate(blocks)
        ]
        message = {"role": "assistant"} | ({"tool_calls": calls} if calls else {"content": "Done"})
        ending = ending if calls else "stop"

        def body(kind, **choice):
            return {"id": id_, "object": kind, "created": 1, "model": "m", "choices": [{"index": 0, **choice}]}

        events = [body("chat.completion.chunk", delta=message, finish_reason=None)]
        events += [body("chat.completion.chunk", delta={}, finish_reason=ending)] * bool(ending)
        return body("chat.completion", message=message, finish_reason=ending), events

    def responses(self, id_, blocks, ending):
        items = [
            {"type": "function_call", "status": "completed", **one}
            | {"id": f"fc_{id_}_{at}", "call_id": one["id"], "arguments": json.dumps(one["input"])}
            for at, one in enumerate(blocks)
        ]
        text = {"type": "output_text", "text": "Done", "annotations": []}
        done = {"type": "message", "id": f"msg_{id_}", "role": "assistant", "status": "completed", "content": [text]}
        whole = {"id": id_, "object": "response", "created_at": 1, "model": "m", "status": ending, "tools": []}
        whole |= {"output": items or [done], "tool_choice": "auto", "parallel_tool_calls": True}
        if ending == "incomplete":
            whole["incomplete_details"] = {"reason": "max_output_tokens"}
        events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}]
        for at, item in enumerate(whole["output"]):
            where = {"output_index": at, "item_id": item["id"], "content_index": 0}
            begun = item | ({"arguments": ""} if items else {"content": []}) | {"status": "in_progress"}
            kind, delta = ("function_call_arguments", item["arguments"]) if items else ("output_text", "Done")
            events += [
                {"type": "response.output_item.added", "item": begun, **where},
                {"type": f"response.{kind}.delta", "delta": delta, "logprobs": [], **where},
                {"type": "response.output_item.done", "item": item, **where},
            ]
        events += [{"type": f"response.{ending}", "response": whole}] * bool(ending)
        return whole, [event | {"sequence_number": at} for at, event in enumerate(events)]

    def anthropic(self, id_, blocks, ending):
        content = [{"type": "tool_use"} | one for one in blocks] or [{"type": "text", "text": "Done"}]
        usage, ending = {"input_tokens": 1, "output_tokens": 1}, ending if blocks else "end_turn"
        whole = {"id": id_, "type": "message", "role": "assistant", "model": "m", "usage": usage}
        events = [{"type": "message_start", "message": whole | {"content": []}}]
        for at, block in enumerate(content):
            begun = {name: {} if name == "input" else value for name, value in block.items() if name != "incomplete"}
            events.append({"type": "content_block_start", "index": at, "content_block": begun})
            if "input" in block:
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
                events.append({"type": "content_block_delta", "index": at, "delta": delta})
            events.append({"type": "content_block_stop", "index": at, "incomplete": block.get("incomplete")})
        if ending:
            events += [{"type": "message_delta", "delta": {"stop_reason": ending}, "usage": usage}]
            events += [{"type": "message_stop"}]
        return whole | {"content": content, "stop_reason": ending}, events
