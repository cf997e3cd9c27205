"""Our tools for LangGraph. Its `run_id` changes on a resume and its `thread_id` spans many requests."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Unpack

from executor.calls import JsonObject
from executor.client import Client
from executor.engine.catalog import Listing
from executor.errors import InvalidRequest
from executor.integrations.bridge import Bridge, Call, Options, Reply, turn_of
from executor.integrations.extras import needs_extra

with needs_extra("langgraph"):
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.tools import BaseTool, StructuredTool
    from langchain_core.utils.json import parse_partial_json
    from langgraph.prebuilt import ToolRuntime
    from langgraph.types import interrupt

__all__ = ["tools"]

# LangChain leaves each provider's own word for why a response ended in `response_metadata`.
_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_SHORT = re.compile("length|max_tokens|context_window|filter|safety|refusal|incomplete|failed|error", re.IGNORECASE)


def tools(app: Client, *, messages_key: str = "messages", **options: Unpack[Options]) -> list[BaseTool]:
    """The value for `ToolNode(...)` and `model.bind_tools(...)`. Options that are functions get the `ToolRuntime`."""
    bridge = Bridge(app, options)
    return [_tool(bridge, listing, messages_key) for listing in bridge.listings]


class _Tool(StructuredTool):
    """The base class would put its own values in place of arguments named `config` and `run_manager`."""

    def _run(self, /, executor_runtime: Any = None, **arguments: Any) -> Any:  # type: ignore[override]
        assert self.func
        return self.func(executor_runtime, arguments)

    async def _arun(self, /, executor_runtime: Any = None, **arguments: Any) -> Any:  # type: ignore[override]
        assert self.coroutine
        return await self.coroutine(executor_runtime, arguments)


def _tool(bridge: Bridge, listing: Listing, messages_key: str) -> BaseTool:
    # `ToolNode` finds where to put its runtime from these annotations.
    def run(executor_runtime: ToolRuntime[Any, Any], arguments: JsonObject) -> ToolMessage:
        call = _as_proposed(listing.name, arguments, executor_runtime, messages_key)
        return _message(call, bridge.answer(executor_runtime, call))

    async def arun(executor_runtime: ToolRuntime[Any, Any], arguments: JsonObject) -> ToolMessage:
        call = _as_proposed(listing.name, arguments, executor_runtime, messages_key)
        return _message(call, await bridge.aanswer(executor_runtime, call))

    return _Tool(
        name=listing.name, description=listing.description, args_schema=listing.parameters, func=run, coroutine=arun
    )


def _message(call: Call, reply: Reply) -> ToolMessage:
    while reply.pauses:  # a resume value decides nothing: each is used up, and then `interrupt` raises
        interrupt(reply.question)
    status = "error" if reply.is_error else "success"
    return ToolMessage(reply.content, tool_call_id=call.id, name=call.name, status=status)


def _as_proposed(name: str, arguments: JsonObject, runtime: ToolRuntime[Any, Any] | None, messages_key: str) -> Call:
    if not isinstance(runtime, ToolRuntime):
        raise InvalidRequest(f"{name} was called without a ToolRuntime. Run it in a graph, through a ToolNode.")
    call_id = runtime.tool_call_id or ""
    responses = _responses(runtime.state, messages_key)
    while responses and call_id not in _call_ids(responses[-1]):
        responses.pop()
    if not responses:
        raise InvalidRequest(
            f"The call to {name} is in no AIMessage under the state's {messages_key!r}, "
            "so it cannot be told from an earlier call. Pass messages_key= as you do to ToolNode."
        )
    message = responses[-1]
    # Calls of one response may share an ID too.
    proposed = [(call["name"], call["args"]) for call in message.tool_calls]
    place = proposed.index((name, arguments)) if (name, arguments) in proposed else None
    shared = _call_ids(message).count(call_id) > 1
    return Call(
        call_id,
        name,
        _unrepaired(message, call_id, arguments),
        turn_of([id_ for one in responses for id_ in _call_ids(one)], message.id, place if shared else None),
        cut_short=any(_CUT_SHORT.search(str(message.response_metadata.get(key))) for key in _ENDINGS),
    )


def _call_ids(message: AIMessage) -> list[str]:
    return [call["id"] or "" for call in message.tool_calls]


def _responses(state: Any, key: str) -> list[AIMessage]:
    if not isinstance(state, list):
        state = state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)
    return [message for message in state or () if isinstance(message, AIMessage)]


def _unrepaired(message: AIMessage, call_id: str, arguments: JsonObject) -> str | JsonObject:
    """LangChain closes JSON that was cut off, so `12` may be the start of `1250`. Find the text that it read."""
    for id_, text in _texts(message):
        with suppress(ValueError):
            # If they differ, the graph has edited the call, and the model's text is no longer what it means.
            if id_ == call_id and isinstance(text, str) and parse_partial_json(text) == arguments:
                return text
    return arguments


def _texts(message: AIMessage) -> Iterator[tuple[Any, Any]]:
    for chunk in getattr(message, "tool_call_chunks", ()):
        yield chunk["id"], chunk["args"]
    for call in message.additional_kwargs.get("tool_calls") or ():
        yield call.get("id"), (call.get("function") or {}).get("arguments")
    for block in message.content if isinstance(message.content, list) else ():
        if isinstance(block, dict):
            yield block.get("call_id") or block.get("id"), block.get("arguments") or block.get("partial_json")
