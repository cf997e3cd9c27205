"""One of our tools as LangChain's `BaseTool`."""

from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime
from langgraph.types import interrupt
from pydantic import PrivateAttr

from executor.calls import JsonObject
from executor.engine.process.catalog import Listing
from executor.engine.runtime.callers import AsyncCaller, Caller, block
from executor.errors import InvalidRequest
from executor.integrations.bridge import Bridge
from executor.integrations.langgraph import messages
from executor.integrations.langgraph.runs import proposed_call
from executor.integrations.placing import Call
from executor.integrations.siblings import Siblings


class _Tool(StructuredTool):
    """The base class would put its own values in place of arguments named `config` and `run_manager`."""

    _bridge: Bridge = PrivateAttr()

    def _run(self, /, executor_runtime: Any = None, **arguments: Any) -> Any:  # type: ignore[override]
        assert self.func
        return self.func(executor_runtime, arguments)

    async def _arun(self, /, executor_runtime: Any = None, **arguments: Any) -> Any:  # type: ignore[override]
        assert self.coroutine
        return await self.coroutine(executor_runtime, arguments)


def bridge_of(tool: object) -> Bridge | None:
    return tool._bridge if isinstance(tool, _Tool) else None


def make_tool(bridge: Bridge, listing: Listing, messages_key: str) -> BaseTool:
    # `ToolNode` finds where to put its runtime from these annotations.
    def run(executor_runtime: ToolRuntime[Any, Any], arguments: JsonObject) -> ToolMessage:
        return block(_answer(bridge, Caller(), listing.name, arguments, executor_runtime, messages_key))

    async def arun(executor_runtime: ToolRuntime[Any, Any], arguments: JsonObject) -> ToolMessage:
        return await _answer(bridge, AsyncCaller(), listing.name, arguments, executor_runtime, messages_key)

    tool = _Tool(
        name=listing.name, description=listing.description, args_schema=listing.parameters, func=run, coroutine=arun
    )
    tool._bridge = bridge
    return tool


async def _answer(
    bridge: Bridge, caller: Caller, name: str, arguments: JsonObject, runtime: Any, messages_key: str
) -> ToolMessage:
    if not isinstance(runtime, ToolRuntime):
        raise InvalidRequest(f"{name} was called without a ToolRuntime. Run it in a graph, through a ToolNode.")
    call_id = runtime.tool_call_id or ""
    if not (history := messages.history(runtime.state, messages_key, call_id)):
        raise InvalidRequest(
            f"The call to {name} is in no AIMessage under the state's {messages_key!r}, "
            "so it cannot be told from an earlier call. Pass messages_key= as you do to ToolNode."
        )
    call, siblings = proposed_call.get() or (None, Siblings())
    if call is None or (call["id"] or "") != call_id:
        call = {"id": call_id, "name": name, "args": arguments}
    bridges = {tool.name: bridge_of(tool) for tool in runtime.tools}

    def is_ours(sibling: str) -> bool:
        if sibling not in bridges:  # another node may have it. One that nobody has went wrong, as in `execute`
            return sibling in siblings.unknown_tools or any(sibling == listing.name for listing in bridge.listings)
        return (other := bridges[sibling]) is not None and other.app is bridge.app

    index = messages.index_of(history[-1], call)
    invoked = messages.as_invoked(history, index, Call(call_id, name, arguments), runtime, is_ours)
    reply = await bridge.answer(caller, runtime, invoked)
    while reply.held:  # a resume value decides nothing: each is used up, and then `interrupt` raises
        interrupt(reply.question)
    return ToolMessage(reply.content, tool_call_id=call_id, name=name, status="error" if reply.is_error else "success")
